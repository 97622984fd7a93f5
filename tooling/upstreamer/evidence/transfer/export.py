"""Write every run of some series to one file.

Runs cannot be chosen: the green ones of a pool without the red would pass for a fix.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError, IntegrityError, NoEvidenceError
from upstreamer.evidence import bundle
from upstreamer.evidence.bundle import File, Packed
from upstreamer.evidence.store import EvidenceStore, logs_of
from upstreamer.workspace.context import Context
from upstreamer.workspace.paths import Workspace


def export(context: Context, names: Sequence[str], target: Path) -> dict[str, list[str]]:
    """The ids of the runs, by series. An error in any series leaves the file as it was."""
    workspace = context.workspace
    for name in names:
        workspace.require_series(name)
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a regular file")
    with workspace.in_use(context.say):
        runs = [packed for name in names for packed in _pack(workspace, name)]
        if not runs:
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
                bundle.write(file, runs, _contents(workspace, runs))
                file.flush()
                os.fsync(file.fileno())
            (folder / "bundle").replace(target)
    return {name: [run.id for run in runs if run.series == name] for name in names}


def _pack(workspace: Workspace, name: str) -> Iterator[Packed]:
    store = EvidenceStore(workspace, name)
    for run_id in store.run_ids():
        run, folder = store.read(run_id), store.folder / run_id
        if run.id != run_id:
            raise IntegrityError(f"{workspace.label(folder)} holds the record of the run {run.id}")
        for log in logs_of(run):
            store.read_log(run, log)
        packed = []
        for path in sorted(folder.rglob("*")):
            inside = path.relative_to(folder)
            if path.is_symlink():  # it could put any file of this machine in the bundle
                raise IntegrityError(f"the evidence {workspace.label(path)} is a link")
            if path.is_file() and not any(part.startswith(".") for part in inside.parts):
                packed.append(File(inside.as_posix(), path.stat().st_size, files.sha256_of(path)))
        yield Packed(name, run_id, tuple(packed))


def _contents(workspace: Workspace, runs: Sequence[Packed]) -> Iterator[bytes]:
    for run in runs:
        for file in run.files:
            path = workspace.evidence / run.member(file)
            if hashlib.sha256(data := path.read_bytes()).hexdigest() != file.sha256:
                raise IntegrityError(f"the evidence {workspace.label(path)} changed meanwhile")
            yield data
