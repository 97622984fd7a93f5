"""What `status` worked out for each series, kept in the cache while all that it read is the same.

A file that people edit is compared by content. A run's record is never edited and there are
thousands, so it is compared by inode, size and times; no program can set the time of last change.
"""

import hashlib
import json
import marshal
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import upstreamer
from upstreamer.base import files

RECORD = "run.json"  # here, since the store of evidence loads the model
_SECOND = 10**9
_LIBRARIES = ("click", "msgspec", "packaging")


class Sources(NamedTuple):
    """All that an answer rests on, by absolute path. Each of them may be absent."""

    files: Sequence[str] = ()
    folders: Sequence[str] = ()  # where it matters which Python files they hold
    evidence: Sequence[str] = ()  # folders of runs or jobs, which come and go whole


class Answers:
    """An entry that is damaged, or cannot be written, costs time and nothing else."""

    def __init__(self, cache: Path, workspace: Path) -> None:
        self._folder = cache / files.short_hash(str(workspace))
        self._program = files.short_hash(str(workspace), *_program())

    def recall(self, name: str, work_out: Callable[[], tuple[list[str], Sources]]) -> list[str]:
        entry = self._folder / name.replace("/", "+")
        with suppress(OSError, ValueError, TypeError):
            seal, listed, stored = entry.read_bytes().split(b"\n", 2)
            if seal == self._seal(name, Sources(*json.loads(listed)), stored):
                return stored.decode(errors="surrogatepass").split("\0")
        began = time.time_ns()
        answer, sources = work_out()
        with suppress(OSError, ValueError):
            stored = "\0".join(answer).encode(errors="surrogatepass")
            seal = self._seal(name, sources, stored)
            # After the seal, which is otherwise not known to be of the files that were read.
            if stored.count(b"\0") < len(answer) and _unchanged_since(began, sources):
                self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                entry.write_bytes(b"\n".join([seal, json.dumps(sources).encode(), stored]))
        return answer

    def _seal(self, name: str, sources: Sources, stored: bytes) -> bytes:
        """It covers the answer too, so that an entry need not be written whole."""
        state = (
            [(path, _content(path)) for path in sources.files],
            [(path, sorted(map(str, Path(path).rglob("*.py")))) for path in sources.folders],
            [(path, _runs(path)) for path in sources.evidence],
        )
        # Only ever hashed. Version 2 gives equal values equal bytes, five times as fast as JSON.
        about = marshal.dumps([self._program, name, state], 2)
        return hashlib.sha256(about + stored).hexdigest().encode()


def _program() -> Iterator[object]:
    """The version is not enough: an installation from a clone changes under one number."""
    yield upstreamer.__version__, sys.version
    for parent, folders, names in os.walk(os.path.dirname(upstreamer.__file__)):
        folders[:] = sorted(set(folders) - {"__pycache__", "_shipped"})
        yield from (_stamp(f"{parent}/{name}") for name in sorted(names))
    for name in _LIBRARIES:
        if (found := find_spec(name)) and found.origin:
            yield _stamp(found.origin)


def _stamp(path: str, folder: int | None = None) -> tuple[int, ...]:
    try:
        found = os.stat(path, dir_fd=folder)
    except OSError as error:
        return (error.errno or 0,)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _content(path: str) -> str | int | None:
    try:
        if not stat.S_ISREG(mode := os.stat(path).st_mode):
            return mode
        with open(path, "rb", buffering=0) as file:
            return hashlib.sha256(file.read()).hexdigest()
    except FileNotFoundError:
        return None


def _runs(path: str) -> object:
    try:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    try:
        names = sorted(os.listdir(folder))
        return _stamp(".", folder), names, [_stamp(f"{name}/{RECORD}", folder) for name in names]
    finally:
        os.close(folder)


def _unchanged_since(moment: int, sources: Sources) -> bool:
    """Folders count too: they show a file that was removed, or renamed into place."""
    paths = {*sources.files, *sources.folders, *sources.evidence}
    for folder in sources.folders:
        paths.update(parent for parent, _, _ in os.walk(folder))
    for folder in filter(os.path.isdir, sources.evidence):
        paths.update(f"{folder}/{name}/{RECORD}" for name in os.listdir(folder))
    top, seen = os.path.commonpath([*sources.files, *sources.evidence]), set()
    for path in paths:
        while path not in seen and len(path) >= len(top):
            seen.add(path)
            if not _is_before(path, moment):
                return False
            path = os.path.dirname(path)
    return True


def _is_before(path: str, moment: int) -> bool:
    """By so much that a later change cannot get the same time from the file system's clock."""
    try:
        found = os.lstat(path)
        changed = found.st_ctime_ns
        if stat.S_ISLNK(found.st_mode):
            changed = max(changed, os.stat(path).st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        return True
    tick = _SECOND // 20 if changed % _SECOND else 3 * _SECOND
    return changed + tick < moment
