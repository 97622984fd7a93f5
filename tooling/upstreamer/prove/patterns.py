"""Writes a `fails_with` that finds a failure again, in a run with other numbers and paths."""

import re
from collections.abc import Iterable

_VARIES = re.compile(
    r"\{.*?\}"  # a set, in any order
    r"|<\w[^<>]*>"  # an object, or what stands for a secret or a local name
    r"|\S*(?:/|(?<!\w)\d)\S*"  # a word with a path or a number in it, but not `int64`
)
_SPECIAL = re.compile(r"[\\.^$*+?{}\[\]|()]")
_ENOUGH = 60  # characters
_MOST_PIECES, _MOST_FAILURES = 3, 3


def pattern_for(messages: Iterable[str]) -> str:
    patterns = dict.fromkeys(map(_pattern, messages))
    return "|".join([*filter(None, patterns)][:_MOST_FAILURES])


def _pattern(message: str) -> str:
    pieces: list[str] = []
    first_line = message.strip().partition("\n")[0].partition('File "')[0][:1000]
    for piece in _VARIES.split(first_line):
        room = _ENOUGH - sum(map(len, pieces))
        if len(piece) > room:
            piece = piece[:room].rpartition(" ")[0] or (piece[:room] if not pieces else "")
        if re.search(r"[\w=]", piece) and len(pieces) < _MOST_PIECES:
            pieces.append(piece.strip())
    # Not `re.escape`, whose escaped spaces make a sentence hard to read.
    pattern = ".*".join(_SPECIAL.sub(r"\\\g<0>", piece) for piece in pieces)
    return f"{pattern}$" if re.fullmatch(r"[\w.]+", message) else pattern  # a type with no message
