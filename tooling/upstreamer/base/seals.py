"""A seal lists the files of a folder that was made in place, such as an environment.

It is written last, so it shows that the folder was finished. Later it shows whether the folder is
still whole. A file is read only if its size or times differ from those in the seal.
"""

import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from upstreamer.base import files
from upstreamer.base.locks import Say

SEAL = "upstreamer-seal.msgpack"
Stamp = tuple[int, int, int]
_Entries = dict[bytes, tuple[Stamp, int]]  # each file's stamp and checksum, by its path


def stamp_of(path: str | bytes) -> Stamp:
    """It changes with any write, since no program can set a file's time of last change."""
    status = os.lstat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_untouched(path: bytes, stamp: Stamp) -> bool:
    """Each new hard link to a file moves its time of last change, so that tells nothing of one."""
    status = os.lstat(path)
    same = (status.st_size, status.st_mtime_ns) == stamp[:2]
    return same and (status.st_ctime_ns == stamp[2] or status.st_nlink > 1)


def _read(folder: Path) -> _Entries | None:
    try:
        return msgspec.msgpack.decode((folder / SEAL).read_bytes(), type=_Entries)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def seal(folder: Path, shares_with: Path | None = None) -> None:
    """Hard links to the files of the sealed folder `shares_with` need not be read."""
    root, entries = os.fsencode(folder), {}
    known = (shares_with and _read(shares_with)) or {}
    for parent, folders, names in os.walk(root):
        for path in (os.path.join(parent, name) for name in (*folders, *names)):
            name = path[len(root) + 1 :]
            if name in known and _is_untouched(path, known[name][0]):
                entries[name] = known[name]
            elif os.path.islink(path) or os.path.isfile(path):
                entries[name] = stamp_of(path), _checksum(path)
    files.write_atomic(folder / SEAL, msgspec.msgpack.encode(entries))


def is_sealed(folder: Path) -> bool:
    return (folder / SEAL).exists()


def is_whole(folder: Path, say: Say) -> bool:
    """Whether it was finished and is undamaged. The user is told of damage."""
    if not is_sealed(folder):
        return False
    if damaged := find_damage(folder):
        say(f"{folder / damaged} is damaged or gone, so this entry of the cache is made again")
    return damaged is None


def find_damage(folder: Path, *, read_all: bool = False) -> str | None:
    """The name of a sealed file that is gone or has other content. New files do not count.

    On the way this removes changed bytecode, which Python makes again, and renews the seal for
    files that were only touched or copied.
    """
    if (sealed := _read(folder)) is None:
        return SEAL
    root, renewed = os.fsencode(folder), {}
    for name, (stamp, checksum) in sealed.items():
        path = root + b"/" + name
        with suppress(OSError):
            if not read_all and _is_untouched(path, stamp):
                renewed[name] = stamp, checksum
                continue
            now = stamp_of(path)
            if _checksum(path) == checksum:
                renewed[name] = now, checksum
                continue
        if b"__pycache__/" not in name:
            return os.fsdecode(name)
        with suppress(FileNotFoundError):
            os.unlink(path)
    if renewed != sealed:
        with suppress(OSError):  # in a read-only cache they are read again next time
            files.write_atomic(folder / SEAL, msgspec.msgpack.encode(renewed))
    return None


def with_checksum(data: bytes) -> bytes:
    """For a small entry of the cache, which is read whole."""
    return zlib.crc32(data).to_bytes(4) + data


def without_checksum(stored: bytes) -> bytes:
    """Raises ValueError if it is not what `with_checksum` gave."""
    if with_checksum(stored[4:]) != stored:
        raise ValueError("it fails its checksum")
    return stored[4:]


def _checksum(path: bytes) -> int:
    """Of a link's target, or of a file's content and whether it can be run."""
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return zlib.crc32(os.readlink(path))
    checksum = mode & stat.S_IXUSR
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
