"""Writes a `fails_with` that finds a failure again, in a run with other numbers and paths."""

import re
from collections.abc import Callable, Iterable

_VARIES = re.compile(
    r"\{.*?\}"  # a set, in any order
    r"|<\w[^<>]*>"  # an object, or what stands for a secret or a local name
    r"|\S*(?:/|(?<!\w)\d)\S*"  # a word with a path or a number in it, but not `int64`
)
_SPECIAL = re.compile(r"[\\.^$*+?{}\[\]|()]")
_ENOUGH = 60  # characters
_MOST_PIECES, _MOST_FAILURES = 3, 3


def pattern_for(messages: Iterable[str], public: Callable[[str], str]) -> str | None:
    """`public` puts a mark in place of what a tracked file must not hold, such as a host's name."""
    patterns = dict.fromkeys(_pattern(message, public) for message in messages)
    return "|".join([*filter(None, patterns)][:_MOST_FAILURES]) or None


def _pattern(message: str, public: Callable[[str], str]) -> str:
    pieces: list[str] = []
    first_line = message.strip().partition("\n")[0].partition('File "')[0][:1000]
    # Split first too, since `public` shortens a path to what may look like a plain word.
    for piece in _VARIES.split(public(_VARIES.sub("<varies>", first_line))):
        room = _ENOUGH - sum(map(len, pieces))
        if len(piece) > room:
            piece = piece[:room].rpartition(" ")[0] or (piece[:room] if not pieces else "")
        if re.search(r"[\w=]", piece) and len(pieces) < _MOST_PIECES:
            pieces.append(piece.strip())
    # Not `re.escape`, whose escaped spaces make a sentence hard to read.
    pattern = ".*".join(_SPECIAL.sub(r"\\\g<0>", piece) for piece in pieces)
    return f"{pattern}$" if re.fullmatch(r"[\w.]+", message) else pattern  # a type with no message
