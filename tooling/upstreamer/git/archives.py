"""The files in a wheel or source archive. They go straight into git, and are never unpacked."""

import calendar
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from upstreamer.base.errors import IntegrityError
from upstreamer.base.names import leaves_tree

_LINK = 0o120000
_UNPACKED_LIMIT = 8 << 30


@dataclass(frozen=True)
class Member:
    path: str
    mode: int
    data: bytes


def members(archive: Path, wheel_prefix: str = "") -> Iterator[Member]:
    """Each file under its path in the upstream's repository. Raises IntegrityError."""
    try:
        for member in _zip(archive) if archive.suffix in (".whl", ".zip") else _tar(archive):
            path = posixpath.normpath(member.path)
            if archive.suffix == ".whl":
                path = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", path)
                path = posixpath.normpath(posixpath.join(wheel_prefix, path))
            else:
                path = path.split("/", 1)[-1]  # a source archive has one top folder
            if member.mode == _LINK:
                target = posixpath.join(posixpath.dirname(path), member.data.decode())
                if leaves_tree(posixpath.normpath(target)):
                    raise ValueError(f"the link {member.path} points outside its folder")
            yield replace(member, path=path)
    except (
        ValueError,
        KeyError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        raise IntegrityError(f"the archive {archive.name} is refused: {error}") from None


def packed_at(archive: Path) -> int:
    """The time of the newest file. A reproducible build gives a date long before the real one."""
    if archive.suffix in (".whl", ".zip"):
        with zipfile.ZipFile(archive) as zipped:
            year, month, *rest = max(info.date_time for info in zipped.infolist())
            return calendar.timegm((year, min(max(month, 1), 12), *rest))
    with tarfile.open(archive) as opened:
        return int(max(info.mtime for info in opened.getmembers()))


def _zip(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as opened:
        _check([(info.filename, info.file_size) for info in opened.infolist()])
        for info in opened.infolist():
            if not info.is_dir():
                yield Member(info.filename, _mode(info.external_attr >> 16), opened.read(info))


def _tar(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as opened:
        _check([(info.name, info.size) for info in opened.getmembers()])
        for info in opened.getmembers():
            if info.issym():
                yield Member(info.name, _LINK, info.linkname.encode())
            elif content := opened.extractfile(info):
                yield Member(info.name, _mode(info.mode), content.read())
            elif not info.isdir():
                raise ValueError(f"{info.name} is neither a file, a folder nor a link")


def _check(listing: list[tuple[str, int]]) -> None:
    for name, _ in listing:
        if leaves_tree(name.replace("\\", "/")):
            raise ValueError(f"the path {name} is outside its folder, or inside .git")
    if sum(size for _, size in listing) > _UNPACKED_LIMIT:
        raise ValueError(f"it unpacks to more than {_UNPACKED_LIMIT >> 30} GiB")


def _mode(mode: int) -> int:
    if stat.S_ISLNK(mode):
        return _LINK
    return 0o100755 if mode & stat.S_IXUSR else 0o100644
