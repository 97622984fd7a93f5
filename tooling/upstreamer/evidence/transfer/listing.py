"""Each run of a series, and whether it is current."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from upstreamer.evidence import published
from upstreamer.evidence.current import inputs_now
from upstreamer.evidence.run import Inputs, Run
from upstreamer.evidence.staleness import changes
from upstreamer.evidence.store import EvidenceStore, local_folder
from upstreamer.evidence.verdicts import Verdict, verdict_of
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.paths import Workspace


@dataclass(frozen=True)
class Listed:
    run: Run
    place: Path  # its folder on this machine, or else its tracked record
    verdict: Verdict  # of this run alone; a validation's is that of its pool
    changed: list[str]  # empty if it is current
    cited: bool


def list_runs(context: Context, name: str) -> list[Listed]:
    series = load_series(context.workspace, name)
    return listed(context.workspace, series, EvidenceStore(context.workspace, name).runs())


def listed(workspace: Workspace, series: StoredSeries, runs: Sequence[Run]) -> list[Listed]:
    now = inputs_now(workspace, series, (run.inputs for run in runs))
    cited = published.read(workspace, series.name).cited
    store, listed = EvidenceStore(workspace, series.name), []
    in_git = {file.stem: file for file in store.tracked_files()}
    for run in runs:
        place = local_folder(store.folder, run.id) or (
            in_git[run.id].path if run.id in in_git else store.folder / run.id
        )
        changed = changed_since(run, now, f"the series has no validation {run.validation}")
        listed.append(Listed(run, place, verdict_of(run), changed, run.id in cited))
    return listed


def changed_since(run: Run, now: Mapping[str, Inputs], if_gone: str) -> list[str]:
    """Nothing if it is current. As in a pool, the validation's name only serves the wording."""
    every = {name: changes(run.inputs, inputs) for name, inputs in now.items()}
    return every.get(run.validation, [if_gone]) if all(every.values()) else []
