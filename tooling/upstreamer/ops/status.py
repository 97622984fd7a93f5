"""Each series' pin, state and last verdicts."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from upstreamer.adapters.store import published, rebases
from upstreamer.adapters.store.answers import Sources
from upstreamer.adapters.store.evidence import EvidenceStore
from upstreamer.adapters.store.jobs import JobStore
from upstreamer.adapters.store.series import StoredSeries, load_series
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.model.evidence import Run
from upstreamer.model.pending import Pending
from upstreamer.model.publication import Synced
from upstreamer.model.rebase import Check
from upstreamer.model.verdicts import Result, Verdict
from upstreamer.ops.context import Context
from upstreamer.ops.standing import Standing, current_result, setbacks, standings, still_holds


@dataclass(frozen=True)
class Status:
    series: StoredSeries
    runs: list[Run]  # oldest first
    standings: list[Standing]
    result: Result | None
    checkout: Path | None
    check: Check | None  # the last `rebase --check`, unless the series has changed since
    rebasing: bool
    pull: Synced | None  # as `publish` or `status --sync` last saw it
    sources: Sources = field(default_factory=Sources)
    setbacks: tuple[Verdict, ...] = ()  # the check's bad verdicts, where its finding is good
    jobs: tuple[Pending, ...] = ()  # on a cluster, and not collected yet


def status(context: Context, name: str) -> Status:
    """The command remembers this by its `sources`, so they must name all that is read here."""
    # No lock: every file that this reads is written whole, so it need not wait for anything.
    workspace = context.workspace
    series, store = load_series(workspace, name), EvidenceStore(workspace, name)
    jobs, runs = JobStore(workspace), store.runs()
    found = standings(workspace, series, runs)
    checkout = workspace.checkouts / name
    inputs = {path for run in runs for path in run.inputs.files}
    inputs.update(filter(None, (each.script_path for each in series.settings.validation)))
    check = rebases.last_check(workspace, series)
    if check and check.basis:
        inputs.update(check.basis.files)
        if not still_holds(workspace, series, check.basis):
            check = structs.replace(check, finding=None, reason=None)
    bad = setbacks(series, runs, check) if check else []
    if check and bad:
        said = ", ".join(f"{each.validation.name} is {each.verdict}" for each in bad)
        check = structs.replace(check, reason=f"{check.reason}; but {said}")
    read = (
        *series.sources,
        *(workspace.root / path for path in inputs),
        rebases.check_file(workspace, series),
        published.file(workspace, name),
        checkout,
        checkout / rebases.PENDING,
    )
    return Status(
        series,
        runs,
        found,
        current_result(found),
        checkout if checkout.is_dir() else None,
        check,
        (checkout / rebases.PENDING).exists(),
        _pull(workspace, series),
        Sources(
            files=sorted(set(map(str, read))),
            folders=sorted(str(workspace.root / path) for path in inputs if path.endswith("/")),
            evidence=[str(store.folder), str(jobs.folder(name))],
        ),
        tuple(each.verdict for each in bad),
        tuple(jobs.pending(name)),
    )


def _pull(workspace: Workspace, series: StoredSeries) -> Synced | None:
    """None once series.toml names another, as after a `git pull`."""
    seen = published.read(workspace, series.name).pull
    named = re.search(r"(?:^#?|/pulls?/)(\d{1,12})", str(series.settings.pull_request or ""))
    return None if seen and named and int(named[1]) != seen.number else seen
