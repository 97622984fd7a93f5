"""A figure's values before and after, as lines in a box of a fixed size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec import structs

from upstreamer.evidence.figures import Measured, measure, number
from upstreamer.evidence.run import SIDES, Pair, SideName
from upstreamer.evidence.verdicts import Judgement
from upstreamer.evidence.wording import name_ranks
from upstreamer.workspace.settings import Figure

WIDTH, HEIGHT = 1000, 400
_BUCKETS = 100  # a longer line keeps the lowest and the highest value of each, and so every spike
_MOST_RANKS = 4


@dataclass(frozen=True)
class Trace:
    side: SideName
    line: str  # SVG path data, as are the others
    dots: str  # values that have no neighbour to be joined to
    gaps: str  # an upright line where values are not finite


@dataclass(frozen=True)
class Plot:
    traces: tuple[Trace, ...]
    ticks: tuple[str, ...]  # top, middle and bottom
    count: int
    ranks: str
    width: int = WIDTH
    height: int = HEIGHT


def plot(judgement: Judgement, figure: Figure, measured: Measured) -> Plot | None:
    """Of the pair that decided, which is the worst one. None if there is nothing to draw."""
    pair = _deciding(judgement, figure, measured)
    printed = [pair.side(name).figures.get(figure.name, {}) for name in SIDES]
    alike: dict[tuple[tuple[str, ...], ...], list[int]] = {}
    for rank in sorted({*printed[0], *printed[1]}):
        if figure.rank in (None, rank):
            alike.setdefault(tuple(side.get(rank, ()) for side in printed), []).append(rank)

    def interest(sides: tuple[tuple[str, ...], ...]) -> tuple[bool, bool]:
        """The rank that the caption names comes first, among many that differ within bounds."""
        own = structs.replace(figure, rank=alike[sides][0])
        status = measure(own, [pair], judgement.validation.once).status
        return status != measured.status, sides[0] == sides[1]

    shown = sorted(alike, key=interest)[:_MOST_RANKS] if len(alike) > _MOST_RANKS else list(alike)
    lines = [
        (name, list(map(number, sides[index])))
        for index, name in enumerate(SIDES)
        for sides in shown
    ]
    finite = [value for _, values in lines for value in values if math.isfinite(value)]
    if not finite:
        return None
    low, high, count = min(finite), max(finite), max(len(values) for _, values in lines)
    return Plot(
        tuple(_trace(name, values, count, low, high) for name, values in lines if values),
        _ticks(low, high),
        kept.count if (kept := pair.comparisons.get(figure.name)) else count,
        name_ranks([rank for sides in shown for rank in alike[sides]]),
    )


def _deciding(judgement: Judgement, figure: Figure, measured: Measured) -> Pair:
    pairs = [pair for run in judgement.runs for pair in run.pairs]
    return next(
        pair
        for pair in reversed(pairs)
        if {pair.before.status, pair.after.status} <= {"passed", "failed"}
        and measure(figure, [pair], judgement.validation.once) == measured
    )


def _ticks(low: float, high: float) -> tuple[str, ...]:
    """With as many digits as it takes to tell them apart."""
    if low == high:
        return "", f"{low:.6g}", ""
    values = (high, low / 2 + high / 2, low)
    every = (tuple(f"{value:.{digits}g}" for value in values) for digits in range(4, 18))
    return next((labels for labels in every if len(set(labels)) == 3), (repr(high), "", repr(low)))


def _trace(side: SideName, values: Sequence[float], count: int, low: float, high: float) -> Trace:
    span = high / 2 - low / 2  # halved, since the whole can overflow

    def across(index: int) -> int:
        return round(WIDTH * (index / (count - 1) if count > 1 else 0.5))

    def point(index: int) -> str:
        height = (values[index] / 2 - low / 2) / span if span else 0.5
        return f"{across(index)} {round(HEIGHT * (1 - height))}"

    line, dots, gaps = "", "", ""
    for is_finite, group in groupby(_thinned(values), lambda index: math.isfinite(values[index])):
        run = list(group)
        if not is_finite:
            gaps += "".join(f"M{across(index)} 0v{HEIGHT}" for index in run)
        elif run[1:]:
            line += "M" + " ".join(map(point, run))
        else:
            dots += f"M{point(run[0])}h0"
    return Trace(side, line, dots, gaps)


def _thinned(values: Sequence[float]) -> list[int]:
    kept = {0, len(values) - 1}
    size = math.ceil(len(values) / _BUCKETS)
    for start in range(0, len(values), size):
        bucket = range(start, min(start + size, len(values)))
        kept.update([index for index in bucket if not math.isfinite(values[index])][:1])
        if finite := [index for index in bucket if math.isfinite(values[index])]:
            kept.update(pick(finite, key=values.__getitem__) for pick in (min, max))
    return sorted(kept)
