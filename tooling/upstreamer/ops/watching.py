"""Follows jobs through the queue, all with one request, and shows what their ranks do."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from upstreamer.adapters.launch import slurm
from upstreamer.adapters.launch.batch import JobFolder, Tail
from upstreamer.adapters.launch.reports import RankProgress, Report, Starting
from upstreamer.base.locks import Say
from upstreamer.model.errors import UnavailableError
from upstreamer.model.pending import Pending
from upstreamer.ops.concluding import news_of

Show = Callable[[Mapping[str, Sequence[RankProgress]]], None]
_FILES_SECONDS = 0.25
# The controller serves everyone, so it is asked less often as a wait grows long.
_QUEUE_SECONDS, _QUEUE_SHARE, _QUEUE_MOST_SECONDS = 0.5, 0.1, 30.0
_SILENCE_SECONDS = 600.0


@dataclass(frozen=True)
class Seen:
    job: Pending
    over: bool
    state: str | None = None  # as Slurm names it, if that knows the job
    reason: str | None = None
    id: str | None = None
    hopeless: str | None = None
    error: UnavailableError | None = None  # why nothing can be said

    @property
    def summary(self) -> str:
        words = (self.state or "no longer in the queue").lower().replace("_", " ")
        return f"{self.job.label}: {words}{f' ({self.reason})' if self.reason else ''}"


def look(jobs: Sequence[Pending]) -> list[Seen]:
    """A job that can never start is cancelled."""
    try:
        queue = slurm.queue() if any(map(_was_submitted, jobs)) else {}
        return [_seen(job, queue.get(job.name)) for job in jobs]
    except UnavailableError as error:
        return [
            Seen(job, True) if _is_whole(job) else Seen(job, False, error=error) for job in jobs
        ]


def _was_submitted(job: Pending) -> bool:
    return any(task.trees for task in job.tasks)


def _is_whole(job: Pending) -> bool:
    stages = JobFolder(Path(job.folder)).stages()
    return all(stages.get(f"task-{n}") == "0" for n, task in enumerate(job.tasks) if task.trees)


def _seen(job: Pending, queued: slurm.Queued | None) -> Seen:
    if queued is None:
        if _is_whole(job) or (here := slurm.cluster_name()) == job.slurm_cluster:
            return Seen(job, True)
        message = f"{job.label} went to the Slurm cluster {job.slurm_cluster}, and this is {here}"
        return Seen(job, False, error=UnavailableError(message, "Collect it there."))
    if hopeless := queued.never_starts:
        slurm.cancel(job.name)
        return Seen(job, True, "CANCELLED", queued.reason, queued.id, hopeless)
    if queued.state == "COMPLETED" and _is_on_its_way(job):
        return Seen(job, False, queued.state, "its files have not arrived yet", queued.id)
    reason = queued.reason if queued.state == "PENDING" and queued.reason != "None" else None
    return Seen(job, queued.state in slurm.ENDINGS, queued.state, reason, queued.id)


def _is_on_its_way(job: Pending) -> bool:
    stages = JobFolder(Path(job.folder)).stages()
    return Path(job.folder).exists() and not ("ended" in stages or _is_whole(job))


def watch(
    jobs: Sequence[Pending], say: Say, show: Show, patience: float, *, logs: bool
) -> Iterator[Seen]:
    """Each job once: when it is over, or as it stands when `patience` runs out.

    With `logs`, every line of every rank is said, and not only shown while it is the last.
    """
    followed = {job.name: _Follower(job, say, logs) for job in jobs}
    began = answered = asked = time.monotonic()
    due, told = began, None
    try:
        while followed:
            ranks = {each.job.label: each.catch_up() for each in followed.values()}
            show({label: found for label, found in ranks.items() if found})
            now = time.monotonic()
            if any([each.has_moved() for each in followed.values()]):  # noqa: C419
                asked, due = now, min(due, now + _QUEUE_SECONDS)
            if now < min(due, began + patience):
                time.sleep(_FILES_SECONDS)
                continue
            due = now + min(max(_QUEUE_SECONDS, (now - asked) * _QUEUE_SHARE), _QUEUE_MOST_SECONDS)
            for seen in look([each.job for each in followed.values()]):
                followed[seen.job.name].tell(seen)
                answered = answered if seen.error else now
                # A controller comes back from a restart; what has a hint needs the user.
                stuck = seen.error and (seen.error.hint or now - answered > _SILENCE_SECONDS)
                if seen.over or stuck or now >= began + patience:
                    del followed[seen.job.name]
                    show({})
                    yield seen
                elif seen.error and seen.error.message != told:
                    say(f"{(told := seen.error.message)}; trying again")
    finally:
        show({})


class _Follower:
    def __init__(self, job: Pending, say: Say, logs: bool) -> None:
        self.job, self._say, self._wants_logs = job, say, logs
        self._ranks: list[Tail] = []
        self._folder = JobFolder(Path(job.folder))
        self._log = Tail(self._folder.log)
        self._tasks = {n: self._folder.reports(n) for n, task in enumerate(job.tasks) if task.trees}
        self._stages: dict[str, str] = {}
        self._told = ""

    def has_moved(self) -> bool:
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

    def tell(self, seen: Seen) -> None:
        if seen.over:
            self.catch_up()
        if self._tasks and not seen.error and seen.summary != self._told:
            self._told = seen.summary
            self._say(f"{self.job.series}: {seen.summary}")


def read_reports(tail: Tail) -> Iterator[Report]:
    """Up to the first damaged one, which a node that went down may leave."""
    decoder = msgspec.json.Decoder(Report)
    for line in tail.lines():
        try:
            yield decoder.decode(line)
        except msgspec.DecodeError:
            return
