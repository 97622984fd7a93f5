"""Finding and mending damage in a cached clone, as after a power cut or a purge of old files.

Git does not always fail on a damaged repository. It may say that a commit is no ancestor, or that
a patch does not apply, so a clone is checked before it is used. `git fsck` is too slow for that.
Instead the clone keeps a list of its files' sizes and times, and only the files that differ from
the list are read.

Mending removes the damaged files alone, and the refs that needed them. What is left still serves
offline, and the usual fetch brings back the rest.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from upstreamer.base import files
from upstreamer.base.seals import Stamp, stamp_of
from upstreamer.git.repository import ATTRIBUTES, Repository

_SOUND_FILES = "sound-files.msgpack"
_SETTINGS = ("HEAD", "config", "info/attributes", "packed-refs", "shallow")
_ID = r"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_LOOSE = re.compile(r"objects/[0-9a-f]{2}/(?:[0-9a-f]{38}|[0-9a-f]{62})")
_PACKED = re.compile(rf"objects/pack/pack-{_ID}\.(?:pack|idx|rev)")
# Only these refs spare a fetch. The others are fetched again whenever they are used.
_KEPT_REFS = ("refs/pins/", "refs/releases/", "refs/fetched/")
# Worked out from the objects, and so in doubt when those are.
_DERIVED = ("memo-*", "objects/info/commit-graph", "objects/pack/*.bitmap")


def is_sound(clone: Path, *, read_all: bool = False) -> bool:
    """Whether each file is as it was listed, or else has the content that its name vouches for."""
    try:
        listed = msgspec.msgpack.decode((clone / _SOUND_FILES).read_bytes(), type=dict[str, Stamp])
    except (OSError, ValueError, msgspec.DecodeError):
        return False
    now = _stamps(clone)
    if not listed.keys() <= now.keys() or any(name.endswith(".lock") for name in now):
        return False
    changed = {name for name in now if now[name] != listed.get(name)}
    to_read = changed.union(filter(_is_object_file, now)) if read_all else changed
    if not all(_matches_its_name(clone, name) for name in to_read):
        return False
    if changed:
        _write_list(clone, now)  # so that they need not be read again
    return True


def is_listed(clone: Path) -> bool:
    return (clone / _SOUND_FILES).exists()


def trust(clone: Path) -> None:
    """List the files as sound. For after a fetch, in which git has checked all that it wrote."""
    _write_list(clone, _stamps(clone))


def distrust(clone: Path) -> None:
    """Have the next command check everything. For a failure that damage could explain."""
    with suppress(OSError):
        (clone / _SOUND_FILES).unlink()


def mend(repository: Repository) -> list[str]:
    """Check everything, and return the names of what was damaged. The caller holds the lock."""
    clone = repository.path
    distrust(clone)
    for pattern in _DERIVED:
        for path in clone.glob(pattern):
            path.unlink(missing_ok=True)
    names = list(_stamps(clone))
    objects = list(filter(_is_object_file, names))
    damaged = [name for name in names if name.endswith(".lock")]  # left by a git that was killed
    damaged += [name for name in objects if not _matches_its_name(clone, name)]
    if "shallow" in names and not re.fullmatch(rf"(?:{_ID}\n)+", _text(clone / "shallow")):
        damaged.append("shallow")
    for name in damaged:
        (clone / name).unlink(missing_ok=True)
    if set(objects) <= set(damaged):
        files.remove_atomic(clone)
        return damaged or ["objects"]
    damaged += _mend_settings(repository, _object_format(objects[0]))
    damaged += _mend_indexes(repository)
    damaged += _mend_refs(repository, [name for name in names if name not in damaged])
    trust(clone)
    return list(dict.fromkeys(damaged))


def _mend_settings(repository: Repository, object_format: str) -> list[str]:
    asked = repository.git("rev-parse", "--is-bare-repository", "--show-object-format", check=False)
    has_attributes = _text(repository.path / "info" / "attributes") == ATTRIBUTES
    if asked.text.split() == ["true", object_format] and has_attributes:
        return []
    for name in ("HEAD", "config"):
        (repository.path / name).unlink(missing_ok=True)
    Repository.create(repository.path, object_format)
    return ["its settings"]


def _mend_indexes(repository: Repository) -> list[str]:
    folder, rebuilt = repository.path / "objects" / "pack", []
    for path in sorted(folder.glob("pack-*")):
        if not path.with_suffix(".pack").exists():
            path.unlink()
        elif path.suffix == ".pack" and not path.with_suffix(".idx").exists():
            repository.git("index-pack", path)
            rebuilt.append(f"objects/pack/{path.stem}.idx")
    return rebuilt


def _mend_refs(repository: Repository, names: list[str]) -> list[str]:
    """Keep only refs that have all their history. Git never fetches what a ref claims to have."""
    clone = repository.path
    packed = re.findall(rf"^({_ID}) (refs/[\w./-]+)$", _text(clone / "packed-refs"), re.M)
    refs = {name: object_id for object_id, name in packed if ".." not in name}
    loose = [name for name in names if name.startswith("refs/")]
    refs.update({name: _text(clone / name).strip() for name in loose})
    readable = {name: target for name, target in refs.items() if re.fullmatch(_ID, target)}
    listing = repository.git("for-each-ref", check=False)
    if listing.code == 0 and readable == refs and _are_whole(repository, refs.values()):
        return []
    for name in ("packed-refs", *loose):
        (clone / name).unlink(missing_ok=True)
    whole: dict[str, str] = {}
    for name, target in readable.items():
        if name.startswith(_KEPT_REFS) and _are_whole(repository, [target], whole.values()):
            whole[name] = target
            files.write_atomic(clone / name, f"{target}\n".encode())
    return [name for name in refs if name.startswith(_KEPT_REFS) and name not in whole] or ["refs"]


def _are_whole(repository: Repository, tips: Iterable[str], known: Iterable[str] = ()) -> bool:
    ends = "".join([*(f"{tip}\n" for tip in tips), *(f"^{tip}\n" for tip in known)])
    walk = ("rev-list", "--quiet", "--objects", "--stdin")
    return repository.git(*walk, stdin=ends.encode(), check=False).code == 0


def _stamps(clone: Path) -> dict[str, Stamp]:
    """Of the files that git reads, by their path in the clone."""
    root = f"{clone}/"
    names = [*_SETTINGS, *(path.name for path in clone.glob("*.lock"))]
    for top in ("objects", "refs"):
        for folder, _, entries in os.walk(root + top):
            prefix = folder.removeprefix(root)
            inside = (f"{prefix}/{entry}" for entry in entries)
            names += inside if top == "refs" else filter(_is_object_file, inside)
    stamps = {}
    for name in filter(str.isprintable, names):  # a branch's name need not be UTF-8
        with suppress(FileNotFoundError, NotADirectoryError):
            stamps[name] = stamp_of(root + name)
    return stamps


def _write_list(clone: Path, stamps: dict[str, Stamp]) -> None:
    # Without the list, as in a read-only cache, checking is only slower.
    with suppress(OSError):
        files.write_atomic(clone / _SOUND_FILES, msgspec.msgpack.encode(stamps))


def _is_object_file(name: str) -> bool:
    return bool(_LOOSE.fullmatch(name) or _PACKED.fullmatch(name))


def _object_format(object_file: str) -> str:
    return "sha256" if re.search("[0-9a-f]{62}", object_file) else "sha1"


def _matches_its_name(clone: Path, name: str) -> bool:
    """Objects and packs carry a checksum, and some refs are named after their commit."""
    path = clone / name
    with suppress(OSError, zlib.error):
        if _LOOSE.fullmatch(name):
            inflater = zlib.decompressobj()
            digest = hashlib.new(_object_format(name), inflater.decompress(path.read_bytes()))
            ends_cleanly = inflater.eof and not inflater.unused_data
            return ends_cleanly and digest.hexdigest() == path.parent.name + path.name
        if _PACKED.fullmatch(name):
            return _ends_with_its_checksum(path, _object_format(name))
        return name.startswith(_KEPT_REFS) and _text(path) == f"{path.name}\n"
    return False


def _ends_with_its_checksum(path: Path, algorithm: str) -> bool:
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        left = path.stat().st_size - digest.digest_size
        while left > 0 and (block := file.read(min(left, 1 << 20))):
            digest.update(block)
            left -= len(block)
        return file.read() == digest.digest()


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""
