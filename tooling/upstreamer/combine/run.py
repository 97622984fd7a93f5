"""One combination, from the user's names to a commit. The caller validates and delivers it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from upstreamer.base.errors import UpstreamerError
from upstreamer.combine import merge
from upstreamer.combine.arrange import arrange
from upstreamer.combine.choose import choose_series, default_base
from upstreamer.combine.fit import Fitted
from upstreamer.rebase.destination import Destination, open_destination
from upstreamer.upstream import resolve
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries


@dataclass
class Part:
    """What became of one series."""

    series: StoredSeries
    fitted: Fitted | None = None  # None with an `error`, or where another copy is used `instead`
    error: UpstreamerError | None = None
    instead: str | None = None
    clashes: list[merge.Clash] = field(default_factory=list)
    blocked_by: str | None = None  # the series below it that has a conflict
    notes: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> str | None:
        """As in a rebase, or `left-out` where it adds nothing though upstream did not take it."""
        if self.fitted is None:
            return "left-out" if self.instead else None
        if self.clashes or self.blocked_by:
            return "conflict"
        outcome = self.fitted.report.outcome
        return "left-out" if outcome == "clean" and not self.fitted.commits else outcome

    @property
    def stops_the_build(self) -> bool:
        is_unsettled = self.fitted is not None and self.fitted.is_unsettled
        return bool(self.error or self.clashes or self.blocked_by or is_unsettled)

    @property
    def is_included(self) -> bool:
        return bool(self.fitted and self.fitted.commits) and not self.stops_the_build


@dataclass(frozen=True)
class Combination:
    to: Destination
    parts: list[Part]
    included: list[Fitted]
    commit: str | None  # None unless every series is in it, or rightly left out

    @property
    def to_validate(self) -> list[Fitted]:
        """The series that it is to fix, whether by their patches or because the base has them.

        Nobody maintains the validations of a retired series that the base has.
        """
        every = (part.fitted for part in self.parts if part.fitted)
        return [one for one in every if one.commits or one.series.settings.state == "active"]


@contextmanager
def combining(context: Context, names: Sequence[str], onto: str | None) -> Iterator[Combination]:
    with context.working():
        chosen = choose_series(context, names)
        first = next(iter(chosen.values()))
        if onto is None:
            pin = default_base(context, chosen)
        else:
            pin = resolve.destination(context, first.upstream_name, first.upstream, onto)
        with open_destination(context, first.upstream_name, pin) as to:
            arranged = arrange(to, onto or pin.revision, chosen)
            yield _merged(to, [_part(chosen[name], fitted) for name, fitted in arranged.items()])


def _part(series: StoredSeries, fitted: Fitted | UpstreamerError) -> Part:
    if isinstance(fitted, UpstreamerError):
        return Part(series, error=fitted)
    if fitted.name != series.name:
        return Part(series, instead=fitted.name)
    part = Part(series, fitted, blocked_by=fitted.report.blocked_by)
    if fitted.commits and (state := series.settings.state) == "landed":
        part.notes.append("it is retired as landed, but the base does not have it")
    elif fitted.commits and state != "active":
        part.notes.append(f"it is {state}, but was named, or has another series stacked on it")
    return part


def _merged(to: Destination, parts: list[Part]) -> Combination:
    by_name = {part.series.name: part for part in parts}
    # A series may be stacked on one that comes later among the parts, such as its parent's copy.
    stacks = (part.fitted.stack for part in parts if part.fitted and part.fitted.commits)
    included = list({one.name: one for stack in stacks for one in stack}.values())
    merged = merge.merge(to, included)
    for fitted in included:
        part = by_name[fitted.name]
        stopped = next((below for below in fitted.stack if below.name in merged.stops), None)
        if stopped is fitted:
            part.clashes = merge.clashes(to, included, merged, fitted)
        elif stopped:
            part.blocked_by = stopped.name
    for name, file in merged.repeated:
        by_name[name].notes.append(f"an earlier series makes the same change as {file}")
    is_whole = not any(part.stops_the_build for part in parts)
    return Combination(to, parts, included, merged.commit if is_whole else None)
