"""Record what has become of a series' pull request."""

from msgspec import structs

from upstreamer.adapters.forge.api import Forge
from upstreamer.adapters.forge.replies import Pull
from upstreamer.adapters.store import published
from upstreamer.adapters.store.series import StoredSeries, load_series
from upstreamer.model.errors import UpstreamerError
from upstreamer.model.publication import Synced
from upstreamer.model.rebase import Report, short
from upstreamer.ops import forges, pins
from upstreamer.ops.context import Context
from upstreamer.ops.rebase.destination import open_destination
from upstreamer.ops.rebase.plan import Planner


class Syncer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._forges: dict[str, Forge] = {}

    def sync(self, name: str) -> None:
        context, workspace = self._context, self._context.workspace
        series = load_series(workspace, name)
        if not series.settings.pull_request and not published.read(workspace, name).pull:
            return
        with context.working(), workspace.lock(name, context.say):
            record = published.read(workspace, name)
            seen = self._ask(series, record.heads) if series.settings.pull_request else None
            published.write(workspace, name, structs.replace(record, pull=seen))

    def _ask(self, series: StoredSeries, ours: tuple[str, ...]) -> Synced:
        if series.upstream_name not in self._forges:
            self._forges[series.upstream_name] = forges.open_forge(self._context, series)
        forge = self._forges[series.upstream_name]
        pull = forge.pull(str(series.settings.pull_request))
        landed_in, notes = self._landing(series, pull) if pull.standing == "closed" else (None, [])
        if pull.standing == "open" and ours and pull.head.sha not in ours:
            notes.append(f"its last commit, {short(pull.head.sha)}, was not pushed from here")
        if (landed_in or pull.standing == "merged") and series.settings.state == "active":
            notes.append(
                f"`upstreamer rebase {series.name}` retires the series once it finds it landed"
            )
        return structs.replace(
            forges.as_synced(pull),
            reviews=forge.reviews(pull),
            checks=forge.checks(pull),
            landed_in=landed_in,
            notes=tuple(notes),
        )

    def _landing(self, series: StoredSeries, pull: Pull) -> tuple[str | None, list[str]]:
        """An importer closes a pull request and commits its change. Only the content counts."""
        if series.settings.landed_in:
            return series.settings.landed_in, []
        try:
            report = rebased_onto(self._context, series, f"refs/heads/{pull.base.ref}")
        except UpstreamerError as error:
            return None, [f"whether it landed is not known: {error.message}"]
        partly = [f"{each.patch} landed in {short(each.landed_in)}" for each in report.dropped]
        return report.landed_in, [*partly, *report.notes]


def rebased_onto(context: Context, series: StoredSeries, revision: str) -> Report:
    """What a rebase would find, while the series below this one have not landed."""
    pin = pins.resolve(context, series.upstream_name, series.upstream, f"git:{revision}")
    with open_destination(context, series.upstream_name, pin) as to:
        return Planner(to, series).plan(None if series.below else to.tree).report
