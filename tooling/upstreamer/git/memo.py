"""Keeps answers that never change, such as what a merge of three trees gives, between commands.

A memo that is damaged or cannot be written costs time, and nothing else.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from upstreamer.base import files, seals

T = TypeVar("T")
_decoder: Callable[[type], msgspec.msgpack.Decoder[object]] = cache(msgspec.msgpack.Decoder)


@contextmanager
def open_memo(path: Path) -> Iterator["Memo"]:
    if (database := _connect(path)) is None:
        yield Memo()
        return
    with closing(database):
        memo = Memo(database)
        try:
            yield memo
        finally:
            with suppress(sqlite3.Error), database:
                database.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", memo.new_rows())


def _connect(path: Path) -> sqlite3.Connection | None:
    with suppress(sqlite3.Error):
        database = sqlite3.connect(path, timeout=5)
        try:
            database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)")
            return database
        except sqlite3.Error as error:
            database.close()
            if not isinstance(error, sqlite3.OperationalError):  # damaged, not busy or read-only
                path.unlink()
    return None


class Memo:
    """Without a database, the answers last as long as the object does."""

    def __init__(self, database: sqlite3.Connection | None = None) -> None:
        self._database = database
        self._new: dict[str, object] = {}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Lock the database once for the block, not for each answer. Writers wait meanwhile."""
        if self._database is None:
            yield
            return
        self._database.execute("BEGIN")
        try:
            yield
        finally:
            with suppress(sqlite3.Error):
                self._database.rollback()

    def recall(
        self,
        key: tuple[object, ...],
        kind: type[T],
        compute: Callable[[], T],
        usable: Callable[[T], bool] = lambda _: True,
    ) -> T:
        """The known answer, or else a computed one. `key` must hold all that it depends on."""
        value = self.get(key, kind)
        if value is None or not usable(value):
            value = compute()
            self.put(key, value)
        return value

    def get(self, key: tuple[object, ...], kind: type[T]) -> T | None:
        name = _name(key)
        if name in self._new or self._database is None:
            return cast(T | None, self._new.get(name))
        with suppress(sqlite3.Error, TypeError, ValueError, msgspec.DecodeError):
            for (data,) in self._database.execute("SELECT value FROM memo WHERE key = ?", [name]):
                return cast(T, _decoder(kind).decode(seals.without_checksum(data)))
        return None

    def put(self, key: tuple[object, ...], value: object) -> None:
        self._new[_name(key)] = value

    def new_rows(self) -> Iterator[tuple[str, bytes]]:
        for name, value in self._new.items():
            with suppress(UnicodeError):  # a path that is not UTF-8
                yield name, seals.with_checksum(msgspec.msgpack.encode(value))


def _name(key: tuple[object, ...]) -> str:
    return f"{key[0]}-{files.short_hash(*key)}"
