"""Release files, found and fetched through pip, and kept in the cache under their hash."""

import re
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from upstreamer.base import files
from upstreamer.base.errors import InputError, IntegrityError, UnavailableError, suggest
from upstreamer.base.process import Finished
from upstreamer.git import archives
from upstreamer.upstream import pip
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.pin import Pin, parse_release_file

_DOWNLOAD = ("download", "--no-deps", "--ignore-requires-python", "--progress-bar=off")
_WRONG_HASH = "If the pin is right, do not trust this source. Nothing was cached."


def versions(project: str) -> list[Version]:
    """Every release, oldest first, pre-releases included."""
    result = pip.pip("index", "versions", "--pre", "--ignore-requires-python", project)
    if result.code != 0 or not (offered := pip.listed_versions(result)):
        raise _failure(f"the list of releases of {project}", result)
    return offered


def resolve(cache: Cache, project: str, version: str) -> Pin:
    """Pin the file that pip would choose here: a wheel if there is one."""
    cache.say(f"looking up {project} {version}")
    with files.scratch(cache.scratch) as folder:
        wanted = ("--dest", folder, f"{project}=={version}")
        result = pip.pip(*_DOWNLOAD, "--prefer-binary", *wanted)
        if result.code != 0:
            offered = re.search(r"\(from versions: (\d.*)\)", pip.output(result))
            if offered and version not in (versions := offered[1].split(", ")):
                hint = suggest(version, versions, "It has")
                raise InputError(f"{project} has no release {version}", hint)
            raise _failure(f"{project} {version}", result)
        (file,) = folder.iterdir()
        pin = Pin(
            version=str(parse_release_file(file.name)[1]),
            file=file.name,
            sha256=files.sha256_of(file),
        )
        with cache.lock(f"download-{pin.sha256}", file.name):
            _store(file, cache.download(pin))
    return pin


def fetch(cache: Cache, pin: Pin) -> Path:
    """The pinned file, checked against its hash, whichever Python this is."""
    cached, name = cache.download(pin), str(pin.file)
    with cache.lock(f"download-{pin.sha256}", name):
        if cached.is_file() and files.sha256_of(cached) == pin.sha256:
            return cached
        cache.say(f"downloading {name}")
        project, version = parse_release_file(name)
        with files.scratch(cache.scratch) as folder:
            # Given the hash, pip checks a source archive before it runs any of its code.
            wanted = folder / "requirements.txt"
            wanted.write_text(f"{project}=={version} --hash=sha256:{pin.sha256}\n")
            result = pip.pip(*_DOWNLOAD, *selectors(name), "--dest", folder / "to", "-r", wanted)
            if result.code != 0:
                if got := re.search(r"\bGot +([0-9a-f]{64})", pip.output(result)):
                    raise _wrong_hash(pin, got[1])
                raise _failure(name, result)
            (file,) = (folder / "to").iterdir()
            if (digest := files.sha256_of(file)) != pin.sha256:
                raise _wrong_hash(pin, digest)
            _store(file, cached)
    return cached


def selectors(name: str) -> list[str]:
    """Options that make pip choose this very file."""
    if not name.endswith(".whl"):
        return [f"--no-binary={parse_release_file(name)[0]}"]
    tag = max(parse_wheel_filename(name)[3], key=str)
    implementation = tag.interpreter.rstrip("0123456789")
    return [
        "--only-binary=:all:",
        f"--implementation={implementation}",
        f"--python-version={tag.interpreter.removeprefix(implementation)}",
        f"--abi={tag.abi}",
        f"--platform={tag.platform}",
    ]


def _store(file: Path, cached: Path) -> None:
    for _ in archives.members(file):
        pass  # an archive that is refused must not enter the cache
    cached.parent.mkdir(parents=True, exist_ok=True)
    file.replace(cached)


def _wrong_hash(pin: Pin, actual: str) -> IntegrityError:
    message = f"wrong sha256 hash for {pin.file}: the pin says {pin.sha256}, the file has {actual}"
    return IntegrityError(message, _WRONG_HASH)


def _failure(what: str, result: Finished) -> IntegrityError | UnavailableError:
    # pip opens archives too, and may be the first to refuse one.
    refused = re.search(
        r".*(outside target directory|outside the destination|is invalid\.).*", pip.output(result)
    )
    if refused:
        return IntegrityError(f"the archive of {what} is refused: {refused[0].strip()}")
    return UnavailableError(
        f"cannot download {what}: {pip.complaint(result)}",
        "Check the network, the name, and pip's settings (`pip config list`).",
    )
