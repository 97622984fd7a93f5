"""Searches in which every question costs a run: where a failure ends, and which hunks end it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, pairwise

Subset = frozenset[int]


def where_it_passes(count: int, fails: Callable[[int], bool | None]) -> tuple[int, int | None]:
    """The last state known to fail and the first known to pass, where state 0 fails.

    `fails` gives None for a state that cannot run. Those usually come in stretches, so the search
    closes in from both ends, and only samples what lies between two of them.
    """
    low, high, unrunnable = 0, count, set[int]()
    samples = count.bit_length()
    chosen = count - 1
    while True:
        if (failed := fails(chosen)) is None:
            unrunnable.add(chosen)
        low, high = (chosen if failed else low), (chosen if failed is False else high)
        gaps = list(pairwise([low, *sorted(at for at in unrunnable if low < at < high), high]))
        start, end = max((gaps[0], gaps[-1]), key=_width)
        if end - start < 2:
            start, end = max(gaps, key=_width)
            samples -= 1
        if end - start < 2 or samples < 0:
            return low, high if high < count else None
        chosen = (start + end) // 2


def _width(gap: tuple[int, int]) -> int:
    return gap[1] - gap[0]


@dataclass(frozen=True)
class Smallest:
    kept: Subset
    proven: bool  # every smaller set was tried; if not, at least no one member can be left out


def smallest(
    requires: Mapping[int, Subset],
    groups: Sequence[Subset],
    works: Callable[[Subset], bool],
    budget: int,
) -> Smallest:
    """All of `requires` together work, and none of them do not. `groups` may go out as one.

    After single members have been left out, `budget` more runs go to the sets that are still
    smaller, which finds members that can only be left out together.
    """
    known: dict[Subset, bool] = {frozenset(): False}
    best = frozenset(requires)

    def closed(subset: Subset) -> Subset:
        """Without the members that require one which it lacks."""
        while broken := {part for part in subset if not requires[part] <= subset}:
            subset -= broken
        return subset

    def shrinks_to(subset: Subset) -> bool:
        nonlocal best
        if subset not in known:
            known[subset] = works(subset)
        if known[subset]:
            best = subset
        return known[subset]

    def leave_out(parts: Sequence[Subset]) -> bool:
        """Try without each part in turn. Returns whether any could go."""
        before = best
        for part in parts:
            if part & best:
                shrinks_to(closed(best - part))
        return best != before

    leave_out(groups)
    leave_out(list(_halves(sorted(best))))
    while True:
        while leave_out([frozenset([part]) for part in sorted(best, reverse=True)]):
            pass
        untried = (subset for subset in _smaller(best, requires) if closed(subset) not in known)
        for subset in untried:
            if budget <= 0:
                return Smallest(best, proven=False)
            budget -= 1
            if shrinks_to(closed(subset)):
                break
        else:
            return Smallest(best, proven=True)


def _halves(members: list[int]) -> Iterator[Subset]:
    """Ever finer parts, so that a few needed members among many cost few runs."""
    size = len(members) // 2
    while size > 1:
        yield from (frozenset(members[at : at + size]) for at in range(0, len(members), size))
        size //= 2


def _smaller(best: Subset, every: Mapping[int, Subset]) -> Iterator[Subset]:
    """Its own subsets first, from the largest, since those are the likeliest to work."""
    sizes = range(1, len(best))
    own = (combinations(sorted(best), size) for size in reversed(sizes))
    others = (combinations(sorted(every), size) for size in sizes)
    return map(frozenset, chain.from_iterable(chain(own, others)))
