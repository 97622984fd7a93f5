"""Text that is fit to upload: short enough, with nothing local and nothing invisible in it."""

import re
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar

from upstreamer.redaction.redactor import Redactor

T = TypeVar("T")
CUT = "[... cut to keep the report small ...]"
# What XML forbids, what a browser drops or takes for a line end, and what reorders a line.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def excerpt(text: str, limit: int) -> str:
    """The head and the tail. Never half a word, which could be a path that is not known as one."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 4], text[len(text) - 3 * limit // 4 :]
    head = head.rpartition("\n")[0] or head.rpartition(" ")[0]
    tail = tail.partition("\n")[2].rstrip() or tail.partition(" ")[2]
    return f"{head}\n{CUT}\n{tail}"


def scrubbed(view: T, redactor: Redactor) -> T:
    """Every text in a tree of dataclasses, so that a new field cannot be forgotten.

    This comes before any escaping, which would hide a path's quotes from the patterns.
    """

    @cache
    def clean(text: str) -> str:
        return visible(redactor.written(text))

    def walk(value: Any) -> Any:
        if isinstance(value, str):
            return clean(value)
        if isinstance(value, list | tuple):
            return type(value)(map(walk, value))
        if is_dataclass(value) and not isinstance(value, type):
            own = {field.name: walk(getattr(value, field.name)) for field in fields(value)}
            return replace(value, **own)
        return value

    result: T = walk(view)
    return result
