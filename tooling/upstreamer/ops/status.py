"""Each series' pin, state and last verdicts."""

from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from upstreamer.adapters.store import published, rebases
from upstreamer.adapters.store.series import StoredSeries, load_series
from upstreamer.model.publication import Synced
from upstreamer.model.rebase import Check
from upstreamer.model.verdicts import Result
from upstreamer.ops.context import Context
from upstreamer.ops.standing import Standing, current_result, standings, still_holds


@dataclass(frozen=True)
class Status:
    series: StoredSeries
    standings: list[Standing]
    result: Result | None
    checkout: Path | None
    check: Check | None  # the last `rebase --check`, unless the series has changed since
    rebasing: bool
    pull: Synced | None  # as `publish` or `status --sync` last saw it


def status(context: Context, name: str) -> Status:
    # No lock: every file that this reads is written whole, so it need not wait for anything.
    series = load_series(context.workspace, name)
    found = standings(context.workspace, series)
    checkout = context.workspace.checkouts / name
    check = rebases.last_check(context.workspace, series)
    if check and check.basis and not still_holds(context.workspace, series, check.basis):
        check = structs.replace(check, finding=None, reason=None)
    return Status(
        series,
        found,
        current_result(found),
        checkout if checkout.is_dir() else None,
        check,
        (checkout / rebases.PENDING).exists(),
        published.read(context.workspace, name).pull,
    )
