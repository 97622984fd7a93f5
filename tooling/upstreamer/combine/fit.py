"""Each series alone on the base, as a rebase would put it there. Nothing is stored."""

from dataclasses import dataclass
from functools import cache

from msgspec import structs

from upstreamer.base.errors import InputError
from upstreamer.combine import remembered
from upstreamer.combine.choose import copies_of
from upstreamer.evidence.rebase_report import RebaseReport
from upstreamer.git.checkout import Checkout
from upstreamer.rebase import finish
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.plan import Planner
from upstreamer.upstream import tracking, trees
from upstreamer.workspace.load import StoredSeries


@dataclass(frozen=True, eq=False)
class Fitted:
    """One series on the base. It has `commits` only if it has something to add there."""

    series: StoredSeries  # as it is stored
    at_pin: trees.SeriesCommits
    report: RebaseReport
    parent: "Fitted | None"  # the nearest series below it that the base does not have
    moved: StoredSeries | None = None  # as it would be stored after a rebase to the base
    commits: trees.SeriesCommits | None = None

    @property
    def name(self) -> str:
        return self.series.name

    @property
    def stack(self) -> list["Fitted"]:
        """The series that it needs, lowest first, and itself."""
        return [*(self.parent.stack if self.parent else ()), self]

    @property
    def is_unsettled(self) -> bool:
        """Whether the user must decide what becomes of it, as after a rebase."""
        is_retired = self.series.settings.state == "landed"
        return self.report.outcome == "conflict" or (
            self.report.outcome == "edited" and not is_retired
        )


class Fitter:
    def __init__(self, to: Destination, revision: str, chosen: dict[str, StoredSeries]) -> None:
        """`revision` is what the user calls the base."""
        self._to, self._revision, self._chosen = to, revision, chosen
        self._copies = copies_of(to.context, chosen)
        self._fit = cache(self._fit_alone)

    def best_copy(self, name: str) -> Fitted:
        """Of a series, its original and their backports, the one that suits the base."""
        fitted, errors = [], []
        for copy in self._copies[name]:
            try:
                fitted.append(self._fit(copy))
            except InputError as error:
                errors.append(error)
        if not fitted:
            raise errors[0]
        return min(fitted, key=self._unsuitability) if fitted[1:] else fitted[0]

    def _unsuitability(self, copy: Fitted) -> tuple[bool, bool, bool, int]:
        """If the base has one copy, no other may be applied. Otherwise the best one merges, is
        meant for the base's branch or release line, and has the pin that differs least from it."""
        to, series = self._to, copy.series
        line = tracking.line_of(to.context, series, self._revision, to.pin)
        return (
            copy.report.outcome != "landed",
            copy.is_unsettled,
            tracking.followed_by(to.context, series) != line,
            len(to.repository.changes(copy.at_pin.pin, to.commit)),
        )

    def _fit_alone(self, name: str) -> Fitted:
        to, series = self._to, self._chosen[name]
        parent = self.best_copy(series.parent) if series.parent else None
        if parent and not parent.commits and not parent.is_unsettled:
            parent = parent.parent
        onto: str | None = to.tree
        if parent:
            onto = to.repository.tree_of(parent.commits.tip) if parent.commits else None
        planner = Planner(to, series)
        # A base that is older than the pin may be older than the bug too.
        plan = planner.plan(onto, keep_idle=planner.timeline.start == to.commit)
        report, notes = plan.report, list(_unexported(planner))
        if series.settings.state == "landed" and report.probably_landed_in:
            # The user has already said that the altered change is this fix.
            report = structs.replace(
                report, outcome="landed", landed_in=report.probably_landed_in, conflicts=()
            )

        def fitted(
            moved: StoredSeries | None = None, commits: trees.SeriesCommits | None = None
        ) -> Fitted:
            noted = structs.replace(report, notes=(*report.notes, *notes))
            return Fitted(series, planner.built, noted, parent, moved, commits)

        if report.landed_in:
            return fitted()
        if parent and onto is None:
            report = structs.replace(report, blocked_by=parent.report.blocked_by or parent.name)
            return fitted()
        if report.outcome != "conflict":
            patches = finish.merged_patches(planner, plan)
        elif resolved := remembered.resolve(planner, plan):
            outcome = "partly-landed" if report.dropped else "clean"
            report, patches = structs.replace(report, outcome=outcome, conflicts=()), resolved
            notes.append("it conflicts with the base, and was resolved as in an earlier rebase")
        else:
            return fitted()
        moved, commits, _ = finish.rebased(planner, parent.name if parent else None, patches)
        notes += [
            f"{file} changes nothing on {to.label}, which is older than its pin"
            for file, patch in moved.patches.items()
            if not patch.diff.files
        ]
        if not to.repository.changes(commits.base, commits.tip):
            return fitted()
        to.planned[name] = moved
        return fitted(moved, commits)


def _unexported(planner: Planner) -> list[str]:
    checkout, built = (
        Checkout(planner.to.context.workspace.checkouts / planner.series.name),
        planner.built,
    )
    if checkout.exists and checkout.unexported(built.repository, built.pin, built.tip):
        return ["its checkout has work that is not exported, and so not in this build"]
    return []
