"""Puts what only this machine has of a series into the files that git tracks.

Commands that change a series, add evidence to it or describe it call `share`. Those that only look,
and `rebase --check`, do not, so they leave the tree as it is. Runs of an earlier release are local
ones like any other, and need no step of their own.
"""

from collections.abc import Sequence

from msgspec import structs

from upstreamer.base.errors import InputError, IntegrityError
from upstreamer.base.names import is_name
from upstreamer.evidence import published
from upstreamer.evidence.current import digests
from upstreamer.evidence.run import Run
from upstreamer.evidence.staleness import changes
from upstreamer.evidence.store import EvidenceStore
from upstreamer.evidence.withheld import same_before_sealing
from upstreamer.sharing.portable import portable
from upstreamer.sharing.resolutions import ResolutionStore
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.paths import Workspace


def share(context: Context, name: str) -> None:
    """If the series or a record cannot be read, no run is shared: part of a pool could pass for a
    fix. The runs go on counting here, and the next command that reads them names the damage."""
    try:
        series = load_series(context.workspace, name)
        ResolutionStore(context, series).share()
        _share_runs(context, series)
        published.share(context.workspace, name, published.read(context.workspace, name))
    except (InputError, IntegrityError):
        return
    except OSError as error:  # which must not cost the user a verdict or a description
        context.say(f"note: the records of {name} are not in its folder yet: {error}")


def _share_runs(context: Context, series: StoredSeries) -> None:
    workspace, name = context.workspace, series.name
    store = EvidenceStore(workspace, name)
    local = {run_id: store.read_local(run_id) for run_id in store.unshared_ids()}
    # A run for a rebase is evidence only once the pin is where it ran.
    pin = series.settings.pin.identity
    due = {key: r for key, r in local.items() if not r.checking or r.inputs.pin.identity == pin}
    if not due or not all(is_name(run.id) for run in due.values()):
        return
    shared = store.tracked_runs()
    known, needless = {run.identity for run in shared}, []
    new: list[Run] = []
    for run_id in sorted(due, key=lambda run_id: (due[run_id].order, run_id)):
        record = portable(context, series, due[run_id])
        if record.identity in known or _is_needless_skip(workspace, record, [*shared, *new]):
            needless.append(run_id)
        else:
            new.append(record)
            known.add(record.identity)
    store.share(new, needless)
    if earlier := sum(not run.cleaned for run in new):
        context.say(
            f"note: {name}: {earlier} of its runs are from an earlier release. Their records are "
            f"now in {workspace.label(series.folder)}/evidence, and their logs stay on this machine"
        )


def _is_needless_skip(workspace: Workspace, run: Run, shared: Sequence[Run]) -> bool:
    """Whether it was skipped, and a current record has the same skip or a real result.

    Runs of an earlier release are all kept, since they were listed and may be cited.
    """
    if not run.skipped or not run.cleaned:
        return False
    telling = [
        other
        for other in shared
        if (other.pairs and not other.is_void)
        or (other.skipped == run.skipped and same_before_sealing(other.overrides, run.overrides))
    ]
    files = digests(workspace, {path for other in telling for path in other.inputs.files})
    now = structs.replace(run.inputs, files=files | run.inputs.files)
    return any(not changes(other.inputs, now) for other in telling)
