"""Jobs that were submitted and not yet collected: `.upstreamer/jobs/UPSTREAM/NAME/JOB.json`."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from upstreamer.adapters.store import records
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files, locks
from upstreamer.base.locks import Say
from upstreamer.model.errors import IntegrityError
from upstreamer.model.pending import Pending

FOLDERS = "upstreamer-jobs"  # in a shared folder, next to its cache


class JobStore:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = workspace.state / "jobs"

    def series_names(self) -> list[str]:
        return sorted({"/".join(path.parts[-3:-1]) for path in self._folder.glob("*/*/*.json")})

    def pending(self, series: str) -> list[Pending]:
        """Oldest first. This reads the workspace alone, and does not ask Slurm."""
        found = []
        for path in self.folder(series).glob("*.json"):
            with suppress(FileNotFoundError):  # collected meanwhile
                found.append(self._read(path))
        return sorted(found, key=lambda job: job.submitted)

    def _read(self, path: Path) -> Pending:
        data, label = path.read_bytes(), self._workspace.label(path)
        try:
            return records.decode(data, Pending, label)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise IntegrityError(
                f"the job's record {label} is damaged: {error}",
                f"Remove it, and cancel the job with `scancel --name {path.stem}`.",
            ) from None

    def folder(self, series: str) -> Path:
        return self._folder / series

    def write(self, job: Pending) -> None:
        files.write_atomic(self._file(job), msgspec.json.encode(job) + b"\n")

    def has(self, job: Pending) -> bool:
        return self._file(job).exists()

    def remove(self, job: Pending) -> None:
        """With its folder, unless NFS keeps a file that a node still has open."""
        with suppress(OSError):
            files.remove_atomic(Path(job.folder))
        self._file(job).unlink(missing_ok=True)

    def lock(self, series: str, say: Say) -> AbstractContextManager[None]:
        """Held while a job of the series is handed to Slurm, or collected."""
        path = self._workspace.state / "locks" / f"jobs-{series.replace('/', '+')}.lock"
        return locks.exclusive(path, f"the jobs of {series}", say)

    def _file(self, job: Pending) -> Path:
        return self.folder(job.series) / f"{job.name}.json"


def folders_beside(cache_root: Path) -> list[Path]:
    """Of the uncollected jobs, from any workspace, that may run in this cache's environments."""
    return sorted((cache_root.parent / FOLDERS).glob("[!.]*"))
