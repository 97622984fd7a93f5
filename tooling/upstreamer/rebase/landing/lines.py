"""Follow lines from one version of a file to another.

A merge cannot tell an edit of some lines from an edit beside them, since both conflict. These
comparisons can. They only describe what upstream did, and never decide what a patch becomes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from upstreamer.patches.diff import split_lines
from upstreamer.patches.outline import Outline, outline_of

_WORD = re.compile(rb"\w")
_IMPORT = re.compile(rb"\s*(import|from \S+ import|#include) ")
_DECORATOR = re.compile(rb"\s*@\w")
_NEARBY = 3  # lines on each side of an edit that show where it belongs
_UNIQUE_BLOCK = 3  # this many added lines identify themselves, whatever stands around them
_ALIKE = 0.6  # how similar a rewritten line is to the original, at least


@dataclass(frozen=True)
class Difference:
    """The lines at `old` in one version became those at `new` in the next. Either may be empty."""

    old: range
    new: range


def has_word(line: bytes) -> bool:
    """A line without one, such as a closing bracket, is found everywhere."""
    return bool(_WORD.search(line))


def is_distinctive(line: bytes) -> bool:
    """Whether it says something of its place. Imports come and go for many reasons."""
    return has_word(line) and not _IMPORT.match(line)


def differences(old: Sequence[bytes], new: Sequence[bytes]) -> list[Difference]:
    # Leaving out the common start and end makes this fast for a small edit to a long file.
    shorter = min(len(old), len(new))
    start = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    rest = shorter - start
    end = next((at for at in range(rest) if old[-1 - at] != new[-1 - at]), rest)
    matcher = SequenceMatcher(None, old[start : len(old) - end], new[start : len(new) - end])
    return [
        Difference(range(start + old_from, start + old_to), range(start + new_from, start + new_to))
        for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes()
        if tag != "equal"
    ]


def follow_span(
    span: range, changes: Iterable[Difference], new: Sequence[bytes]
) -> tuple[range, bool]:
    """Where some adjacent lines are in `new`, and whether one of the changes touched them.

    Lines that vanish in a larger rewrite are followed no further.
    """
    start, stop, touched = span.start, span.stop, False
    for change in changes if span else ():
        growth = len(change.new) - len(change.old)
        overlaps = change.old.start < span.stop and span.start < change.old.stop
        touched = touched or overlaps or _may_lie_inside(change, span, new)
        if change.old.stop <= span.start:
            start, stop = start + growth, stop + growth
        elif overlaps and growth:
            sticks_out = change.old.start < span.start or span.stop < change.old.stop
            if sticks_out and change.old.start <= span.start:
                start = change.new.stop
            stop = change.new.start if span.stop < change.old.stop else stop + growth
    return range(start, stop), touched


def _may_lie_inside(change: Difference, span: range, new: Sequence[bytes]) -> bool:
    """An insertion that begins or ends like the lines around it can be placed in several ways."""
    if change.old:
        return False
    start, stop, up, down = change.new.start, change.new.stop, 0, 0
    while up < start and new[start - up - 1] == new[stop - up - 1]:
        up += 1
    while stop + down < len(new) and new[start + down] == new[stop + down]:
        down += 1
    return change.old.start - up < span.stop and span.start < change.old.start + down


def lines_left(path: str, old: bytes, new: bytes, now: bytes) -> tuple[int, int]:
    """How many lines of the change from `old` to `new` are in place in `now`, and how many it has.

    An edit counts as the lines that it adds, or if it adds none, as those that it removes.
    Each function is compared on its own: it may have moved, and a look-alike cannot stand in.
    """
    outlines = [outline_of(path, content) for content in (old, new, now)]
    old_names, new_names, names_now = (set(outline.starts) for outline in outlines)
    lasting_definitions = new_names & names_now
    if old_names - new_names:  # a definition that looks new may be one that the change renames
        lasting_definitions &= old_names
    was, became, is_now = (
        _by_definition(content, outline, lasting_definitions)
        for content, outline in zip((old, new, now), outlines, strict=True)
    )
    comparisons = [
        _Comparison(was[name], became[name], is_now[name], in_definition=name is not None)
        for name in was.keys() | became.keys()
        if was[name] != became[name]
    ]
    if not comparisons:  # the change only edits blank lines, or reorders whole definitions
        whole = (split_lines(content) for content in (old, new, now))
        comparisons = [_Comparison(*whole, in_definition=False)]
    return sum(part.left() for part in comparisons), sum(part.total() for part in comparisons)


def _by_definition(
    content: bytes, outline: Outline, names: Collection[str]
) -> defaultdict[str | None, list[bytes]]:
    """The lines of each named definition, and all others under None. Blank ones are left out."""
    parts: defaultdict[str | None, list[bytes]] = defaultdict(list)
    waiting: list[bytes] = []  # decorators, which belong to the definition below them
    for index, line in enumerate(split_lines(content)):
        if line.strip():
            waiting.append(line)
        if waiting and (outline.defines(index) or not _DECORATOR.match(waiting[0])):
            name = outline.enclosing(index)
            parts[name if name in names else None] += waiting
            waiting = []
    parts[None] += waiting
    return parts


class _Comparison:
    """One part of a file: before a change, after it, and as upstream has it now."""

    def __init__(
        self, old: list[bytes], new: list[bytes], now: list[bytes], *, in_definition: bool
    ) -> None:
        self._old, self._new, self._now = old, new, now
        self._in_definition = in_definition
        self._edits = differences(old, new)
        self._added = {index for edit in self._edits for index in edit.new}
        later = differences(new, now)
        self._lost = {index for change in later for index in change.old}
        self._gained = {index for change in later for index in change.new}
        self._position_now = dict(
            zip(
                (index for index in range(len(new)) if index not in self._lost),
                (index for index in range(len(now)) if index not in self._gained),
                strict=True,
            )
        )

    def total(self) -> int:
        return sum(len(edit.new or edit.old) for edit in self._edits)

    def left(self) -> int:
        return sum(max(self._left_of(edit), 0) for edit in self._edits)

    def _left_of(self, edit: Difference) -> int:
        lost, gained = self._changed_around(edit.new, _NEARBY)
        if not self._is_located(edit) or self._has_changed_places(edit, lost, gained):
            return 0
        lost_neighbours = _texts(self._new, lost)
        returned = (_texts(self._now, gained) - lost_neighbours) & _texts(self._old, edit.old)
        if not edit.new:
            return len(edit.old) - max(returned.total(), self._returned_rewritten(edit))
        kept = [index for index in edit.new if index not in self._lost]
        # Where a neighbour with the same text is gone, nothing says which of the two is left.
        doubtful = _texts(self._new, kept) & (lost_neighbours - _texts(self._now, gained))
        return len(kept) - doubtful.total() - returned.total()

    def _changed_around(self, span: range, reach: int) -> tuple[list[int], list[int]]:
        """The neighbours of a span that upstream removed, and the lines that it added there."""
        before, after = max(span.start - reach, 0) - 1, min(span.stop + reach, len(self._new))
        while before in self._lost:
            before -= 1
        while after in self._lost:
            after += 1
        start = self._position_now.get(before, -1) + 1
        stop = self._position_now.get(after, len(self._now))
        return (
            [at for at in range(before + 1, after) if at in self._lost and at not in self._added],
            [at for at in range(start, stop) if at in self._gained],
        )

    def _is_located(self, edit: Difference) -> bool:
        """Whether its place can still be told, so that a match is no accident."""
        if self._in_definition or _texts(self._new, edit.new).total() >= _UNIQUE_BLOCK:
            return True
        nearby = range(max(edit.new.start - _NEARBY, 0), edit.new.stop + _NEARBY)
        neighbours = [
            index
            for index in nearby
            if index < len(self._new) and index not in edit.new and has_word(self._new[index])
        ]
        # With two neighbours or fewer, losing them all is only an edit beside the change.
        return len(neighbours) <= 2 or not self._lost.issuperset(neighbours)

    def _has_changed_places(self, edit: Difference, lost: list[int], gained: list[int]) -> bool:
        """Whether a line that came before the added ones now comes after, or the reverse."""
        kept = [self._position_now[index] for index in edit.new if index not in self._lost]
        if not kept:
            return False
        was_above = _texts(self._new, (index for index in lost if index < edit.new.start))
        was_below = _texts(self._new, (index for index in lost if index >= edit.new.stop))
        is_above = _texts(self._now, (index for index in gained if index < kept[0]))
        is_below = _texts(self._now, (index for index in gained if index > kept[0]))
        return bool(
            (was_above - is_above) & (is_below - was_below)
            or (was_below - is_below) & (is_above - was_above)
        )

    def _returned_rewritten(self, removal: Difference) -> int:
        """How many new lines at its very place resemble a removed line more than a neighbour."""
        lost, gained = self._changed_around(removal.new, 0)
        removed, neighbours = _texts(self._old, removal.old), _texts(self._new, lost)
        return sum(
            _likeness(line, removed) > max(_likeness(line, neighbours), _ALIKE)
            for line in filter(is_distinctive, _texts(self._now, gained))
        )


def _texts(lines: Sequence[bytes], indexes: Iterable[int]) -> Counter[bytes]:
    """Without indentation, and without the lines that say nothing."""
    return Counter(lines[index].strip() for index in indexes if has_word(lines[index]))


def _likeness(line: bytes, others: Iterable[bytes]) -> float:
    """From 0 to 1, for the most similar of the others. A comment at the end makes no difference."""
    code = line.partition(b"  #")[0]
    return max((SequenceMatcher(None, code, other).ratio() for other in others), default=0.0)
