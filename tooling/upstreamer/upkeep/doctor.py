"""Check this machine and the workspace, offline, and say what to do about each problem."""

import importlib.metadata
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from upstreamer.base import files, process
from upstreamer.base.errors import (
    EXPECTED_ERRORS,
    InputError,
    UnavailableError,
    UpstreamerError,
    explained,
)
from upstreamer.base.locks import Say
from upstreamer.evidence import published
from upstreamer.evidence.store import EvidenceStore, logs_of
from upstreamer.git import command
from upstreamer.harness.shared.devices import DEVICES, count_models
from upstreamer.upkeep import mending
from upstreamer.validate.environments import interpreters
from upstreamer.validate.validate import check_scripts
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.load import load_prose, load_series, patch_files
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.paths import Workspace

Level = Literal["ok", "note", "problem"]
Finding = tuple[Level, str]
_TRY_TORCH = (
    "import torch.distributed as d; assert d.is_gloo_available(), 'it has no gloo';"
    "from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs"
)


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: Level
    detail: str
    error: UpstreamerError | None = None


def doctor(start: Path, python: str | None, say: Say) -> tuple[list[Diagnosis], list[Diagnosis]]:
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
        return [*checks, Diagnosis("workspace", "note", error.message)], []
    checks.append(Diagnosis("workspace", "ok", str(workspace.root)))
    checks += _stranded_runs(workspace)
    checks += [
        _check(name, partial(_upstream, workspace, name)) for name in workspace.upstream_names()
    ]
    return checks, [
        _check(name, partial(_series, workspace, name)) for name in workspace.series_names()
    ]


def _check(name: str, look: Callable[[], Finding]) -> Diagnosis:
    try:
        return Diagnosis(name, *look())
    except EXPECTED_ERRORS as caught:
        error = explained(caught)
        return Diagnosis(name, "problem", error.message, error)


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
    interpreter = interpreters.choose(python, Needs(), lambda _: None)
    name = f"{interpreter.version} at {interpreter.executable}"
    if interpreter.torch is None:
        return "note", f"{name} has no torch; a series that names a version gets it installed"
    if (tried := process.run([interpreter.executable, "-c", _TRY_TORCH], cwd=Path("/"))).code != 0:
        why = tried.complaint.splitlines()[-1]
        raise UnavailableError(
            f"torch {interpreter.torch} in {name} cannot start ranks: {why}",
            "Use torch 2.9 or newer, or choose another interpreter with --python.",
        )
    return "ok", f"{name}, with torch {interpreter.torch}"


def _loopback() -> Finding:
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname(), timeout=5).close()
    return "ok", "ranks can meet on 127.0.0.1"


def _devices() -> Finding:
    kinds = {name: device for name, device in DEVICES.items() if device.is_accelerator}
    usable = [unit for kind in kinds.values() for unit in kind.find(os.environ)]
    if not usable:
        return "note", f"CPU only; {' and '.join(kinds)} validations will be skipped"
    return "ok", count_models(accelerator.model for accelerator in usable)


def _cache(cache: Cache) -> Finding:
    with cache.in_use(), files.scratch(cache.scratch):
        if damaged := mending.remove_damage(cache):
            raise UnavailableError(
                f"{cache.root} had damage, which is now removed, in {', '.join(damaged)}",
                "Commands get those parts again when they need them. To work offline, run "
                "`upstreamer fetch` first.",
            )
        return "ok", str(cache.root)


def _upstream(workspace: Workspace, name: str) -> Finding:
    upstream = workspace.upstream(name)
    sources = [kind for kind, set_ in (("git", upstream.git), ("releases", upstream.pypi)) if set_]
    return "ok", f"from {' and '.join(sources)}"


def _stranded_runs(workspace: Workspace) -> list[Diagnosis]:
    """Those that git never had do not follow a series' folder when that is renamed."""
    names = {"/".join(path.parts[-2:]) for path in workspace.evidence.glob("*/[!.]*")}
    stores = (
        EvidenceStore(workspace, name) for name in sorted(names - {*workspace.series_names()})
    )
    return [
        Diagnosis(
            "evidence",
            "note",
            f"{workspace.label(store.folder)} has runs that git never had, and no series; if you "
            "renamed the series, move them to the folder of its new name",
        )
        for store in stores
        if store.never_shared_ids()
    ]


def _series(workspace: Workspace, name: str) -> Finding:
    series = load_series(workspace, name)
    check_scripts(workspace, series)
    load_prose(workspace, series)
    store = EvidenceStore(workspace, name)
    runs = store.runs()
    for run in map(store.read_local, store.local_ids()):
        for log in logs_of(run):
            store.read_log(run, log)
    published.read(workspace, name)
    if unlisted := sorted(set(patch_files(series.folder)) - {*series.patches, *series.setup}):
        return "note", f"series.toml does not list {', '.join(unlisted)}"
    if not any(validation.role == "proof" for validation in series.settings.validation):
        return "note", "it has no proof, so it cannot be proven"
    return "ok", f"patches: {len(series.patches)}, recorded runs: {len(runs)}"
