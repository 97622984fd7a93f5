"""Jobs that were submitted and not yet collected: `.upstreamer/jobs/UPSTREAM/NAME/JOB.json`.

A later release may collect them: add fields with defaults, and never rename one in the file.
"""

from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct, field

from upstreamer.base import files, jsontext, locks
from upstreamer.base.errors import IntegrityError
from upstreamer.base.locks import Say
from upstreamer.evidence.run import Run
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.patches.deleted_tests import TestFile
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Validation

FOLDERS = "upstreamer-jobs"  # in a shared folder, next to its cache


class StagedRun(Struct, frozen=True, kw_only=True):
    """All that it takes to turn the harness's reports into a run."""

    run: Run  # as far as it is known beforehand
    validation: Validation  # with the overrides that the run stores
    trees: dict[str, str] = {}  # by side; none if there is nothing to launch
    absent: dict[str, set[str]] = {}  # the packages that only the other side has
    seeds: tuple[int, ...] = ()
    files: dict[str, str] = {}  # the workspace's files that the program is given
    secrets: tuple[Fingerprint, ...] = ()  # of the shell and the command that submitted it
    lent_tests: tuple[str, ...] = ()  # changed test files that the before side got by default
    test_files: dict[str, TestFile] = {}  # those that the patches change
    added_names: set[str] = set()  # that the patches define, outside the tests


class SshAddress(Struct, frozen=True):
    """What it takes to reach a job's machine again, whatever becomes of its profile."""

    host: str
    shared: str  # as the profile has it
    python: str | None


class PendingJob(Struct, frozen=True, kw_only=True):
    """One series' job on a cluster, until it is collected."""

    format: int
    name: str  # unique, where a scheduler's ids start again
    id: str | None = None
    series: str
    cluster: str  # the profile's name
    scheduler: str = "slurm"
    site: str = field(name="slurm_cluster")  # what the scheduler calls it
    address: SshAddress | None = None  # of the machine that has its folder, if that is another
    folder: str
    submitted: datetime
    tasks: tuple[StagedRun, ...]
    describe: bool = False  # as `run` does
    is_partial: bool = False  # its validations were named, so the series may have others
    is_trial: bool = False  # its run is no evidence

    @property
    def label(self) -> str:
        return f"job {self.id or self.name} on {self.cluster}"


class JobStore:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = workspace.state / "jobs"

    def series_names(self) -> list[str]:
        return sorted({"/".join(path.parts[-3:-1]) for path in self._folder.glob("*/*/*.json")})

    def pending(self, series: str) -> list[PendingJob]:
        """Oldest first. This reads the workspace alone, and does not ask the scheduler."""
        jobs = []
        for path in self.folder(series).glob("*.json"):
            with suppress(FileNotFoundError):  # collected meanwhile
                jobs.append(self._read(path))
        return sorted(jobs, key=lambda job: job.submitted)

    def _read(self, path: Path) -> PendingJob:
        data, label = path.read_bytes(), self._workspace.label(path)
        try:
            return jsontext.decode_record(data, PendingJob, label)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise IntegrityError(
                f"the job's record {label} is damaged: {error}",
                f"Remove it, and cancel the job with `scancel --name {path.stem}`.",
            ) from None

    def folder(self, series: str) -> Path:
        return self._folder / series

    def write(self, job: PendingJob) -> None:
        files.write_atomic(self._file(job), msgspec.json.encode(job) + b"\n")

    def has(self, job: PendingJob) -> bool:
        return self._file(job).exists()

    def remove(self, job: PendingJob) -> None:
        self._file(job).unlink(missing_ok=True)

    def lock(self, series: str, say: Say) -> AbstractContextManager[None]:
        """Held while a job of the series is submitted, or collected."""
        path = self._workspace.state / "locks" / f"jobs-{series.replace('/', '+')}.lock"
        return locks.exclusive(path, f"the jobs of {series}", say)

    def _file(self, job: PendingJob) -> Path:
        return self.folder(job.series) / f"{job.name}.json"


def folders_beside(cache_root: Path) -> list[Path]:
    """Of the uncollected jobs, from any workspace, that may run in this cache's environments."""
    return sorted((cache_root.parent / FOLDERS).glob("[!.]*"))
