"""Merges series that each fit the base alone into one line of commits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from upstreamer.combine.fit import Fitted
from upstreamer.combine.overlap import Overlap, overlaps
from upstreamer.git.apply import take_paths
from upstreamer.rebase.destination import Destination
from upstreamer.upstream import unshipped


@dataclass(frozen=True)
class Clash:
    """One patch's conflict in one file with other series."""

    patch: str
    path: str
    others: tuple[str, ...]
    lines: tuple[Overlap, ...]  # none where the file conflicts as a whole


@dataclass(frozen=True)
class _Stop:
    """A patch that does not merge: it goes from the tree `old` to `new`, and meets `ours`."""

    patch: str
    paths: tuple[str, ...]
    old: str
    new: str
    ours: str


@dataclass
class Merged:
    commit: str
    stops: dict[str, _Stop] = field(default_factory=dict)  # by series; these are not in `commit`
    repeated: list[tuple[str, str]] = field(default_factory=list)  # series, and a patch of it


def with_parents(series: Iterable[Fitted], order: Sequence[Fitted]) -> list[Fitted]:
    names = {below.name for fitted in series for below in fitted.stack}
    return [fitted for fitted in order if fitted.name in names]


def shipped_part(to: Destination, commit: str) -> str:
    """The commit's tree, without the diffs that wait for files which a release lacks."""
    return take_paths(to.repository, commit, to.commit, [unshipped.FOLDER])


def merge(to: Destination, included: Sequence[Fitted]) -> Merged:
    """Each series comes after its parent. The same patches always give the same commit."""
    merged, repository = Merged(to.commit), to.repository
    for fitted in included:
        if not fitted.commits or _is_stopped(fitted, merged):
            continue
        tip, old = merged.commit, shipped_part(to, fitted.commits.base)
        patches = fitted.moved.patches.items()
        for (file, patch), commit in zip(patches, fitted.commits.commits, strict=True):
            ours, new = repository.tree_of(tip), shipped_part(to, commit)
            step = to.merger.merge(old, ours, new)
            if step.tree is None:
                merged.stops[fitted.name] = _Stop(file, step.conflicts, old, new, ours)
                break
            if step.tree != ours:
                tip = repository.commit(step.tree, tip, patch)
            elif new != old:
                merged.repeated.append((fitted.name, file))
            old = new
        else:
            merged.commit = tip
    return merged


def _is_stopped(fitted: Fitted, merged: Merged) -> bool:
    return any(below.name in merged.stops for below in fitted.stack)


def clashes(
    to: Destination, included: Sequence[Fitted], merged: Merged, stopped: Fitted
) -> list[Clash]:
    """Why a series did not merge, found by merging it with each earlier one alone."""
    own = {below.name for below in stopped.stack}
    earlier = [
        other
        for other in included[: included.index(stopped)]
        if other.name not in own and not _is_stopped(other, merged)
    ]
    stops: dict[tuple[str, ...], _Stop] = {}
    for other in earlier:
        is_known = any((below.name,) in stops for below in other.stack)
        pair = with_parents([other, stopped], included)
        if not is_known and (stop := merge(to, pair).stops.get(stopped.name)):
            stops[other.name,] = stop
    if not stops:  # it takes several of them together
        stop = merged.stops[stopped.name]
        touching = [other for other in earlier if {*other.series.changed_paths} & {*stop.paths}]
        stops[tuple(other.name for other in touching or earlier)] = stop
    return [
        Clash(stop.patch, path, others, _lines(to, stop, path))
        for others, stop in stops.items()
        for path in stop.paths
    ]


def _lines(to: Destination, stop: _Stop, path: str) -> tuple[Overlap, ...]:
    entries = [to.repository.entry(tree, path) for tree in (to.tree, stop.old, stop.new, stop.ours)]
    return overlaps(*map(to.repository.content, entries))
