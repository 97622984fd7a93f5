"""Follows jobs through the queue, all with one request, and shows what their ranks do."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base.errors import UnavailableError
from upstreamer.base.locks import Say
from upstreamer.cluster.job_folder import JobFolder, read_reports
from upstreamer.cluster.profile import SCHEDULERS
from upstreamer.cluster.scheduler import Queued
from upstreamer.evidence.jobs import PendingJob
from upstreamer.harness.shared.messages import Tail
from upstreamer.harness.shared.reports import RankProgress, Starting
from upstreamer.validate.build_run import news_of

Show = Callable[[Mapping[str, Sequence[RankProgress]]], None]
_FILES_SECONDS = 0.25
# The controller serves everyone, so it is asked less often as a wait grows long.
_QUEUE_SECONDS, _QUEUE_SHARE, _QUEUE_MOST_SECONDS = 0.5, 0.1, 30.0
_SILENCE_SECONDS = 600.0


@dataclass(frozen=True)
class JobStatus:
    job: PendingJob
    over: bool
    state: str | None = None  # as the scheduler names it, if that knows the job
    reason: str | None = None
    id: str | None = None
    hopeless: str | None = None  # why it can never start
    error: UnavailableError | None = None  # why nothing can be said

    @property
    def summary(self) -> str:
        words = (self.state or "no longer in the queue").lower().replace("_", " ")
        return f"{self.job.label}: {words}{f' ({self.reason})' if self.reason else ''}"


def look(jobs: Sequence[PendingJob]) -> list[JobStatus]:
    """Ask the scheduler about these jobs. One that can never start is cancelled."""
    try:
        asked = {job.scheduler for job in jobs if any(task.trees for task in job.tasks)}
        queue = {name: queued for key in asked for name, queued in SCHEDULERS[key].queue().items()}
        return [_status(job, queue.get(job.name)) for job in jobs]
    except UnavailableError as error:
        return [
            JobStatus(job, True) if _is_whole(job) else JobStatus(job, False, error=error)
            for job in jobs
        ]


def _is_whole(job: PendingJob) -> bool:
    stages = JobFolder(Path(job.folder)).stages()
    return all(stages.get(f"task-{n}") == "0" for n, task in enumerate(job.tasks) if task.trees)


def _status(job: PendingJob, queued: Queued | None) -> JobStatus:
    scheduler = SCHEDULERS[job.scheduler]
    if queued is None:
        if _is_whole(job) or (here := scheduler.cluster_name()) == job.site:
            return JobStatus(job, True)
        there = f"the {scheduler.name} cluster {job.site}"
        message = f"{job.label} went to {there}, and this is {here}"
        return JobStatus(job, False, error=UnavailableError(message, "Collect it there."))
    if why := scheduler.why_never_starts(queued):
        scheduler.cancel(job.name)
        hopeless = f"can never start: {why}"
        return JobStatus(job, True, "CANCELLED", queued.reason, queued.id, hopeless)
    if queued.succeeded and _is_on_its_way(job):
        return JobStatus(job, False, queued.state, "its files have not arrived yet", queued.id)
    return JobStatus(job, queued.has_ended, queued.state, queued.reason, queued.id)


def _is_on_its_way(job: PendingJob) -> bool:
    stages = JobFolder(Path(job.folder)).stages()
    return Path(job.folder).exists() and not ("ended" in stages or _is_whole(job))


def watch(
    jobs: Sequence[PendingJob], say: Say, show: Show, patience: float, *, logs: bool
) -> Iterator[JobStatus]:
    """Each job once: when it is over, or as it stands when `patience` runs out.

    With `logs`, every line of every rank is said, and not only shown while it is the last.
    """
    followed = {job.name: _Follower(job, say, logs) for job in jobs}
    began = answered = asked = time.monotonic()
    due, told = began, None
    try:
        while followed:
            ranks = {follower.job.label: follower.catch_up() for follower in followed.values()}
            show({label: progress for label, progress in ranks.items() if progress})
            now = time.monotonic()
            if [follower for follower in followed.values() if follower.note_stages()]:
                asked, due = now, min(due, now + _QUEUE_SECONDS)
            if now < min(due, began + patience):
                time.sleep(_FILES_SECONDS)
                continue
            due = now + min(max(_QUEUE_SECONDS, (now - asked) * _QUEUE_SHARE), _QUEUE_MOST_SECONDS)
            for status in look([follower.job for follower in followed.values()]):
                followed[status.job.name].tell(status)
                answered = answered if status.error else now
                # A controller comes back from a restart; what has a hint needs the user.
                stuck = status.error and (status.error.hint or now - answered > _SILENCE_SECONDS)
                if status.over or stuck or now >= began + patience:
                    del followed[status.job.name]
                    show({})
                    yield status
                elif status.error and status.error.message != told:
                    say(f"{(told := status.error.message)}; trying again")
    finally:
        show({})


class _Follower:
    def __init__(self, job: PendingJob, say: Say, logs: bool) -> None:
        self.job, self._say, self._wants_logs = job, say, logs
        self._ranks: list[Tail] = []
        self._folder = JobFolder(Path(job.folder))
        self._log = Tail(self._folder.log)
        self._tasks = {n: self._folder.reports(n) for n, task in enumerate(job.tasks) if task.trees}
        self._stages: dict[str, str] = {}
        self._told = ""

    def note_stages(self) -> bool:
        """Returns whether the job's script has got further since the last call."""
        before, self._stages = self._stages, self._folder.stages()
        return before != self._stages

    def catch_up(self) -> list[RankProgress]:
        self._say_lines(self._log, "")
        for index, tail in self._tasks.items():
            for report in read_reports(tail):
                self._say_logs()
                if news := news_of(self.job.tasks[index], report):
                    self._say(news)
                if isinstance(report, Starting) and self._wants_logs:
                    ranks = range(self.job.tasks[index].validation.ranks)
                    self._ranks = [Tail(Path(report.logs, f"rank-{n}.log")) for n in ranks]
        self._say_logs()
        running = [index for index in self._tasks if f"task-{index}" not in self._stages]
        return self._folder.progress(running[0]) if running else []

    def _say_logs(self) -> None:
        for rank, tail in enumerate(self._ranks):
            self._say_lines(tail, f"rank {rank} ")

    def _say_lines(self, tail: Tail, whose: str) -> None:
        for line in tail.lines():
            self._say(f"{self.job.series}: {whose}| {line.decode(errors='replace').rstrip()}")

    def tell(self, status: JobStatus) -> None:
        if status.over:
            self.catch_up()
        if self._tasks and not status.error and status.summary != self._told:
            self._told = status.summary
            self._say(f"{self.job.series}: {status.summary}")
