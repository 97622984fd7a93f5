"""Remove what can be rebuilt. Evidence goes only when its run is named."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError, UpstreamerError, suggest
from upstreamer.evidence import jobs
from upstreamer.evidence.published import citations_of
from upstreamer.evidence.store import EvidenceStore
from upstreamer.evidence.transfer.listing import list_runs
from upstreamer.git.checkout import Checkout
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series
from upstreamer.workspace.paths import is_local_path

_LEFTOVER = f"{files.TEMPORARY_PREFIX}*"


@dataclass
class Cleaned:
    dry_run: bool
    removed: list[Path] = field(default_factory=list)
    kept: dict[Path, str] = field(default_factory=dict)  # with the reason

    def remove(self, folder: Path) -> None:
        if folder.is_dir():
            self.removed.append(folder)
            if not self.dry_run:
                files.remove_atomic(folder)

    def remove_file(self, file: Path) -> None:
        self.removed.append(file)
        if not self.dry_run:
            file.unlink()


def clean(context: Context, names: Sequence[str], *, cache: bool, dry_run: bool) -> Cleaned:
    workspace, cleaned = context.workspace, Cleaned(dry_run)
    chosen = context.select(names, every_state=True)
    with workspace.in_use(context.say, alone=True):
        if not names:
            for leftover in [
                *workspace.state.glob(_LEFTOVER),
                *workspace.checkouts.glob(f"*/{_LEFTOVER}"),
                *workspace.evidence.glob(f"*/*/{_LEFTOVER}"),
            ]:
                cleaned.remove(leftover)
            there = (path for path in workspace.checkouts.glob("*/[!.]*") if path.is_dir())
            chosen = sorted({*chosen, *("/".join(path.parts[-2:]) for path in there)})
        for name in chosen:
            checkout = Checkout(workspace.checkouts / name)
            if checkout.exists and (reason := _reason_to_keep(context, name, checkout)):
                cleaned.kept[checkout.path] = reason
            else:
                cleaned.remove(checkout.path)
            cleaned.remove(workspace.rendered / name)
            cleaned.remove(workspace.trials / name)
    if cache:
        store = context.cache
        with store.in_use(alone=True):
            installed = [store.environments, store.builds]
            if waiting := jobs.folders_beside(store.root):
                why = f"a job that is not collected may need it: {waiting[0]}"
                cleaned.kept.update({folder: why for folder in installed if folder.is_dir()})
                installed = []
            installed += [store.sides, store.imports, store.scratch, store.replies]
            for folder in (store.clones, store.downloads, store.wheels, *installed):
                cleaned.remove(folder)
            for leftover in list(store.root.glob(_LEFTOVER)):
                cleaned.remove(leftover)
    return cleaned


def remove_runs(
    context: Context, run_ids: Sequence[str], *, dry_run: bool, not_cited: bool = False
) -> Cleaned:
    workspace, cleaned = context.workspace, Cleaned(dry_run)
    with workspace.in_use(context.say, alone=True):
        local = ("/".join(path.parts[-2:]) for path in workspace.evidence.glob("*/*"))
        names = sorted({*local, *workspace.series_names()})
        stores = {name: EvidenceStore(workspace, name) for name in names}
        known = [(n, i) for n in names for i in {*stores[n].run_ids(), *stores[n].local_ids()}]
        ids = {run_id for _, run_id in known}
        for run_id in run_ids:
            if run_id not in ids:
                raise InputError(f"there is no run {run_id!r}", suggest(run_id, ids, "Runs"))
        chosen = [pair for run_id in dict.fromkeys(run_ids) for pair in known if pair[1] == run_id]
        for name, run_id in chosen:
            citations = citations_of(workspace, name)
            if run_id in citations.runs:
                raise InputError(f"the run {run_id} stays: the pull request of {name} cites it")
            if citations.doubt and not not_cited:
                hint = "If you have checked that it does not, add --not-cited."
                raise InputError(f"the run {run_id} may be cited: {citations.doubt}", hint)
        for name, run_id in chosen:
            if not dry_run and _may_be_current(context, name, run_id):
                workspace.set_description_aside(name)
            cleaned.remove(workspace.evidence / name / run_id)
            for file in stores[name].tracked_files():
                if file.stem == run_id:
                    cleaned.remove_file(file.path)
    return cleaned


def _may_be_current(context: Context, name: str, run_id: str) -> bool:
    try:
        return any(
            listed.run.id == run_id and not listed.changed for listed in list_runs(context, name)
        )
    except UpstreamerError:
        return True


def _reason_to_keep(context: Context, name: str, checkout: Checkout) -> str | None:
    try:
        series = load_series(context.workspace, name)
    except UpstreamerError as error:
        return f"it could not be rebuilt: {error.message}"
    url = context.workspace.git_url(series.upstream)
    if not series.settings.pin.file and url and is_local_path(url) and not Path(url).exists():
        return f"it could not be rebuilt: {url} is gone"
    return "; ".join(checkout.irreplaceable()) or None
