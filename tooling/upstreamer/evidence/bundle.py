"""A bundle of runs: a gzipped tar of `bundle.json`, and then each file that it lists, in order.

A bundle comes from elsewhere, so nothing in it is trusted: tarfile only reads, and never extracts.
"""

import gzip
import hashlib
import io
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Annotated, BinaryIO

import msgspec

from upstreamer.base import jsontext
from upstreamer.base.errors import InputError, IntegrityError
from upstreamer.base.names import FORMAT, check_name, is_name, split_series
from upstreamer.base.text import MIB
from upstreamer.evidence.store import RECORD

MANIFEST = "bundle.json"
MOST_BYTES, MOST_BYTES_IN_A_FILE, MOST_FILES = 2048 * MIB, 128 * MIB, 500_000
_MOST_FOLDERS = 8
_ALLOWANCE = 4096  # for one file's headers and padding


class File(msgspec.Struct, frozen=True):
    name: str  # within its run's folder
    size: Annotated[int, msgspec.Meta(ge=0)]
    sha256: str


class Packed(msgspec.Struct, frozen=True):
    series: str
    id: str
    files: tuple[File, ...]

    def member(self, file: File) -> str:
        return f"{self.series}/{self.id}/{file.name}"


class _Manifest(msgspec.Struct):
    format: int
    runs: Sequence[Packed]


def check(runs: Sequence[Packed]) -> None:
    """Raises ValueError for what no bundle may hold."""
    sizes = [file.size for run in runs for file in run.files]
    if len(sizes) > MOST_FILES:
        raise ValueError(f"it is too large: the limit is {MOST_FILES} files")
    if sum(sizes) > MOST_BYTES or max(sizes, default=0) > MOST_BYTES_IN_A_FILE:
        limits = f"{MOST_BYTES // MIB} MiB unpacked, and {MOST_BYTES_IN_A_FILE // MIB} MiB a file"
        raise ValueError(f"it is too large: the limit is {limits}")
    if len({(run.series, run.id) for run in runs}) < len(runs):
        raise ValueError("it lists a run twice")
    for run in runs:
        split_series(run.series)
        check_name(run.id, "run")
        names = [file.name for file in run.files]
        for name in names:
            if name.count("/") > _MOST_FOLDERS or not all(map(is_name, name.split("/"))):
                raise ValueError(f"the run {run.id} has a file with the unsafe name {name[:200]!r}")
        folders = {str(parent) for name in names for parent in PurePosixPath(name).parents}
        if len(set(names) - folders) < len(names):
            raise ValueError(f"the run {run.id} lists a file twice, or also as a folder")
        if RECORD not in names:
            raise ValueError(f"the run {run.id} has no {RECORD}")


def write(target: BinaryIO, runs: Sequence[Packed], contents: Iterable[bytes]) -> None:
    """The same runs give the same bytes, with no name of a user and no time."""
    manifest = msgspec.json.format(msgspec.json.encode(_Manifest(FORMAT, runs))) + b"\n"
    names = (run.member(file) for run in runs for file in run.files)
    with (
        gzip.GzipFile("", "wb", 6, target, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):

        def add(name: str, data: bytes) -> None:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))

        add(MANIFEST, manifest)
        for name, data in zip(names, contents, strict=True):
            add(name, data)


def read(path: Path) -> Iterator[tuple[Packed, File, bytes]]:
    """Each file, checked against its hash. The bundle is known to be whole only at the end."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}")
    with refusing(path):
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is too large: the limit is {MOST_BYTES // MIB} MiB")
        with _Bounded(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            runs = _manifest(_next(archive, stream, MANIFEST, None), path)
            for run in runs:
                for file in run.files:
                    data = _next(archive, stream, run.member(file), file.size)
                    if hashlib.sha256(data).hexdigest() != file.sha256:
                        raise ValueError(f"it is damaged: {run.member(file)} has the wrong sha256")
                    yield run, file, data
            if extra := archive.next():
                raise ValueError(f"it holds {extra.name[:200]!r}, which {MANIFEST} does not list")
            stream.allowed += MIB
            while padding := stream.read(_ALLOWANCE):  # gzip checks its sum at the end
                if any(padding):
                    raise ValueError("it is damaged: something follows its last file")


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    hint = "Nothing was imported. Copy it again, or make it again with `evidence export`."
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError, RecursionError) as error:
        raise IntegrityError(f"{path} is damaged, or is not a bundle: {error}", hint) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise IntegrityError(f"{path} is damaged: {error}", hint) from None
    except ValueError as error:
        raise IntegrityError(f"{path} is refused: {error}", hint) from None


class _Bounded(gzip.GzipFile):
    """tarfile reads a header of any length into memory."""

    allowed = _ALLOWANCE

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0 or self.tell() + size > self.allowed:
            raise ValueError(f"it is too large: it holds more than {MANIFEST} lists")
        return super().read(size)


def _next(archive: tarfile.TarFile, stream: _Bounded, name: str, size: int | None) -> bytes:
    info = archive.next()
    if info is None or info.name != name:
        problem = f"has {info.name[:200]!r} in its place" if info else "ends before it"
        raise ValueError(f"it lacks {name}, and {problem}")
    if info.type != tarfile.REGTYPE or info.issparse():
        raise ValueError(f"{name} is a link, or otherwise not a plain file")
    if not 0 <= info.size <= MOST_BYTES_IN_A_FILE:
        raise ValueError(f"{name} is too large: the limit is {MOST_BYTES_IN_A_FILE // MIB} MiB")
    if size not in (None, info.size):
        raise ValueError(f"it is damaged: {name} has the wrong size")
    stream.allowed = stream.tell() + info.size + _ALLOWANCE
    if len(data := stream.read(info.size)) < info.size:
        raise EOFError(f"it ends within {name}")
    return data


def _manifest(data: bytes, path: Path) -> Sequence[Packed]:
    manifest = jsontext.decode_record(data, _Manifest, str(path))
    if manifest.format != FORMAT:
        raise ValueError(f"it is damaged: there is no format {manifest.format}")
    runs = manifest.runs
    check(runs)
    return runs
