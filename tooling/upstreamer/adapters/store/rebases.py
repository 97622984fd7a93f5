"""What rebases keep between commands: the last check, a stopped rebase, and resolutions."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from upstreamer.adapters.store.series import StoredSeries
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files
from upstreamer.model.errors import InputError
from upstreamer.model.rebase import Basis, Check, Pending, Report
from upstreamer.model.series import FORMAT

T = TypeVar("T", Check, Pending)
PENDING = ".git/upstreamer-rebase.json"  # in a checkout


def record_check(
    workspace: Workspace,
    series: StoredSeries,
    report: Report,
    finding: str | None = None,
    reason: str | None = None,
    basis: Basis | None = None,
) -> None:
    check = Check(
        format=FORMAT,
        checked=datetime.now(UTC),
        fingerprint=series.fingerprint,
        report=report,
        finding=finding,
        reason=reason,
        basis=basis,
    )
    _write(check_file(workspace, series), check)


def last_check(workspace: Workspace, series: StoredSeries) -> Check | None:
    """None once the series has changed."""
    with suppress(FileNotFoundError, ValueError, msgspec.DecodeError):
        check = _read(check_file(workspace, series), Check)
        if (check.format, check.fingerprint) == (FORMAT, series.fingerprint):
            return check
    return None


def write_pending(path: Path, pending: Pending) -> None:
    _write(path, pending)


def read_pending(path: Path) -> Pending:
    try:
        pending = _read(path, Pending)
    except (ValueError, msgspec.DecodeError) as error:
        hint = "Run `git rebase --abort` in the checkout, and delete that file."
        raise InputError(f"{path} is damaged: {error}", hint) from None
    if pending.format != FORMAT:
        raise InputError(f"{path}: format {pending.format} needs a newer upstreamer")
    return pending


def resolutions(workspace: Workspace, upstream: str) -> Path:
    return workspace.state / "resolutions" / upstream


def check_file(workspace: Workspace, series: StoredSeries) -> Path:
    return workspace.state / "checks" / f"{series.name}.json"


# Through the standard library, which can write a path that is not UTF-8.
def _write(path: Path, record: msgspec.Struct) -> None:
    files.write_atomic(path, json.dumps(msgspec.to_builtins(record), indent=1).encode())


def _read(path: Path, kind: type[T]) -> T:
    return msgspec.convert(json.loads(path.read_bytes()), kind)
