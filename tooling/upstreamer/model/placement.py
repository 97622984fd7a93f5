"""Where a hunk belongs in a file that may have changed since the patch was made.

`git apply` takes the nearest block that matches, which can be a look-alike in another function.
"""

import re
from dataclasses import replace

from upstreamer.model.diff import FileDiff, Hunk, split_lines

_DEFINITION = re.compile(rb"\s*(?:async\s+)?(?:def|class)\s+(\w+)")


def place(file: FileDiff, content: bytes, blob: str) -> FileDiff:
    """The same diff with the line numbers of `content`. Raises ValueError rather than guess."""
    if file.old_blob and blob.startswith(file.old_blob):
        return file
    lines = split_lines(content)
    placed: list[Hunk] = []
    growth = free_from = 0
    for hunk in file.hunks:
        old, new = len(hunk.side(b"-")), len(hunk.side(b"+"))
        start = _locate(hunk, lines, free_from, known_to_differ=file.old_blob is not None)
        numbers = (start + bool(old), old, start + growth + bool(new), new)
        placed.append(replace(hunk, start=start, header=b"@@ -%d,%d +%d,%d @@\n" % numbers))
        growth += new - old
        free_from = start + old
    return replace(file, hunks=tuple(placed))


def _locate(hunk: Hunk, lines: list[bytes], free_from: int, known_to_differ: bool) -> int:
    old = hunk.side(b"-")
    last = len(lines) - len(old)
    starts = [at for at in range(free_from, last + 1) if lines[at : at + len(old)] == old]
    # Context on one side only means that the hunk was at the file's edge.
    leading, trailing = (line.startswith(b" ") for line in _edges(hunk))
    if leading != trailing:
        starts = [at for at in starts if at == (last if leading else 0)]
    where = f"the hunk at line {hunk.start + 1}"
    if not starts:
        raise ValueError(f"{where} does not match the file")
    if name := _expected_scope(hunk):
        starts = [at for at in starts if name in _scopes(lines[:at])]
        if not starts:
            raise ValueError(f"{where} belongs in {name.decode()}, but matches only elsewhere")
    if len(starts) == 1:
        return starts[0]
    if hunk.start in starts and not known_to_differ:
        return hunk.start
    raise ValueError(f"{where} matches in {len(starts)} places")


def _edges(hunk: Hunk) -> tuple[bytes, bytes]:
    lines = [line for line in hunk.lines if not line.startswith(b"\\")] or [b""]
    return lines[0], lines[-1]


def _expected_scope(hunk: Hunk) -> bytes | None:
    """The function or class on the @@ line, unless the hunk's own lines name a better one."""
    match = _DEFINITION.match(hunk.heading)
    # Git cuts the heading at 80 bytes, which can be in the middle of the name.
    if not match or match.end() >= 80:
        return None
    for line in hunk.lines:
        if not line.startswith(b"+") and line[1:2].isalpha() and _DEFINITION.match(line[1:]):
            return None
        if not line.startswith(b" "):
            break
    return match[1]


def _scopes(above: list[bytes]) -> set[bytes]:
    """The nearest definition above, as `diff=python` names it, and the nearest top-level one."""
    found: set[bytes] = set()
    for line in reversed(above):
        if match := _DEFINITION.match(line):
            if not line[:1].isspace():
                return found | {match[1]}
            found = found or {match[1]}
    return found
