"""Answers that never change, such as what a merge of three trees gives, kept between commands."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from upstreamer.base import files

T = TypeVar("T")


@contextmanager
def open_memo(path: Path) -> Iterator["Memo"]:
    with closing(_connect(path)) as database:
        memo = Memo(database)
        try:
            yield memo
        finally:
            memo.save()


def _connect(path: Path) -> sqlite3.Connection:
    """A memo that is damaged or cannot be written costs time, and nothing else."""
    table = "CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)"
    with suppress(sqlite3.Error):
        database = sqlite3.connect(path, timeout=5)
        try:
            database.execute(table)
            return database
        except sqlite3.Error as error:
            database.close()
            if not isinstance(error, sqlite3.OperationalError):
                path.unlink()
    database = sqlite3.connect(":memory:")
    database.execute(table)
    return database


class Memo:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._new: dict[str, object] = {}

    def recall(
        self,
        key: tuple[object, ...],
        kind: type[T],
        compute: Callable[[], T],
        usable: Callable[[T], bool] = lambda _: True,
    ) -> T:
        """`key` must hold all that the answer depends on."""
        value = self.get(key, kind)
        if value is None or not usable(value):
            value = compute()
            self.put(key, value)
        return value

    def get(self, key: tuple[object, ...], kind: type[T]) -> T | None:
        name = _name(key)
        if name in self._new:
            return cast(T, self._new[name])
        with suppress(sqlite3.Error, msgspec.DecodeError):
            for (data,) in self._database.execute("SELECT value FROM memo WHERE key = ?", [name]):
                return msgspec.msgpack.decode(data, type=kind)
        return None

    def put(self, key: tuple[object, ...], value: object) -> None:
        self._new[_name(key)] = value

    def save(self) -> None:
        rows = []
        for name, value in self._new.items():
            with suppress(UnicodeError):  # a path that is not UTF-8
                rows.append((name, msgspec.msgpack.encode(value)))
        with suppress(sqlite3.Error), self._database:
            self._database.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", rows)


def _name(key: tuple[object, ...]) -> str:
    return f"{key[0]}-{files.short_hash(*key)}"
