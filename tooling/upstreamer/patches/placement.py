"""Where a hunk belongs in a file that may have changed since the patch was made.

`git apply` takes the nearest block that matches, which can be a look-alike in another function.
Here a hunk must match exactly once within its function, or else it is refused.
"""

from collections.abc import Callable
from functools import cached_property

from upstreamer.patches import file_kinds
from upstreamer.patches.diff import FileDiff, Hunk, split_lines
from upstreamer.patches.outline import Outline, defined_name

_LONG_HEADING = 72  # git cuts a heading at 80 bytes, and then trims it


class Source:
    """One version of the file that a diff changes."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.content, self.lines = path, content, split_lines(content)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.path, self.content)

    def function_at(self, index: int) -> str | None:
        """The function or class around a line. Prose and data only seem to have any."""
        return self.outline.enclosing(index) if file_kinds.is_code(self.path) else None

    def follows(self, name: str, index: int) -> bool:
        """Whether the definition that starts nearest above a line is `name`, or lies inside it."""
        above = (defined_name(self.path, line) for line in reversed(self.lines[:index]))
        if next(filter(None, above), None) == name:  # the usual case, which needs no outline
            return True
        return name in (self.outline.last_started(index) or "").split(".")

    def holds(self, block: list[bytes], start: int) -> bool:
        return self.lines[start : start + len(block)] == block

    def find(self, block: list[bytes]) -> list[int]:
        first = block[0].rstrip() if block else b""
        starts = range(len(self.lines) - len(block) + 1)
        likely = [at for at in starts if not block or self.lines[at].startswith(first)]
        return [at for at in likely if self.holds(block, at)]


def place(
    file: FileDiff, target: Source, base: Source | None = None, *, trust_numbers: bool = False
) -> FileDiff:
    """The same diff with the line numbers of `target`. Raises ValueError rather than guess.

    `base` is the file that the diff was made from. It tells a hunk's function better than the @@
    line, where git by default names only the class. With `trust_numbers`, a hunk that matches in
    several places of its function may stay at its own line.
    """
    starts: list[int] = []
    free_from = 0
    for hunk in file.hunks:
        try:
            starts.append(_start_of(hunk, target, base, free_from, trust_numbers))
        except ValueError as error:
            raise ValueError(f"the hunk at line {hunk.start + 1} {error}") from None
        free_from = starts[-1] + hunk.end - hunk.start
    return file.at(starts)


def results(hunk: Hunk, target: Source, base: Source | None = None) -> list[int]:
    """The places in the hunk's function that hold what it would make."""
    old, new = hunk.side(b"-"), hunk.side(b"+")
    starts = filter(_function_of(hunk, target, base)[1], target.find(new) if new else [])
    # Where whitespace is all that changes, a lenient `holds` takes the old lines for the new.
    return [
        at
        for at in starts
        if len(old) != len(new) or not target.holds(old, at) or Source.holds(target, new, at)
    ]


def _start_of(
    hunk: Hunk, target: Source, base: Source | None, free_from: int, trust_numbers: bool
) -> int:
    old, new = hunk.side(b"-"), hunk.side(b"+")
    starts = [at for at in target.find(old) if at >= free_from]
    above, below = hunk.context
    if bool(above) != bool(below):  # context on one side only: the hunk was at the file's edge
        starts = [at for at in starts if at == (len(target.lines) - len(old) if above else 0)]
    if not starts:
        raise ValueError("does not match the file")
    function, is_inside = _function_of(hunk, target, base)
    if not (starts := list(filter(is_inside, starts))):
        raise ValueError(f"belongs in {function or 'no function'}, but matches only elsewhere")
    if trust_numbers and hunk.start in starts:
        return hunk.start
    if len(starts) > 1:
        raise ValueError(f"matches in {len(starts)} places")
    if base and sum(map(_function_of(hunk, base, base)[1], base.find(old))) > 1:
        raise ValueError("matches only a look-alike block")
    done = results(hunk, target, base)
    if set(done) - set(starts):
        raise ValueError("matches, but its result is there too: it may be a look-alike")
    if done and len(new) > len(old):  # the added lines start as the context below them does
        raise ValueError("matches, but its result is there already")
    return starts[0]


def _function_of(
    hunk: Hunk, target: Source, base: Source | None
) -> tuple[str | None, Callable[[int], bool]]:
    """The function that a hunk belongs in, and a test of whether a start in `target` is in it."""
    if base:
        # Added lines belong to the function of the line above them.
        offset = hunk.context[0] - (not any(line.startswith(b"-") for line in hunk.lines))
        function = base.function_at(hunk.start + offset)
        return function, lambda start: target.function_at(start + offset) == function
    name = _name_in_heading(hunk, target)
    return name, lambda at: not name or target.follows(name, at)


def _name_in_heading(hunk: Hunk, target: Source) -> str | None:
    """The function or class on the @@ line, unless the hunk's own lines start the next one."""
    heading, name = hunk.heading, defined_name(target.path, hunk.heading)
    unindented = (line[1:] for line in hunk.lines[: hunk.context[0]] if line[1:2].isalpha())
    if not name or any(defined_name(target.path, line) for line in unindented):
        return None
    if len(heading) >= _LONG_HEADING:
        # The cut may have split the name, or taken the `;` that shows a mere declaration.
        whole = (line for line in target.lines if line.lstrip().startswith(heading))
        if any(defined_name(target.path, line) != name for line in whole):
            return None
    return name
