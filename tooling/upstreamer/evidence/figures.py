"""Numbers from the logs, compared between the two sides of each pair."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from upstreamer.evidence.run import FigureStatus, Pair, Side
from upstreamer.evidence.wording import counted
from upstreamer.workspace.settings import Figure

_WORST_FIRST: tuple[FigureStatus, ...] = ("broken", "unknown", "met", "shown")
_SUMMARIES = {"mean": statistics.fmean, "median": statistics.median, "min": min, "max": max}
_DEMANDS = {"equal": "equal", "at-most": "no higher", "at-least": "no lower", "any": "none"}
_REORDERED = "only the order differs; if several ranks print it, give a pattern that finds one's"


@dataclass(frozen=True)
class Measured:
    name: str
    demand: str
    status: FigureStatus
    detail: str
    before: str | None = None  # the values where the demand is broken, or else the last ones
    after: str | None = None


def number(text: str) -> float:
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return math.nan


def measure(figure: Figure, pairs: Sequence[Pair], one_log: bool = False) -> Measured:
    """The worst of the pairs, so that another run erases nothing.

    With `one_log`, the values may be those of several ranks, in the order in which they printed.
    """
    comparisons = [_compare(figure, pair, one_log) for pair in reversed(pairs)]
    return min(comparisons, key=lambda comparison: _WORST_FIRST.index(comparison.status))


def _demand(figure: Figure) -> str:
    limits = {f"{figure.atol:g}": figure.atol, f"{figure.rtol * 100:g}%": figure.rtol}
    within = " + ".join(text for text, limit in limits.items() if limit)
    taken = "" if figure.take == "each" else f"{figure.take}: "
    return taken + _DEMANDS[figure.expect] + (f", within {within}" if within else "")


def _values(figure: Figure, side: Side) -> dict[int, tuple[str, ...]]:
    printed = side.figures.get(figure.name, {})
    chosen = {rank: values for rank, values in printed.items() if figure.rank in (None, rank)}
    if figure.take == "each":
        return chosen
    return {rank: (_summary(figure.take, values),) for rank, values in chosen.items()}


def _summary(take: str, printed: tuple[str, ...]) -> str:
    if take == "last":
        return printed[-1]
    values = list(map(number, printed))
    if not all(map(math.isfinite, values)):
        return "nan"
    return f"{_SUMMARIES[take](values):.12g}"  # type: ignore[operator]


def _rise(before: str, after: str) -> float:
    if "." not in before:  # asked first, since an exception for each value is slow
        with suppress(ValueError):  # a float would round away the end of a 64-bit checksum
            return int(after.replace(",", "")) - int(before.replace(",", ""))
    return number(after) - number(before)


def _holds(figure: Figure, before: str, after: str) -> bool:
    """Never for nan or infinity: two runs that both diverged show nothing."""
    allowed = figure.atol + figure.rtol * abs(number(before))
    allowed += allowed * 1e-9  # so that 1.1 is within 0.1 of 1
    rise = _rise(before, after)
    excess = {"at-most": rise, "at-least": -rise}.get(figure.expect, abs(rise))
    return math.isfinite(rise) and excess <= allowed


def _reordered(figure: Figure, before: Sequence[str], after: Sequence[str]) -> bool:
    in_order = zip(sorted(before, key=number), sorted(after, key=number), strict=False)
    return len(before) == len(after) and all(_holds(figure, *texts) for texts in in_order)


def _compare(figure: Figure, pair: Pair, one_log: bool) -> Measured:
    if kept := pair.comparisons.get(figure.name):
        shown = kept.detail, kept.before, kept.after
        return Measured(figure.name, _demand(figure), kept.status, *shown)
    old, new = _values(figure, pair.before), _values(figure, pair.after)
    last = [values[min(values)][-1] if values else None for values in (old, new)]

    def result(status: FigureStatus, detail: str, *values: str | None) -> Measured:
        return Measured(figure.name, _demand(figure), status, detail, *(values or last))

    if figure.expect == "any":
        return result("shown", "not compared")
    if not (old and new):
        sides = "either side" if old == new else f"the {'after' if old else 'before'} side"
        return result("unknown", f"not found in the output of {sides}")
    # A side that failed stopped early, so only the values that it got to can be compared.
    whole = pair.before.status == pair.after.status == "passed"
    if not whole and figure.take != "each":
        return result("unknown", f"a side that failed has no {figure.take} to compare")
    count, largest = 0, 0.0
    for rank in sorted({*old, *new}):
        before, after = old.get(rank, ()), new.get(rank, ())
        if before == after and all(map(math.isfinite, map(number, before))):
            count += len(before)  # the usual case, which every status and report repeats
            continue
        for index, texts in enumerate(zip(before, after, strict=False), 1):
            if not _holds(figure, *texts):
                if one_log and _reordered(figure, before, after):
                    return result("unknown", _REORDERED)
                where = f"value {index} on rank {rank}" if before[1:] else f"rank {rank}"
                where = f"value {index}" if one_log else where
                status: FigureStatus = "broken" if math.isfinite(number(texts[0])) else "unknown"
                return result(status, f"{texts[0]} before and {texts[1]} after, at {where}", *texts)
            count, largest = count + 1, max(largest, abs(_rise(*texts)))
        if whole and len(before) != len(after):
            values = counted(len(before), "value")
            return result("broken", f"rank {rank} printed {values} before and {len(after)} after")
    if not count:
        return result("unknown", "no rank printed it on both sides")
    apart = f"at most {largest:.3g} apart" if largest else "identical as printed"
    return result("met", f"{counted(count, 'value')}, {apart}")
