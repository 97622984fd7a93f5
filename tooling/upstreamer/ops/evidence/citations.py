"""Which runs a published pull request rests on."""

from dataclasses import dataclass

from upstreamer.adapters.store import published
from upstreamer.adapters.store.series import load_settings
from upstreamer.adapters.store.workspace import Workspace


@dataclass(frozen=True)
class Citations:
    runs: frozenset[str]
    doubt: str | None = None  # why any other run may be cited too


def citations_of(workspace: Workspace, name: str) -> Citations:
    """It was published from another workspace, perhaps, or the record was deleted."""
    record = published.read(workspace, name)
    if record.cited:
        return Citations(frozenset(record.cited))
    exists = workspace.series_file(name).exists()
    if pull := (exists and load_settings(workspace, name).pull_request) or (
        record.pull and record.pull.url
    ):
        doubt = f"{name} has the pull request {pull}, and no record here says which runs it cites"
        return Citations(frozenset(), doubt)
    return Citations(frozenset())
