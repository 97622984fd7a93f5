"""Locks between commands. The kernel releases them when a command dies."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from upstreamer.base.errors import UnavailableError

Say = Callable[[str], None]
_PATIENCE = 1.0  # seconds before the user is told of the wait
_shared: set[Path] = set()  # what this process holds through `in_use`

# filelock is imported where it is used: it takes longer to load than `status` takes to run.


def _acquire(attempt: Callable[[float], object], what: str, say: Say) -> None:
    from filelock import Timeout

    told = False
    while True:
        try:
            attempt(_PATIENCE)
            return
        except Timeout:
            if not told:
                say(f"waiting for another upstreamer command that uses {what}")
            told = True


@contextmanager
def exclusive(path: Path, what: str, say: Say) -> Iterator[None]:
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    _acquire(lock.acquire, what, say)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def first_free(paths: Iterable[Path]) -> Iterator[Path]:
    """Hold the first of these endless locks that no other command holds."""
    from filelock import FileLock, Timeout

    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            held = FileLock(path).acquire(blocking=False)
            break
    with held:
        yield path


@contextmanager
def in_use(path: Path, what: str, say: Say, *, alone: bool) -> Iterator[None]:
    """Many commands may hold this at once, unless one holds it `alone` to remove things."""
    from filelock import ReadWriteLock

    if path in _shared and not alone:  # taking it again would queue behind a waiting `clean`
        yield
        return

    def take() -> ReadWriteLock:
        lock = ReadWriteLock(path, is_singleton=False)
        _acquire(lock.acquire_write if alone else lock.acquire_read, what, say)
        return lock

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        try:
            lock = take()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise
            os.truncate(path, 0)  # the file's content means nothing; locks on it stay as they are
            lock = take()
    except sqlite3.Error as error:
        raise UnavailableError(f"cannot lock {what} through {path}: {error}") from None
    _shared.add(path)
    try:
        yield
    finally:
        _shared.discard(path)
        lock.close()
