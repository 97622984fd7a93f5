"""What rebases keep between commands: the last check, and a stopped rebase."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from upstreamer.base import files
from upstreamer.base.errors import InputError
from upstreamer.base.names import FORMAT
from upstreamer.evidence.rebase_report import (
    FindingInputs,
    RebaseCheck,
    RebaseReport,
    StoppedRebase,
)
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.pin import Pin

T = TypeVar("T", RebaseCheck, StoppedRebase)


def record_check(
    workspace: Workspace,
    series: StoredSeries,
    report: RebaseReport,
    finding: str | None = None,
    reason: str | None = None,
    basis: FindingInputs | None = None,
    still_failed_on: Pin | None = None,
    asked_for: str | None = None,
) -> None:
    check = RebaseCheck(
        format=FORMAT,
        checked=datetime.now(UTC),
        fingerprint=series.fingerprint,
        report=report,
        finding=finding,
        reason=reason,
        basis=basis,
        still_failed_on=still_failed_on,
        asked_for=asked_for,
    )
    _write(check_file(workspace, series), check)


def last_check(workspace: Workspace, series: StoredSeries) -> RebaseCheck | None:
    """None once the series has changed."""
    with suppress(FileNotFoundError, ValueError, msgspec.DecodeError):
        check = _read(check_file(workspace, series), RebaseCheck)
        if (check.format, check.fingerprint) == (FORMAT, series.fingerprint):
            return check
    return None


def write_pending(path: Path, pending: StoppedRebase) -> None:
    _write(path, pending)


def read_pending(path: Path) -> StoppedRebase:
    try:
        pending = _read(path, StoppedRebase)
    except (ValueError, msgspec.DecodeError) as error:
        hint = "Run `git rebase --abort` in the checkout, and delete that file."
        raise InputError(f"{path} is damaged: {error}", hint) from None
    if pending.format != FORMAT:
        raise InputError(f"{path}: format {pending.format} needs a newer upstreamer")
    return pending


def check_file(workspace: Workspace, series: StoredSeries) -> Path:
    return workspace.state / "checks" / f"{series.name}.json"


# Through the standard library, which can write a path that is not UTF-8.
def _write(path: Path, record: msgspec.Struct) -> None:
    files.write_atomic(path, json.dumps(msgspec.to_builtins(record), indent=1).encode())


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
