"""A commit as its source gave it, before it is held against a tree."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from upstreamer.model.diff import FileDiff

UNTERMINATED = "the patch may be truncated: its last added line has no line end"


@dataclass(frozen=True)
class Change:
    files: tuple[FileDiff, ...] = ()  # their paths are as written, with any prefix
    # What vouches for the end: text below the diff, a diffstat's totals, or nothing.
    end: Literal["closed", "counted", "open"] = "closed"
    unterminated: bool = False  # the last hunk's last line had no line end
    padded: bool = False  # the last hunk was short, and was filled with blank context lines
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Draft:
    change: Change
    subject: str = ""
    body: str = ""
    author: tuple[str, str] | None = None  # name and address
    date: datetime | None = None
    verbatim: str | None = None
    number: tuple[int, int] | None = None  # from [PATCH 2/3]
