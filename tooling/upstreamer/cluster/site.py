"""What submitting, following and collecting a job need of the machine that prepares it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from upstreamer.base.errors import UnavailableError, UpstreamerError
from upstreamer.cluster.profile import Profile
from upstreamer.evidence.jobs import PendingJob, StagedRun
from upstreamer.evidence.run import Run
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.harness.shared.reports import RankProgress
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.workspace.context import Context
from upstreamer.workspace.needs import Needs


@dataclass(frozen=True)
class Cluster:
    """A profile, with what it leaves open filled in by its site."""

    profile: Profile
    scheduler: str
    name: str  # what the scheduler calls the cluster
    shared: str
    python: str | None


class NotQueuedError(Exception):
    """One of a job's tasks could not be prepared, so the job was given up."""

    def __init__(self, task: StagedRun, error: UpstreamerError) -> None:
        self.task, self.error = task, error


@dataclass(frozen=True)
class JobStatus:
    job: PendingJob
    over: bool
    state: str | None = None  # as the scheduler names it, if that knows the job
    reason: str | None = None
    id: str | None = None
    hopeless: str | None = None  # why it can never start
    error: UnavailableError | None = None  # why nothing can be said
    not_queued: NotQueuedError | None = None

    @property
    def summary(self) -> str:
        words = (self.state or "no longer in the queue").lower().replace("_", " ")
        return f"{self.job.label}: {words}{f' ({self.reason})' if self.reason else ''}"


@dataclass(frozen=True)
class News:
    """What a job has done since its site was last asked."""

    lines: list[str]
    ranks: list[RankProgress]
    has_advanced: bool  # its script has got further, so its state may have changed


class Site(Protocol):
    """Every method but `look` raises UnavailableError if the site cannot be reached."""

    silence_seconds: float  # how long a follower goes on trying when it gets no answer

    def open(self, profile: Profile) -> Cluster:
        """Asks the scheduler at once, so that nothing is installed for an absent cluster."""

    def options_for(self, on: Cluster, options: RunOptions, needs: Needs) -> list[RunOptions]:
        """For each of the site's interpreters that is to run."""

    def submit(
        self, context: Context, on: Cluster, job: PendingJob, recorders: Sequence[Recorder]
    ) -> PendingJob:
        """Give the job a task for each recorder, store its record, and start it on its way.

        Raises NotQueuedError, or else `look` has that later.
        """

    def look(self, jobs: Sequence[PendingJob]) -> list[JobStatus]:
        """One that can never start is cancelled."""

    def news(self, job: PendingJob, logs: bool) -> News:
        """With `logs`, the lines include all that the ranks print."""

    def cancel(self, job: PendingJob) -> None: ...

    def has_folder(self, job: PendingJob) -> bool: ...

    def read(self, status: JobStatus, task: int, logs: Path) -> tuple[Run, list[Fingerprint]]:
        """A task's run, and the secrets that it may hold. Its logs are put in `logs`."""

    def remove_folder(self, job: PendingJob) -> None: ...
