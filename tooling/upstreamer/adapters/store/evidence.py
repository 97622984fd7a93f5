"""Recorded runs: `.upstreamer/evidence/UPSTREAM/NAME/RUN/`, written whole and never changed."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import msgspec

from upstreamer.adapters.store import records
from upstreamer.adapters.store.answers import RECORD
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files
from upstreamer.model import overrides
from upstreamer.model.errors import IntegrityError
from upstreamer.model.evidence import Hashed, Run
from upstreamer.model.names import leaves_tree
from upstreamer.model.series import as_recorded

# Lists runs that do not count, while several come or go. Part of a pool could pass for a fix.
_IN_TRANSIT = ".in-transit"


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


def check_settings(run: Run) -> None:
    """Raises ValueError for a run that cannot be judged as it ran."""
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
    ranks = (rank for pair in run.pairs for rank in (*pair.before.ranks, *pair.after.ranks))
    return [rank.log for rank in ranks if rank.log]


def oldest_first(runs: Sequence[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.finished, run.id))


class EvidenceStore:
    def __init__(self, workspace: Workspace, series: str) -> None:
        self._workspace = workspace
        self.folder = workspace.evidence / series
        self._label = workspace.label(self.folder)

    def recording(self, run_id: str, elsewhere: Path | None) -> AbstractContextManager[Path]:
        """A folder for the logs and the record. It appears under its name when it is whole."""
        return files.staged((elsewhere or self.folder) / run_id)

    @staticmethod
    def write(folder: Path, run: Run) -> None:
        files.write_atomic(folder / RECORD, msgspec.json.format(msgspec.json.encode(run)) + b"\n")

    def run_ids(self) -> list[str]:
        while self.folder.is_dir():
            with os.scandir(self.folder) as entries:
                found = {each.name: each.is_dir() for each in entries}
            hidden = self._in_transit()
            if (hidden is not None) == (_IN_TRANSIT in found):  # else it came or went meanwhile
                folders = (name for name in found if name[0] != "." and found[name])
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
        found = oldest_first([self.read(run_id) for run_id in self.run_ids()])
        # A copy of a run's folder, as a backup or a sync tool makes, is no further repeat.
        return [run for run, _ in groupby(found)]

    def read_log(self, run: Run, log: Hashed) -> str:
        path = self.folder / run.id / log.name
        if leaves_tree(log.name) or not path.is_file() or files.sha256_of(path) != log.sha256:
            raise self._damaged(run.id, path, "it is not the log that the run recorded")
        return path.read_bytes().decode(errors="replace")

    def read(self, run_id: str) -> Run:
        try:
            with open(f"{self.folder}/{run_id}/{RECORD}", "rb", buffering=0) as file:
                run = records.decode(file.read(), Run, f"{self._label}/{run_id}/{RECORD}")
            check_settings(run)
            if run.finished.tzinfo is None:
                raise ValueError("its time has no time zone")
        except (FileNotFoundError, msgspec.DecodeError, ValueError) as error:
            raise self._damaged(run_id, self.folder / run_id / RECORD, str(error)) from None
        return run

    def _damaged(self, run_id: str, path: Path, why: str) -> IntegrityError:
        return IntegrityError(
            f"the evidence {self._workspace.label(path)} is damaged: {why}",
            f"Restore it, or remove that run with `upstreamer clean --run {run_id}`.",
        )
