"""Writes that happen whole or not at all."""

import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_PREFIX = ".tmp-"


def _temporary(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}"


def write_atomic(path: Path, data: bytes) -> None:
    path = path.resolve()  # write through a link, not over it
    temporary = _temporary(path.parent)
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    folder = _temporary(parent)
    folder.mkdir()
    try:
        yield folder
    finally:
        remove(folder)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `target` only if the block succeeds."""
    with scratch(target.parent) as folder:
        yield folder
        folder.rename(target)


def remove(folder: Path) -> None:
    """Remove a folder if it is there, also where a program left parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        folder.chmod(stat.S_IRWXU)
        for parent, names, _ in os.walk(folder):
            for child in (Path(parent, name) for name in names):
                if not child.is_symlink():
                    child.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)


def remove_atomic(folder: Path) -> None:
    """Remove a folder so that an interruption cannot leave half of it under its name."""
    if folder.exists():
        remove(folder.rename(_temporary(folder.parent)))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
