"""Recorded runs: `.upstreamer/evidence/UPSTREAM/NAME/RUN/`, written whole and never changed."""

import secrets
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

import msgspec

from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files
from upstreamer.model.errors import InputError, IntegrityError
from upstreamer.model.evidence import Hashed, Run
from upstreamer.model.series import FORMAT

_RECORD = "run.json"


class _Versioned(msgspec.Struct):
    format: int


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


class EvidenceStore:
    def __init__(self, workspace: Workspace, series: str) -> None:
        self._workspace = workspace
        self.folder = workspace.evidence / series

    def recording(self, run_id: str, elsewhere: Path | None) -> AbstractContextManager[Path]:
        """A folder for the logs and the record. It appears under its name when it is whole."""
        return files.staged((elsewhere or self.folder) / run_id)

    @staticmethod
    def write(folder: Path, run: Run) -> None:
        files.write_atomic(folder / _RECORD, msgspec.json.format(msgspec.json.encode(run)) + b"\n")

    def run_ids(self) -> list[str]:
        found = self.folder.iterdir() if self.folder.is_dir() else ()
        return sorted(each.name for each in found if each.name[0] != "." and each.is_dir())

    def runs(self) -> list[Run]:
        """Oldest first. A damaged record is an error: passing over it could hide a failure."""
        return sorted(map(self._read, self.run_ids()), key=lambda run: run.finished)

    def read_log(self, run: Run, log: Hashed) -> str:
        path = self.folder / run.id / log.name
        if not path.is_file() or files.sha256_of(path) != log.sha256:
            raise self._damaged(run.id, path, "it is not the log that the run recorded")
        return path.read_bytes().decode(errors="replace")

    def _read(self, run_id: str) -> Run:
        path = self.folder / run_id / _RECORD
        try:
            data = path.read_bytes()
            if (version := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
                label = self._workspace.label(path)
                raise InputError(f"{label} has format {version}, which needs a newer upstreamer")
            return msgspec.json.decode(data, type=Run)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeError) as error:
            raise self._damaged(run_id, path, str(error)) from None

    def _damaged(self, run_id: str, path: Path, why: str) -> IntegrityError:
        return IntegrityError(
            f"the evidence {self._workspace.label(path)} is damaged: {why}",
            f"Restore it, or remove that run with `upstreamer clean --run {run_id}`.",
        )
