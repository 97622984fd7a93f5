"""`status --sync`: records what has become of a series' pull request."""

from datetime import UTC, datetime

from msgspec import structs

from upstreamer.base.errors import UpstreamerError
from upstreamer.evidence import published
from upstreamer.evidence.published import SyncedPull
from upstreamer.evidence.rebase_report import RebaseReport, short
from upstreamer.publish.forge import open_forge
from upstreamer.publish.forge.interface import PullRequest
from upstreamer.rebase.destination import open_destination
from upstreamer.rebase.plan import Planner
from upstreamer.upstream import resolve
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series


def sync(context: Context, name: str) -> None:
    workspace = context.workspace
    series = load_series(workspace, name)
    if (link := series.settings.pull_request) or published.read(workspace, name).pull:
        with context.working(), workspace.lock(name, context.say):
            record = published.read(workspace, name)
            seen = _ask(context, series, link, record.heads) if link else None
            published.write(workspace, name, structs.replace(record, pull=seen))


def as_record(pull: PullRequest) -> SyncedPull:
    return SyncedPull(
        at=datetime.now(UTC),
        number=pull.number,
        url=pull.url,
        title=pull.title,
        state=pull.state,
        draft=pull.is_draft,
        head=pull.head.commit,
    )


def rebased_onto(context: Context, series: StoredSeries, revision: str) -> RebaseReport:
    """What a rebase would find, as long as the series below this one have not landed."""
    pin = resolve.resolve(context, series.upstream_name, series.upstream, f"git:{revision}")
    with open_destination(context, series.upstream_name, pin) as to:
        return Planner(to, series).plan(None if series.below else to.tree).report


def _ask(
    context: Context, series: StoredSeries, link: str | int, pushed: tuple[str, ...]
) -> SyncedPull:
    forge = open_forge(context, series.upstream_name)
    pull = forge.pull(link)
    report, notes = None, []
    if pull.state == "closed":  # an importer closes a pull request, and commits its change itself
        try:
            report = rebased_onto(context, series, f"refs/heads/{pull.base.name}")
            notes += [f"{gone.patch} landed in {short(gone.landed_in)}" for gone in report.dropped]
            notes += report.notes
        except UpstreamerError as error:
            notes.append(f"whether it landed is not known: {error.message}")
    if pull.state == "open" and pushed and pull.head.commit not in pushed:
        notes.append(f"its last commit, {short(pull.head.commit)}, was not pushed from here")
    is_taken = pull.state == "merged" or (report and report.outcome == "landed")
    if is_taken and series.settings.state == "active":
        notes.append(
            f"`upstreamer rebase {series.name}` retires the series once it finds it landed"
        )
    return structs.replace(
        as_record(pull),
        reviews=forge.reviews(pull),
        checks=forge.checks(pull),
        landed_in=report.landed_in if report else None,
        edited_in=report.edited_in if report else None,
        notes=tuple(notes),
    )
