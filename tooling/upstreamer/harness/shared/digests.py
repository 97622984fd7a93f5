"""How evidence hashes the files that a run read."""

import hashlib
import os
from pathlib import Path

ABSENT = ""  # in place of the hash of a helper that a script looked for in vain
LISTING = "*"  # `data/*` stands for the names in the folder `data`, which a program listed
_READ_BYTES = 1 << 20


def source_digest(data: bytes) -> str:
    """A hash that ignores a byte order mark and the kind of line ends, as Python does."""
    return hashlib.sha256(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()


def file_digest(file: str | int) -> str:
    """`source_digest` of a file of any size."""
    digest = hashlib.sha256()
    with open(file, "rb") as stream:
        pending = stream.read(_READ_BYTES).removeprefix(b"\xef\xbb\xbf")
        while more := stream.read(_READ_BYTES):
            whole = pending.removesuffix(b"\r")  # which may be half of a line end
            digest.update(whole.replace(b"\r\n", b"\n"))
            pending = pending[len(whole) :] + more
    digest.update(pending.replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def digest_of(path: str) -> str | None:
    """The hash of an input, or None if it is not there.

    An input is a file, the names in a folder (`DIR/*`), or the Python files below one (`DIR/`).
    """
    folder, name = os.path.split(path)
    if os.path.isfile(path):
        return file_digest(path)
    if name not in ("", LISTING) or not os.path.isdir(folder):
        return None
    if name == LISTING:
        names = [name for name in os.listdir(folder) if not name.startswith((".", "__pycache__"))]
    else:
        names = [str(file.relative_to(folder)) for file in Path(folder).rglob("*.py")]
    return source_digest(b"\0".join(sorted(map(os.fsencode, names))))


def stamp_of(path: str) -> str | None:
    """A text that differs once the file has been written or replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
