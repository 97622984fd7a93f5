"""Write every run of some series to one file.

Runs cannot be chosen: the green ones of a pool without the red would pass for a fix.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError, IntegrityError, NoEvidenceError
from upstreamer.evidence import bundle
from upstreamer.evidence.bundle import File, Packed
from upstreamer.evidence.store import RECORD, EvidenceStore, encoded, local_folder, logs_of
from upstreamer.workspace.context import Context
from upstreamer.workspace.paths import Workspace

_Source = Path | bytes  # a run's local folder, or its portable record where it has none here


def export(context: Context, names: Sequence[str], target: Path) -> dict[str, list[str]]:
    """The ids of the runs, by series. An error in any series leaves the file as it was."""
    workspace = context.workspace
    for name in names:
        workspace.require_series(name)
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a regular file")
    with workspace.in_use(context.say):
        sources = dict(source for name in names for source in _pack(workspace, name))
        if not (runs := list(sources)):
            message = f"there is no evidence yet of {', '.join(names) or 'any active series'}"
            raise NoEvidenceError(message, "Run `upstreamer validate` first.")
        try:
            bundle.check(runs)
        except ValueError as error:
            hint = "Export fewer series at once, or remove old runs with `evidence prune`."
            raise InputError(f"no import would take this bundle: {error}", hint) from None
        target = target.resolve()
        with files.scratch(target.parent) as folder:
            with (folder / "bundle").open("wb") as file:
                bundle.write(file, runs, _contents(workspace, sources))
                file.flush()
                os.fsync(file.fileno())
            (folder / "bundle").replace(target)
    return {name: [run.id for run in runs if run.series == name] for name in names}


def _pack(workspace: Workspace, name: str) -> Iterator[tuple[Packed, _Source]]:
    store = EvidenceStore(workspace, name)
    runs = {run.id: run for run in store.runs()}
    for run_id in store.run_ids():
        if (folder := local_folder(store.folder, run_id)) is None:
            data = encoded(runs[run_id])
            record = File(RECORD, len(data), hashlib.sha256(data).hexdigest())
            yield Packed(name, run_id, (record,)), data
            continue
        run = store.read_local(run_id, folder)
        if run.id != run_id:
            raise IntegrityError(f"{workspace.label(folder)} holds the record of the run {run.id}")
        if run.identity != runs[run_id].identity:
            raise IntegrityError(f"{workspace.label(folder)} disagrees with the record in git")
        for log in logs_of(run):
            store.read_log(run, log)
        packed = []
        for path in sorted(folder.rglob("*")):
            inside = path.relative_to(folder)
            if path.is_symlink():  # it could put any file of this machine in the bundle
                raise IntegrityError(f"the evidence {workspace.label(path)} is a link")
            if path.is_file() and not any(part.startswith(".") for part in inside.parts):
                packed.append(File(inside.as_posix(), path.stat().st_size, files.sha256_of(path)))
        yield Packed(name, run_id, tuple(packed)), folder


def _contents(workspace: Workspace, sources: Mapping[Packed, _Source]) -> Iterator[bytes]:
    for run, source in sources.items():
        if isinstance(source, bytes):
            yield source
            continue
        for file in run.files:
            path = source / file.name
            if hashlib.sha256(data := path.read_bytes()).hexdigest() != file.sha256:
                raise IntegrityError(f"the evidence {workspace.label(path)} changed meanwhile")
            yield data
