"""Where a hunk belongs in a file that may have changed since the patch was made.

`git apply` takes the nearest block that matches, which can be a look-alike in another function.
"""

import re
from dataclasses import replace
from itertools import takewhile

from upstreamer.model.diff import FileDiff, Hunk, split_lines

_DEFINITION = re.compile(rb"\s*(?:async\s+)?(?:def|class)\s+(\w+)")
_FUNCTION = re.compile(rb"(?=[A-Za-z_$])[^(]*?(\w+)\s*\(")  # as in C, and from the first column


def place(file: FileDiff, content: bytes, blob: str) -> FileDiff:
    """The same diff with the line numbers of `content`. Raises ValueError rather than guess."""
    if file.old_blob and blob.startswith(file.old_blob):
        return file
    lines = split_lines(content)
    placed: list[Hunk] = []
    growth = free_from = 0
    for hunk in file.hunks:
        old, new = len(hunk.side(b"-")), len(hunk.side(b"+"))
        start = _locate(file, hunk, lines, free_from)
        numbers = (start + bool(old), old, start + growth + bool(new), new)
        placed.append(replace(hunk, start=start, header=b"@@ -%d,%d +%d,%d @@\n" % numbers))
        growth += new - old
        free_from = start + old
    return replace(file, hunks=tuple(placed))


def _locate(file: FileDiff, hunk: Hunk, lines: list[bytes], free_from: int) -> int:
    old, new = hunk.side(b"-"), hunk.side(b"+")
    starts = [at for at in _matches(old, lines) if at >= free_from]
    # Context on one side only means that the hunk was at the file's edge.
    leading, trailing = (line.startswith(b" ") for line in _edges(hunk))
    if leading != trailing:
        starts = [at for at in starts if at == (len(lines) - len(old) if leading else 0)]
    where = f"the hunk at line {hunk.start + 1}"
    if not starts:
        raise ValueError(f"{where} does not match the file")
    done = _matches(new, lines)
    if name := _expected_scope(hunk, python=file.old_path.endswith(".py")):
        starts, done = (
            [at for at in each if name in _scopes(lines[:at])] for each in (starts, done)
        )
        if not starts:
            raise ValueError(f"{where} belongs in {name.decode()}, but matches only elsewhere")
    # A stored patch names no blob, and was made for this very file unless the pin was edited.
    if file.old_blob is None and hunk.start in starts:
        return hunk.start
    if len(starts) > 1:
        raise ValueError(f"{where} matches in {len(starts)} places")
    if new and set(done) - set(starts):
        raise ValueError(f"{where} matches, but its result is there too: it may be a look-alike")
    return starts[0]


def _matches(block: list[bytes], lines: list[bytes]) -> list[int]:
    return [at for at in range(len(lines) - len(block) + 1) if lines[at : at + len(block)] == block]


def _edges(hunk: Hunk) -> tuple[bytes, bytes]:
    lines = [line for line in hunk.lines if not line.startswith(b"\\")] or [b""]
    return lines[0], lines[-1]


def _expected_scope(hunk: Hunk, python: bool) -> bytes | None:
    """The function or class on the @@ line, unless the hunk's own lines name a better one."""
    match = _DEFINITION.match(hunk.heading) or (None if python else _FUNCTION.match(hunk.heading))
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
        if match := _DEFINITION.match(line):
            if not line[:1].isspace():
                found.add(match[1])
                break
            found = found or {match[1]}
    functions = (_FUNCTION.match(line) for line in reversed(above))
    return found | set(next((match.groups() for match in functions if match), ()))
