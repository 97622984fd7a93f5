"""Work out what a rebase would do to one series. Nothing in the workspace changes here."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from msgspec.structs import replace

from upstreamer.base.errors import ConflictError, InputError
from upstreamer.evidence.rebase_report import (
    Conflict,
    Dropped,
    RebaseOutcome,
    RebaseReport,
    edited_since,
    short,
)
from upstreamer.patches.file_kinds import affects_library
from upstreamer.rebase import explain_conflict, release_gaps
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.landing import marks
from upstreamer.rebase.landing.net_change import Names, NetChange
from upstreamer.rebase.landing.timelines import Timeline, timeline
from upstreamer.upstream import trees
from upstreamer.workspace.load import StoredSeries, load_prose, title_and_prose, with_held


@dataclass(frozen=True)
class Plan:
    report: RebaseReport
    onto: str | None = None  # the tree that the patches go on
    kept: tuple[int, ...] = ()  # the patches that have not landed, by position
    trees: tuple[str, ...] = ()  # the tree after each of those, up to a conflict

    @property
    def tip(self) -> str | None:
        return self.trees[-1] if self.trees else self.onto


@dataclass(frozen=True)
class Landing:
    """Upstream took some adjacent patches. `at` and `edited_at` are points of the timeline."""

    change: NetChange
    at: str
    edited_at: str | None


Landings = dict[int, Landing]  # by the position of each patch


class Planner:
    def __init__(
        self, to: Destination, series: StoredSeries, stored: StoredSeries | None = None
    ) -> None:
        """`stored` is the series that gets the result, where a backport makes that another."""
        self.to = to
        self.series, self.built = _buildable(to, series)
        self.stored = stored or self.series
        self.names = list(series.patches)
        self.source = release_gaps.with_waiting_parts(to, self.series, self.built)
        self._trees = [
            to.repository.tree_of(commit) for commit in (self.source.base, *self.source.commits)
        ]
        release = to.repository.tree_of(self.built.pin)
        self._unseen = release_gaps.unseen_paths(to, series, release, self._trees)
        self._change = cache(self._net_change)
        self._landing = cache(self._search_landing)
        self._whole = self._change(0, len(self.names))
        self._report = RebaseReport(outcome="clean", pin=series.settings.pin, onto=to.pin)

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self.to, self.series.settings.pin, self.built.pin, self._whole)

    @property
    def sees_all_source(self) -> bool:
        """Whether the destination ships the files that decide if the series has landed."""
        return bool(self._whole.files) and not any(map(self._unseen_source, range(len(self.names))))

    @property
    def has_the_change(self) -> bool:
        """Whether the destination has it line for line, wherever that came from."""
        fix = self._whole.deciding_part
        return fix.is_there(self.to.commit, self._names_there(fix))

    @property
    def applies(self) -> bool:
        """Whether the destination plainly lacks it: all of it would still change something."""
        fix = self._whole.deciding_part
        return fix.applies_again(self.to.commit, self._names_there(fix))

    @property
    def lines_left(self) -> int:
        """How many of its changed lines the destination has."""
        return self._left(self._whole.deciding_part)[0]

    @property
    def was_taken_back(self) -> bool:
        """Whether upstream took the series, or a patch of it, and undid that."""
        return (
            self._as_moved(self._landed(stacked=False, edited_too=False)).taken_back_in is not None
        )

    def taken(self) -> RebaseReport | None:
        """The report, if upstream has taken every patch by the destination. This merges nothing."""
        landed = self._landed(stacked=False, edited_too=True)
        return self._as_landed(landed) if landed and len(landed) == len(self.names) else None

    def plan(self, onto: str | None, *, reapply: bool = False, keep_idle: bool = False) -> Plan:
        """`onto` is the destination's tree with any parent's patches; None if those conflict.

        With `reapply`, a series that upstream took and then edited is merged like any other.
        With `keep_idle`, a patch that changes nothing there, though it did not land, becomes an
        empty step and is no error.
        """
        count = len(self.names)
        if onto == self.to.repository.tree_of(self.built.base) and self.built.pin == self.to.commit:
            own = tuple(map(self.to.repository.tree_of, self.built.commits))
            return Plan(self._report, onto, tuple(range(count)), own)
        stacked = onto != self.to.tree
        landed = self._landed(stacked=stacked, edited_too=not reapply)
        if count and len(landed) == count:
            return Plan(self._as_landed(landed))
        if any(landing.edited_at for landing in landed.values()):  # only an intact patch is dropped
            landed = self._landed(stacked=stacked, edited_too=False)
        if onto is None:
            return Plan(replace(self._report, outcome="conflict"))
        onto = release_gaps.with_lent_files(self.to, onto, self._trees[0], self._unseen)
        merged, conflict = self._merge(onto, landed, keep_idle=keep_idle)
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
        case = explain_conflict.ConflictedPatch(
            self.to, self.timeline, self.source.pin, self._trees[at], self.series.settings.pin
        )
        return case.conflicts(self.names[at], patch.diff, paths)

    def _net_change(self, first: int, end: int) -> NetChange:
        return NetChange(self.to, self._trees[first], self._trees[end], self._unseen)

    def _search_landing(self, first: int, end: int) -> Landing | None:
        """Where some adjacent patches landed, unless upstream has taken them back."""
        whole = self._change(first, end)
        change = whole.deciding_part
        # A patch that undoes an earlier one is "there" in any upstream state, the pin included.
        if not change.files or change.merge_changes_nothing(self.source.pin, {}):
            return None
        if any(map(self._unseen_source, range(first, end))):
            return None
        fate = self.timeline.fate(change)
        if fate.landed is None:
            return None
        # A retired series keeps its files, but dropping a patch deletes it. So upstream must have
        # had the tests and docs of that one too.
        if end - first < len(self.names) and whole is not change:
            states = self.timeline.points(whole.files).items()
            if not any(whole.is_there(*state) for state in states):
                return None
        return Landing(change, fate.landed, fate.edited)

    def _unseen_source(self, at: int) -> list[str]:
        """The source files of a patch that the destination does not ship, so cannot vouch for."""
        if not self._unseen:
            return []
        paths, seen = self.series.patches[self.names[at]].diff.paths, self._change(at, at + 1).files
        return [path for path in paths if path not in seen and affects_library(path)]

    def _landed(self, *, stacked: bool, edited_too: bool) -> Landings:
        """Upstream squashes, so try the longest runs of patches first.

        A patch is still needed if it builds on one that stays, in this series or below it.
        """
        count, below = len(self.names), []
        if stacked:
            pin = self.to.repository.tree_of(self.source.pin)
            below.append(NetChange(self.to, pin, self._trees[0], self._unseen))
        landed: Landings = {}
        may_end_at = cache(self._leaves_traces)
        for first in range(count):
            for end in range(count, first, -1) if first not in landed else ():
                is_candidate = end - first == count or may_end_at(end)
                landing = self._landing(first, end) if is_candidate else None
                if landing and (edited_too or not landing.edited_at):
                    kept = set(range(first)) - set(landed)
                    staying = [*below, *(self._change(at, at + 1) for at in kept)]
                    if not any(map(landing.change.builds_on, staying)):
                        landed.update(dict.fromkeys(range(first, end), landing))
                        break
        return landed

    def _leaves_traces(self, end: int) -> bool:
        last = self._change(end - 1, end)
        points = self.timeline.points(last.files)
        return bool(last.files) and any(last.has_added_lines(*point) for point in points.items())

    def _merge(
        self, onto: str, landed: Landings, *, keep_idle: bool
    ) -> tuple[tuple[str, ...], tuple[int, tuple[str, ...]] | None]:
        """The trees up to the first conflict, and that conflict. Adds to `landed`."""
        steps: list[str] = []
        for at in (at for at in range(len(self.names)) if at not in landed):
            merged = self.to.merger.merge(self._trees[at], onto, self._trees[at + 1])
            if merged.tree is None:
                return tuple(steps), (at, merged.conflicts)
            if merged.tree != onto:
                steps.append(onto := merged.tree)
            elif (alone := self._landing(at, at + 1)) and not alone.edited_at:
                landed[at] = alone
            elif keep_idle:
                steps.append(onto)
            else:
                raise InputError(
                    f"{self.names[at]} changes nothing on {self.to.label}, but not because "
                    "upstream took it after the pin",
                    "That state may be older than the bug, upstream may have moved the lines that "
                    "it removes, or a parent series has the same change. Choose another state, "
                    "drop the patch, or retire the series.",
                )
        return tuple(steps), None

    def _shrunk(self, kept: tuple[int, ...], steps: tuple[str, ...]) -> list[str]:
        """A merge silently drops the parts of a patch that change nothing, even the fix itself."""
        entry, notes = self.to.repository.entry, []
        for at, (old, new) in zip(kept, pairwise(steps), strict=False):
            files = self._change(at, at + 1).files
            if idle := [path for path in files if entry(old, path) == entry(new, path) is not None]:
                notes.append(
                    f"{self.names[at]} no longer changes {', '.join(idle)}: that part changes "
                    f"nothing on {self.to.label}"
                )
        return notes

    def _as_landed(self, landed: Landings) -> RebaseReport:
        """Upstream has taken every patch, together or one by one."""
        line, landings = self.timeline, list(dict.fromkeys(landed.values()))
        order = list(line.points(path for part in landings for path in part.change.files))
        last = max(landings, key=lambda part: order.index(part.at))
        report = replace(self._report, outcome="landed", landed_in=self._landed_in(last))
        if edits := [part.edited_at for part in landings if part.edited_at]:
            counts = [self._left(part.change) for part in landings]
            report = replace(
                report,
                outcome="edited",
                edited_in=line.describe(min(edits, key=order.index)).id,
                lines_left=sum(left for left, _ in counts),
                lines_total=sum(total for _, total in counts),
            )
        notes = list(line.notes)
        paths = set(self.series.changed_paths)
        if self._unseen and (unseen := sorted(paths - set(self._whole.files))):
            notes.append(
                f"{self.to.label} does not ship {', '.join(unseen)}, so those were not compared"
            )
        if lacking := self._untouched_upstream():
            notes.append(f"{self.to.label} lacks its changes to {', '.join(lacking)}")
        return replace(report, notes=tuple(notes))

    def _landed_in(self, part: Landing) -> str:
        return self.timeline.landed_in(part.change, part.at)

    def _left(self, change: NetChange) -> tuple[int, int]:
        return change.lines_in_place(self.to.commit, self._names_there(change))

    def _names_there(self, change: NetChange) -> Names:
        return self.timeline.points(change.files)[self.to.commit]

    def _untouched_upstream(self) -> list[str]:
        """The tests and docs of the series that the destination has just as the pin had them."""
        names = self._names_there(self._whole)
        return [
            path
            for path, (old, _) in self._whole.files.items()
            if path not in self._whole.deciding_part.files
            and self.to.repository.entry(self.to.tree, names.get(path, path)) == old
        ]

    def _as_moved(self, landed: Landings) -> RebaseReport:
        line = self.timeline
        # A patch may have landed before its neighbours did.
        dropped = tuple(
            Dropped(self.names[at], self._landed_in(self._landing(at, at + 1) or together))
            for at, together in sorted(landed.items())
        )
        outcome: RebaseOutcome = "partly-landed" if landed else "clean"
        report = replace(self._report, outcome=outcome, dropped=dropped)
        kept = [at for at in range(len(self.names)) if at not in landed]
        changes = [self._change(at, at + 1) for at in kept]
        if not landed and len(kept) > 1:
            changes.insert(0, self._whole)
        fates = (line.fate(change.deciding_part) for change in changes if change.files)
        notes = []
        unseen = sorted({path for at in kept for path in self._unseen_source(at)})
        if unseen and (
            landed or (self._whole.files and line.fate(self._whole.deciding_part).landed)
        ):
            notes.append(
                f"{self.to.label} cannot show whether the changes to {', '.join(unseen)} have "
                "landed too: check against git, or retire the series"
            )
        edited = list(filter(None, map(self._kept_though_edited, kept)))
        if back := next((fate.taken_back for fate in fates if fate.taken_back), None):
            taken, undone = (line.describe(commit).id for commit in back)
            report = replace(report, taken_back_in=undone)
            notes.append(
                f"upstream took it, or a patch of it, in {short(taken)}, and took that back in "
                f"{short(undone)}"
            )
        elif not edited and (
            namesake := line.last_commit_with_mark(
                self._marks(kept, whole=not landed), self._whole.files
            )
        ):
            commit, mark = namesake
            altered = f"{short(commit.id)} has {mark}, but not the same change"
            if self.series.settings.state == "landed" and self._is_undone(commit.id):
                report = replace(report, taken_back_in=self.to.pin.revision)
                notes.append(f"{altered}, and {self.to.label} no longer has that either")
            else:
                report = replace(report, probably_landed_in=commit.id)
                notes.append(f"probably landed, altered: {altered}")
        return replace(report, notes=tuple(dict.fromkeys([*line.notes, *notes, *edited])))

    def _is_undone(self, commit: str) -> bool:
        """Whether the destination has lost a commit of its history: it would apply there again."""
        repository = self.to.repository
        if (parent := repository.find_commit(f"{commit}^")) is None:
            return False
        old, new = map(repository.tree_of, (parent, commit))
        paths = list(filter(affects_library, repository.changes(old, new)))
        old, now, new = (repository.only(tree, paths) for tree in (old, self.to.tree, new))
        return self.to.merger.merge(old, now, new).tree not in (None, now)

    def _kept_though_edited(self, at: int) -> str | None:
        part = self._landing(at, at + 1)
        if part is None or part.edited_at is None:
            return None
        edited_in = self.timeline.describe(part.edited_at).id
        story = edited_since(self._landed_in(part), edited_in, *self._left(part.change))
        return f"{self.names[at]} stays in the series, though it {story}"

    def _marks(self, kept: list[int], whole: bool) -> list[marks.Mark]:
        series = self.series
        patches = [series.patches[self.names[at]] for at in kept]
        if not whole:  # the series' own title and number went with the part that landed
            return marks.of_series(patches, "", None)
        title, _ = title_and_prose(series, load_prose(self.to.context.workspace, series))
        return marks.of_series(patches, title, series.settings.pull_request)


def _buildable(to: Destination, series: StoredSeries) -> tuple[StoredSeries, trees.SeriesCommits]:
    try:
        return series, to.build(series)
    except ConflictError:
        was_held = series.held_file.exists()
        if series.held or not (was_held or series.below):
            raise
        # Its parent was edited under it, or it has just been stacked on that parent.
        alone = dataclasses.replace(series, below={})
        earlier = with_held(to.context.workspace, series) if was_held else alone
        with suppress(ConflictError):
            return earlier, to.build(earlier)
        raise
