"""One series on the base, as a rebase would put it there. Nothing is stored."""

from dataclasses import dataclass, replace

from msgspec import structs

from upstreamer.combine import remembered
from upstreamer.evidence.rebase_report import RebaseReport
from upstreamer.git.checkout import Checkout
from upstreamer.rebase import finish
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.plan import Planner
from upstreamer.upstream import trees, unshipped
from upstreamer.workspace import backports
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.pin import Pin


@dataclass(frozen=True, eq=False)
class Fitted:
    """One series on the base. It has `commits` only if it has something to add there."""

    series: StoredSeries  # as it is stored
    at_pin: trees.SeriesCommits
    report: RebaseReport
    parent: "Fitted | None"  # the nearest series below it that the base does not have
    moved: StoredSeries  # with the base as its pin; with `commits`, also with their patches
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
        outcome, is_retired = self.report.outcome, self.series.settings.state == "landed"
        return outcome == "conflict" or (outcome == "edited" and not is_retired)


def fit(to: Destination, series: StoredSeries, parent: Fitted | None) -> Fitted:
    onto: str | None = to.tree
    if parent:
        onto = to.repository.tree_of(parent.commits.tip) if parent.commits else None
    planner = Planner(to, series)
    # A base that is older than the pin may be older than the bug too.
    plan = planner.plan(onto, keep_idle=planner.timeline.start == to.commit)
    report = plan.report
    repinned = replace(series, settings=structs.replace(series.settings, pin=to.pin))

    def adding_nothing(report: RebaseReport) -> Fitted:
        return Fitted(series, planner.built, report, parent, repinned)

    if report.landed_in:
        return adding_nothing(report)
    if series.settings.state == "landed" and (landed := _hidden_landing(to, series, report)):
        return adding_nothing(landed)
    if parent and onto is None:
        blocker = parent.report.blocked_by or parent.name
        return adding_nothing(structs.replace(report, blocked_by=blocker))
    notes = list(report.notes)
    if report.outcome != "conflict":
        patches = finish.merged_patches(planner, plan)
    elif resolved := remembered.resolve(planner, plan):
        outcome = "partly-landed" if report.dropped else "clean"
        report, patches = structs.replace(report, outcome=outcome, conflicts=()), resolved
        notes.append("it conflicts with the base, and was resolved as in an earlier rebase")
    else:
        return adding_nothing(report)

    moved, commits, _ = finish.rebased(planner, parent.name if parent else None, patches)
    report = structs.replace(report, notes=(*notes, *_what_is_missing(planner, moved, commits)))
    if not to.repository.changes(commits.base, commits.tip):
        return adding_nothing(report)
    to.planned[series.name] = moved
    return Fitted(series, planner.built, report, parent, moved, commits)


def _hidden_landing(
    to: Destination, series: StoredSeries, report: RebaseReport
) -> RebaseReport | None:
    """For a series that is retired as landed: whether the base has it in another form."""
    if altered := report.probably_landed_in:
        return structs.replace(report, outcome="landed", landed_in=altered, conflicts=())
    # If upstream rewrote the lines before it made a release, only git shows that it took them.
    if report.outcome == "conflict" and to.pin.file and to.upstream.git:
        origin = to.origin_of(to.pin)
        return Planner(to.at(Pin(commit=origin)), series).taken() if origin else None
    return None


def _what_is_missing(
    planner: Planner, moved: StoredSeries, commits: trees.SeriesCommits
) -> list[str]:
    """Notes on all that the user could expect in the build, and that is not there."""
    to, series, built = planner.to, planner.series, planner.built
    notes = [
        f"{file} changes nothing on {to.label}, which is older than its pin"
        for file, patch in moved.patches.items()
        if not patch.diff.files
    ]
    if waiting := unshipped.carried(to.repository, commits.base, commits.tip).paths:
        notes.append(f"{to.label} does not ship {', '.join(waiting)}: those parts are left out")
    checkout = Checkout(to.context.workspace.checkouts / series.name)
    if checkout.exists and checkout.unexported(built.repository, built.pin, built.tip):
        notes.append("its checkout has work that is not exported, and so not in this build")
    link = backports.link_of(to.context.workspace, series)
    if link and link.state == "changed":
        notes.append(f"it is a {link.summary}")
    return notes
