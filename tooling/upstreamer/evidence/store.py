"""Recorded runs: `.upstreamer/evidence/UPSTREAM/NAME/RUN/`, written whole and never changed."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import msgspec

from upstreamer.base import files, jsontext
from upstreamer.base.errors import IntegrityError, UpstreamerError
from upstreamer.base.names import leaves_tree
from upstreamer.evidence import overrides
from upstreamer.evidence.run import Hashed, Run
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import as_recorded

RECORD = "run.json"
# Lists runs that do not count, while several come or go. Part of a pool could pass for a fix.
_IN_TRANSIT = ".in-transit"


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


def check_record(run: Run) -> None:
    """Raises ValueError for a run that contradicts itself, or cannot be judged as it ran."""
    if any(time and time.tzinfo is None for time in (run.started, run.finished, run.follows)):
        raise ValueError("its time has no time zone")
    if run.pairs and run.skipped:
        raise ValueError("it contradicts itself: it was skipped, and has sides that ran")
    for side in run.sides:
        if why := side.contradiction:
            raise ValueError(f"it contradicts itself: a side's status is {side.status}, but {why}")
    _check_settings(msgspec.json.encode([run.validation, run.inputs.settings, run.overrides]))


@lru_cache(maxsize=1024)  # thousands of runs share a few settings
def _check_settings(encoded: bytes) -> None:
    name, settings, changes = msgspec.json.decode(encoded)
    try:
        overrides.applied(as_recorded(name, settings), changes)
        overrides.flags(changes)
    except (msgspec.ValidationError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"its settings are damaged, or of a newer version: {error}") from None


def logs_of(run: Run) -> list[Hashed]:
    return list(dict.fromkeys(log for side in run.sides for log in side.logs))


def oldest_first(runs: Sequence[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: run.order)


class EvidenceStore:
    def __init__(self, workspace: Workspace, series: str) -> None:
        self._workspace = workspace
        self.folder = workspace.evidence / series
        self._label = workspace.label(self.folder)

    def recording(self, run_id: str, elsewhere: Path | None) -> AbstractContextManager[Path]:
        """A folder for the logs and the record. It appears under its name when it is whole."""
        return files.staged((elsewhere or self.folder) / run_id)

    def finish(self, run: Run) -> Run:
        """The run as finished now, and as later than all stored runs, whatever a clock said."""
        now, times = datetime.now(UTC), []
        for run_id in self.run_ids():
            with suppress(UpstreamerError):  # the new run must be stored even so
                times.append(self.read(run_id).order[0])
        follows = max((time for time in times if time >= now), default=None)
        return msgspec.structs.replace(run, finished=now, follows=follows)

    @staticmethod
    def write(folder: Path, run: Run) -> None:
        files.write_atomic(folder / RECORD, msgspec.json.format(msgspec.json.encode(run)) + b"\n")

    def run_ids(self) -> list[str]:
        while self.folder.is_dir():
            with os.scandir(self.folder) as entries:
                is_folder = {entry.name: entry.is_dir() for entry in entries}
            hidden = self._in_transit()
            if (hidden is not None) == (_IN_TRANSIT in is_folder):  # else it came or went meanwhile
                folders = (name for name in is_folder if name[0] != "." and is_folder[name])
                return sorted(set(folders).difference(hidden or ()))
        return []

    def add(self, folders: Mapping[str, Path]) -> None:
        """Move in these runs, by id: all or none. It needs the series' lock."""
        with self._transit(list(folders)):
            for run_id, folder in folders.items():
                folder.rename(self.folder / run_id)

    def remove(self, run_ids: Sequence[str]) -> None:
        """All or none. It needs the workspace to itself."""
        with self._transit(run_ids):
            for run_id in run_ids:
                files.remove_atomic(self.folder / run_id)

    @contextmanager
    def _transit(self, run_ids: Sequence[str]) -> Iterator[None]:
        for left in self._in_transit() or ():  # by a command that was cut short
            files.remove_atomic(self.folder / left)
        files.write_atomic(self.folder / _IN_TRANSIT, os.fsencode("\n".join(run_ids)))
        yield
        (self.folder / _IN_TRANSIT).unlink()

    def _in_transit(self) -> list[str] | None:
        try:
            listed = os.fsdecode((self.folder / _IN_TRANSIT).read_bytes()).split("\n")
        except FileNotFoundError:
            return [] if (self.folder / _IN_TRANSIT).is_symlink() else None
        return [name for name in listed if name and name[0] != "." and "/" not in name]

    def runs(self) -> list[Run]:
        """Oldest first. A damaged record is an error: passing over it could hide a failure."""
        stored = oldest_first([self.read(run_id) for run_id in self.run_ids()])
        # A copy of a run's folder, as a backup or a sync tool makes, is no further repeat.
        return [run for run, _ in groupby(stored)]

    def read_log(self, run: Run, log: Hashed) -> str:
        path = self.folder / run.id / log.name
        if leaves_tree(log.name) or not path.is_file() or files.sha256_of(path) != log.sha256:
            raise self._damaged(run.id, path, "it is not the log that the run recorded")
        return path.read_bytes().decode(errors="replace")

    def read(self, run_id: str) -> Run:
        try:
            with open(f"{self.folder}/{run_id}/{RECORD}", "rb", buffering=0) as file:
                run = jsontext.decode_record(file.read(), Run, f"{self._label}/{run_id}/{RECORD}")
            check_record(run)
        except (FileNotFoundError, msgspec.DecodeError, ValueError) as error:
            raise self._damaged(run_id, self.folder / run_id / RECORD, str(error)) from None
        return run

    def _damaged(self, run_id: str, path: Path, why: str) -> IntegrityError:
        return IntegrityError(
            f"the evidence {self._workspace.label(path)} is damaged: {why}",
            f"Restore it, or remove that run with `upstreamer clean --run {run_id}`.",
        )
