"""Writes a `fails_with` that finds a failure again, in a run with other numbers and paths."""

import re
from collections.abc import Iterable

# A number that is not part of a name, a path, a set, an object, or what stands for a secret.
_VARIES = re.compile(r"\S*/\S*|\{.*?\}|<\w[^<>]*>|(?<!\w)[-+]?\d[\w.+-]*")
_ENOUGH = 60  # characters
_MOST_PIECES, _MOST_FAILURES = 3, 3


def pattern_for(messages: Iterable[str]) -> str:
    patterns = dict.fromkeys(map(_pattern, messages))
    return "|".join([*filter(None, patterns)][:_MOST_FAILURES])


def _pattern(message: str) -> str:
    pieces: list[str] = []
    first_line = message.strip().partition("\n")[0].partition('File "')[0]
    for piece in _VARIES.split(first_line):
        room = _ENOUGH - sum(map(len, pieces))
        if len(piece) > room:
            piece = piece[:room].rpartition(" ")[0] or (piece[:room] if not pieces else "")
        if re.search(r"[\w=]", piece) and len(pieces) < _MOST_PIECES:
            pieces.append(piece.strip())
    return ".*".join(re.sub(r"([\\.^$*+?{}\[\]|()])", r"\\\1", piece) for piece in pieces)
