"""Where a hunk belongs in a file that may have changed since the patch was made.

`git apply` takes the nearest block that matches, which can be a look-alike in another function.
"""

import re
from itertools import takewhile

from upstreamer.model.diff import FileDiff, Hunk, split_lines

DEFINITION = re.compile(rb"\s*(?:async\s+)?(?:def|class)\s+(\w+)")
_FUNCTION = re.compile(rb"(?=[A-Za-z_$])[^(]*?(\w+)\s*\(")  # as in C, and from the first column


def place(file: FileDiff, content: bytes, blob: str) -> FileDiff:
    """The same diff with the line numbers of `content`. Raises ValueError rather than guess."""
    if file.old_blob and blob.startswith(file.old_blob):
        return file
    lines = split_lines(content)
    starts: list[int] = []
    free_from = 0
    for hunk in file.hunks:
        old = hunk.side(b"-")
        found = [at for at in matches(old, lines) if at >= free_from]
        done = in_scope(file, hunk, lines, matches(hunk.side(b"+"), lines))
        starts.append(choose(file, hunk, candidates(file, hunk, lines, found), done))
        free_from = starts[-1] + len(old)
    return file.at(starts)


def matches(block: list[bytes], lines: list[bytes]) -> list[int]:
    starts = range(len(lines) - len(block) + 1)
    likely = (at for at in starts if not block or lines[at] == block[0])
    return [at for at in likely if lines[at : at + len(block)] == block]


def candidates(file: FileDiff, hunk: Hunk, lines: list[bytes], found: list[int]) -> list[int]:
    """Those of the places with the hunk's lines that fit all else it says. One at least."""
    # Context on one side only means that the hunk was at the file's edge.
    leading, trailing = (line.startswith(b" ") for line in _edges(hunk))
    if leading != trailing:
        edge = len(lines) - len(hunk.side(b"-")) if leading else 0
        found = [at for at in found if at == edge]
    if not found:
        raise ValueError(f"{where(hunk)} does not match the file")
    if not (found := in_scope(file, hunk, lines, found)):
        name = (_expected_scope(file, hunk) or b"").decode()
        raise ValueError(f"{where(hunk)} belongs in {name}, but matches only elsewhere")
    return found


def in_scope(file: FileDiff, hunk: Hunk, lines: list[bytes], found: list[int]) -> list[int]:
    name = _expected_scope(file, hunk)
    return [at for at in found if not name or name in _scopes(lines[:at])]


def choose(file: FileDiff, hunk: Hunk, starts: list[int], done: list[int]) -> int:
    """The one start that is right. `done` are the places that hold the hunk's result."""
    # A stored patch names no blob, and was made for this very file unless the pin was edited.
    if file.old_blob is None and hunk.start in starts:
        return hunk.start
    if len(starts) > 1:
        raise ValueError(f"{where(hunk)} matches in {len(starts)} places")
    if hunk.side(b"+") and set(done) - set(starts):
        raise ValueError(
            f"{where(hunk)} matches, but its result is there too: it may be a look-alike"
        )
    return starts[0]


def where(hunk: Hunk) -> str:
    return f"the hunk at line {hunk.start + 1}"


def _edges(hunk: Hunk) -> tuple[bytes, bytes]:
    lines = [line for line in hunk.lines if not line.startswith(b"\\")] or [b""]
    return lines[0], lines[-1]


def _expected_scope(file: FileDiff, hunk: Hunk) -> bytes | None:
    """The function or class on the @@ line, unless the hunk's own lines name a better one."""
    python = file.old_path.endswith(".py")
    match = DEFINITION.match(hunk.heading) or (None if python else _FUNCTION.match(hunk.heading))
    # Git cuts the heading at 80 bytes, which can be in the middle of the name.
    if not match or match.end() >= 80:
        return None
    for line in takewhile(lambda line: line.startswith(b" "), hunk.lines):
        if line[1:2].isalpha() and match.re.match(line[1:]):
            return None
    return match[1]


def _scopes(above: list[bytes]) -> set[bytes]:
    """The names that git could put on the @@ line of a hunk below these lines."""
    found: set[bytes] = set()
    for line in reversed(above):
        if match := DEFINITION.match(line):
            if not line[:1].isspace():
                found.add(match[1])
                break
            found = found or {match[1]}
    functions = (_FUNCTION.match(line) for line in reversed(above))
    return found | set(next((match.groups() for match in functions if match), ()))
