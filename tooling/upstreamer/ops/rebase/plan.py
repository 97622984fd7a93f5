"""Work out what a rebase would do to one series. Nothing in the workspace changes here."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from msgspec.structs import replace

from upstreamer.adapters.store.series import StoredSeries, load_prose, title_and_prose, with_held
from upstreamer.model import landing
from upstreamer.model.errors import ConflictError, InputError
from upstreamer.model.rebase import Conflict, Dropped, Report, short
from upstreamer.model.shipping import is_source
from upstreamer.ops import trees
from upstreamer.ops.rebase import crossing, explain
from upstreamer.ops.rebase.change import Change
from upstreamer.ops.rebase.destination import Destination
from upstreamer.ops.rebase.timelines import Timeline, timeline


@dataclass(frozen=True)
class Plan:
    report: Report
    onto: str | None = None  # the tree that the patches go on
    kept: tuple[int, ...] = ()  # the patches that have not landed, by position
    trees: tuple[str, ...] = ()  # the tree after each of those, up to a conflict

    @property
    def tip(self) -> str | None:
        return self.trees[-1] if self.trees else self.onto


class Planner:
    def __init__(self, to: Destination, series: StoredSeries) -> None:
        self.to = to
        self.series, self.built = _buildable(to, series)
        self.names = list(series.patches)
        self.source = crossing.with_waiting_parts(to, self.series, self.built)
        self._trees = [
            to.objects.tree_of(each) for each in (self.source.base, *self.source.commits)
        ]
        release = to.objects.tree_of(self.built.pin)
        self._unseen = crossing.unseen_paths(to, series, release, self._trees)
        self._change = cache(self._net_change)
        self._whole = self._change(0, len(self.names))
        self._report = Report(outcome="clean", pin=series.settings.pin, onto=to.pin)

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self.to, self.series.settings.pin, self.built.pin, self._whole)

    def plan(self, onto: str | None) -> Plan:
        """`onto` is the destination's tree with any parent's patches; None if those conflict."""
        count = len(self.names)
        if onto == self.to.objects.tree_of(self.built.base) and self.built.pin == self.to.commit:
            own = tuple(map(self.to.objects.tree_of, self.built.commits))
            return Plan(self._report, onto, tuple(range(count)), own)
        landed = self._landed(stacked=onto != self.to.tree)
        if count and len(landed) == count:
            return Plan(self._as_landed(landed))
        if onto is None:
            return Plan(replace(self._report, outcome="conflict"))
        lent = {path: self.to.objects.entry(self._trees[0], path) for path in self._unseen}
        onto = self.to.objects.edited(onto, {path: lent[path] for path in lent if lent[path]})
        merged, conflict = self._merge(onto, landed)
        if count and len(landed) == count:
            return Plan(self._as_landed(landed))
        report = self._as_moved(landed)
        if conflict:
            report = replace(report, outcome="conflict", conflicts=self.explain(*conflict))
        kept = tuple(at for at in range(count) if at not in landed)
        shrunk = self._shrunk(kept, (onto, *merged))
        return Plan(replace(report, notes=(*report.notes, *shrunk)), onto, kept, merged)

    def explain(self, at: int, paths: tuple[str, ...]) -> tuple[Conflict, ...]:
        patch = self.series.patches[self.names[at]]
        case = explain.Case(self.to, self.timeline, self.source.pin, self._trees[at])
        return case.conflicts(self.names[at], patch.diff, paths)

    def _net_change(self, first: int, end: int) -> Change:
        return Change(self.to, self._trees[first], self._trees[end], self._unseen)

    def _landing(self, first: int, end: int) -> str | None:
        """Where some adjacent patches landed, as a point of the timeline."""
        change = self._change(first, end)
        # A patch that undoes an earlier one is "there" in any upstream state, the pin included.
        if not change.files or change.holds(self.source.pin, {}):
            return None
        if any(map(self._unseen_source, range(first, end))):
            return None
        return self.timeline.fate(change).landed

    def _unseen_source(self, at: int) -> list[str]:
        """The source files of a patch that the destination does not ship, so cannot vouch for."""
        if not self._unseen:
            return []
        paths, seen = self.series.patches[self.names[at]].diff.paths, self._change(at, at + 1).files
        return [path for path in paths if path not in seen and is_source(path)]

    def _landed(self, *, stacked: bool) -> dict[int, tuple[Change, str]]:
        """Upstream squashes, so try the longest runs of patches first.

        A patch is still needed if it builds on one that stays, in this series or below it.
        """
        count, below = len(self.names), []
        if stacked:
            pin = self.to.objects.tree_of(self.source.pin)
            below.append(Change(self.to, pin, self._trees[0], self._unseen))
        landed: dict[int, tuple[Change, str]] = {}
        may_end_at = cache(self._leaves_traces)
        for first in range(count):
            for end in range(count, first, -1) if first not in landed else ():
                if (end - first == count or may_end_at(end)) and (
                    point := self._landing(first, end)
                ):
                    change, kept = self._change(first, end), set(range(first)) - set(landed)
                    staying = [*below, *(self._change(at, at + 1) for at in kept)]
                    if not any(map(change.builds_on, staying)):
                        landed.update(dict.fromkeys(range(first, end), (change, point)))
                        break
        return landed

    def _leaves_traces(self, end: int) -> bool:
        last = self._change(end - 1, end)
        points = self.timeline.points(last.files)
        return bool(last.files) and any(last.may_hold(*point) for point in points.items())

    def _merge(
        self, onto: str, landed: dict[int, tuple[Change, str]]
    ) -> tuple[tuple[str, ...], tuple[int, tuple[str, ...]] | None]:
        """The trees up to the first conflict, and that conflict. Adds to `landed`."""
        found: list[str] = []
        for at in (at for at in range(len(self.names)) if at not in landed):
            merged = self.to.merger.merge(self._trees[at], onto, self._trees[at + 1])
            if merged.tree is None:
                return tuple(found), (at, merged.conflicts)
            if merged.tree != onto:
                found.append(onto := merged.tree)
            elif point := self._landing(at, at + 1):
                landed[at] = self._change(at, at + 1), point
            else:
                raise InputError(
                    f"{self.names[at]} changes nothing on {self.to.label}, but not because "
                    "upstream took it after the pin",
                    "That state may be older than the bug, upstream may have moved the lines that "
                    "it removes, or a parent series has the same change. Choose another state, "
                    "drop the patch, or retire the series.",
                )
        return tuple(found), None

    def _shrunk(self, kept: tuple[int, ...], steps: tuple[str, ...]) -> list[str]:
        """A merge silently drops the parts of a patch that change nothing, even the fix itself."""
        entry, notes = self.to.objects.entry, []
        for at, (old, new) in zip(kept, pairwise(steps), strict=False):
            files = self._change(at, at + 1).files
            if idle := [path for path in files if entry(old, path) == entry(new, path) is not None]:
                notes.append(
                    f"{self.names[at]} no longer changes {', '.join(idle)}: that part changes "
                    f"nothing on {self.to.label}"
                )
        return notes

    def _as_landed(self, landed: dict[int, tuple[Change, str]]) -> Report:
        order = list(self.timeline.points(p for change, _ in landed.values() for p in change.files))
        last = max(landed.values(), key=lambda each: order.index(each[1]))
        landed_in = self.timeline.landed_in(*last)
        notes = list(self.timeline.notes)
        paths = {path for patch in self.series.patches.values() for path in patch.diff.paths}
        if self._unseen and (unseen := sorted(paths - set(self._whole.files))):
            notes.append(
                f"{self.to.label} does not ship {', '.join(unseen)}, so those were not compared"
            )
        return replace(self._report, outcome="landed", landed_in=landed_in, notes=tuple(notes))

    def _as_moved(self, landed: dict[int, tuple[Change, str]]) -> Report:
        line = self.timeline
        dropped = []
        for at, together in sorted(landed.items()):
            point = self._landing(at, at + 1)  # it may have landed before its neighbours
            where = (self._change(at, at + 1), point) if point else together
            dropped.append(Dropped(self.names[at], line.landed_in(*where)))
        report = replace(
            self._report, outcome="partly-landed" if landed else "clean", dropped=tuple(dropped)
        )
        kept = [at for at in range(len(self.names)) if at not in landed]
        changes = [self._whole] * (not landed) + [self._change(at, at + 1) for at in kept]
        fates = (line.fate(change) for change in changes if change.files)
        notes = []
        unseen = sorted({path for at in kept for path in self._unseen_source(at)})
        if unseen and (landed or (self._whole.files and line.fate(self._whole).landed)):
            notes.append(
                f"{self.to.label} cannot show whether the changes to {', '.join(unseen)} have "
                "landed too: check against git, or retire the series"
            )
        if back := next((fate.taken_back for fate in fates if fate.taken_back), None):
            taken, undone = (line.describe(commit).id for commit in back)
            report = replace(report, taken_back_in=undone)
            notes.append(
                f"upstream took it, or a patch of it, in {short(taken)}, and took that back in "
                f"{short(undone)}"
            )
        elif namesake := line.namesake(self._marks(kept, whole=not landed), self._whole.files):
            commit, mark = namesake
            report = replace(report, probably_landed_in=commit.id)
            notes.append(
                f"probably landed, altered: {short(commit.id)} has {mark}, but not the same change"
            )
        return replace(report, notes=tuple(dict.fromkeys([*line.notes, *notes])))

    def _marks(self, kept: list[int], whole: bool) -> list[str]:
        series = self.series
        patches = [series.patches[self.names[at]] for at in kept]
        if not whole:  # the series' own title and number went with the part that landed
            return landing.series_marks(patches, "", None)
        title, _ = title_and_prose(series, load_prose(self.to.context.workspace, series))
        return landing.series_marks(patches, title, series.settings.pull_request)


def _buildable(to: Destination, series: StoredSeries) -> tuple[StoredSeries, trees.Built]:
    try:
        return series, to.build(series)
    except ConflictError:
        if series.held or not series.held_file.exists():
            raise
    # Its parent was edited under it.
    series = with_held(to.context.workspace, series)
    return series, to.build(series)
