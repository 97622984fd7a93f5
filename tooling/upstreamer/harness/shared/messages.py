"""Dataclasses that travel between processes as JSON, one to a line."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from itertools import takewhile
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

if TYPE_CHECKING:
    from typing import dataclass_transform
else:  # Python 3.10 lacks it
    dataclass_transform = lambda **_: lambda cls: cls  # noqa: E731

T = TypeVar("T")
_TAGS: dict[type, str] = {}
_TAGGED: dict[str, type] = {}


@dataclass_transform(field_specifiers=(field,))
class Message:
    """Every subclass is a dataclass. One that has a `tag` can be decoded as its base class."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        dataclass(cls)
        if tag:
            _TAGS[cls], _TAGGED[tag] = tag, cls


def encode(value: object) -> bytes:
    def as_json(message: object) -> object:
        if isinstance(message, set):
            return list(message)
        tag = _TAGS.get(type(message))
        return {"event": tag, **vars(message)} if tag else vars(message)

    return json.dumps(value, default=as_json).encode() + b"\n"


def decode(kind: type[T], line: bytes) -> T:
    """Raises ValueError if the line is damaged."""
    try:
        value: T = convert(kind, json.loads(line))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not a {kind.__name__}: {error}") from None
    return value


def convert(kind: Any, data: Any) -> Any:
    """Give parsed JSON the type that an annotation names."""
    origin, arguments = get_origin(kind), get_args(kind)
    if data is None:
        return None
    if origin is UnionType:  # only ever `X | None`
        return convert(arguments[0], data)
    if origin in (list, tuple, set):
        return origin(convert(arguments[0], item) for item in data)
    if origin is dict:
        return {arguments[0](key): convert(arguments[1], value) for key, value in data.items()}
    if not is_dataclass(kind):
        return data
    cls: Any = _TAGGED[data["event"]] if "event" in data else kind
    return cls(**{f.name: convert(f.type, data[f.name]) for f in fields(cls) if f.name in data})


def append(path: str, message: object) -> None:
    """In one write, so that the lines of several processes do not mix."""
    with open(path, "ab", buffering=0) as file:
        file.write(encode(message))


def store(path: str, message: object) -> None:
    """Replace a file, so that a reader sees either the old message or the new one."""
    with open(f"{path}.new", "wb") as file:
        file.write(encode(message))
    os.replace(f"{path}.new", path)


def load(kind: type[T], path: str) -> T:
    with open(path, "rb") as file:
        return decode(kind, file.read())


class Tail:
    """Reads the whole lines that a growing file has gained since the last call."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._offset = path, 0

    def lines(self) -> list[bytes]:
        lines = []
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._offset)
            # Stop at a line that is still being written, or its rest would pass for another.
            lines = list(takewhile(lambda line: line.endswith(b"\n"), file))
        self._offset += sum(map(len, lines))
        return lines
