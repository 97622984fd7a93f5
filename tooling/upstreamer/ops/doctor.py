"""Check this machine and the workspace, offline, and say what to do about each problem."""

import importlib.metadata
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from upstreamer.adapters import hardware, interpreters
from upstreamer.adapters.git import command
from upstreamer.adapters.store.cache import Cache
from upstreamer.adapters.store.evidence import EvidenceStore
from upstreamer.adapters.store.series import load_prose, load_series, patch_files
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files, process
from upstreamer.base.locks import Say
from upstreamer.model.errors import (
    Exit,
    InputError,
    UnavailableError,
    UpstreamerError,
    from_os_error,
)
from upstreamer.ops.validate import check_scripts

Level = Literal["ok", "note", "problem"]
Finding = tuple[Level, str]
_TRY_TORCH = (
    "import torch.distributed as d; assert d.is_gloo_available(), 'it has no gloo';"
    "from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs"
)


@dataclass(frozen=True)
class Check:
    name: str
    status: Level
    detail: str
    error: UpstreamerError | None = None

    @property
    def exit_code(self) -> Exit:
        return self.error.exit_code if self.error else Exit.GOOD


def doctor(start: Path, python: str | None, say: Say) -> tuple[list[Check], list[Check]]:
    """Checks of the machine and the upstreams, and one of each series."""
    checks = [
        _check("git", _git),
        _check("pip", _pip),
        _check("python", partial(_python, python)),
        _check("loopback", _loopback),
        _check("devices", _devices),
        _check("cache", partial(_cache, Cache(say))),
    ]
    try:
        workspace = Workspace.find(start)
    except InputError as error:
        return [*checks, Check("workspace", "note", error.message)], []
    checks.append(Check("workspace", "ok", str(workspace.root)))
    checks += [
        _check(name, partial(_upstream, workspace, name)) for name in workspace.upstream_names()
    ]
    return checks, [
        _check(name, partial(_series, workspace, name)) for name in workspace.series_names()
    ]


def _check(name: str, look: Callable[[], Finding]) -> Check:
    try:
        return Check(name, *look())
    except (UpstreamerError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        return Check(name, "problem", error.message, error)


def _git() -> Finding:
    version = command.version()
    if command.version_numbers(version) < command.OLDEST_GIT:
        raise UnavailableError(f"git {version} is too old", "Install git 2.34 or newer.")
    return "ok", version


def _pip() -> Finding:
    try:
        return "ok", importlib.metadata.version("pip")
    except importlib.metadata.PackageNotFoundError:
        raise UnavailableError("pip is not installed", "Run `python -m ensurepip`.") from None


def _python(python: str | None) -> Finding:
    found = interpreters.inspect(python)
    name = f"{found.version} at {found.executable}"
    if found.torch is None:
        return "note", f"{name} has no torch; a series that names a version gets it installed"
    if (tried := process.run([found.executable, "-c", _TRY_TORCH], cwd=Path("/"))).code != 0:
        raise UnavailableError(
            f"torch {found.torch} in {name} cannot start ranks: {tried.complaint.splitlines()[-1]}",
            "Use torch 2.3 or newer, or choose another interpreter with --python.",
        )
    return "ok", f"{name}, with torch {found.torch}"


def _loopback() -> Finding:
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname(), timeout=5).close()
    return "ok", "ranks can meet on 127.0.0.1"


def _devices() -> Finding:
    found = hardware.accelerators("cuda", {}) + hardware.accelerators("neuron", {})
    if not found:
        return "note", "CPU only; cuda and neuron validations will be skipped"
    return "ok", hardware.counted(each.model for each in found)


def _cache(cache: Cache) -> Finding:
    with cache.in_use(), files.scratch(cache.scratch):
        return "ok", str(cache.root)


def _upstream(workspace: Workspace, name: str) -> Finding:
    upstream = workspace.upstream(name)
    sources = [kind for kind, set_ in (("git", upstream.git), ("releases", upstream.pypi)) if set_]
    return "ok", f"from {' and '.join(sources)}"


def _series(workspace: Workspace, name: str) -> Finding:
    series = load_series(workspace, name)
    check_scripts(workspace, series)
    load_prose(workspace, series)
    store = EvidenceStore(workspace, name)
    runs = store.runs()
    for run in runs:
        for rank in (rank for pair in run.pairs for rank in pair.before.ranks + pair.after.ranks):
            if rank.log:
                store.read_log(run, rank.log)
    if unlisted := sorted(set(patch_files(series.folder)) - {*series.patches, *series.setup}):
        return "note", f"series.toml does not list {', '.join(unlisted)}"
    if not any(validation.role == "proof" for validation in series.settings.validation):
        return "note", "it has no proof, so it cannot be proven"
    return "ok", f"patches: {len(series.patches)}, recorded runs: {len(runs)}"
