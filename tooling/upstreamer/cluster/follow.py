"""Follows jobs through their queues, and shows what their ranks do."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress

from upstreamer.base.errors import UnavailableError
from upstreamer.base.locks import Say
from upstreamer.cluster.site import JobStatus, News
from upstreamer.cluster.sites import Sites
from upstreamer.evidence.jobs import PendingJob
from upstreamer.harness.shared.reports import RankProgress

Show = Callable[[Mapping[str, Sequence[RankProgress]]], None]
_FILES_SECONDS = 0.25
# The controller serves everyone, so it is asked less often as a wait grows long.
_QUEUE_SECONDS, _QUEUE_SHARE, _QUEUE_MOST_SECONDS = 0.5, 0.1, 30.0
_NO_NEWS = News([], [], has_advanced=False)


def watch(
    sites: Sites, jobs: Sequence[PendingJob], say: Say, show: Show, patience: float, *, logs: bool
) -> Generator[JobStatus, None, None]:
    """Each job once: when it is over, or as it stands when `patience` runs out.

    With `logs`, every line of every rank is said, and not only shown while it is the last.
    """
    followed = {job.name: _Follower(sites, job, say, logs) for job in jobs}
    began = due = advanced = time.monotonic()
    try:
        while followed:
            news = {follower.job.label: follower.catch_up() for follower in followed.values()}
            show({label: of_job.ranks for label, of_job in news.items() if of_job.ranks})
            now = time.monotonic()
            if any(of_job.has_advanced for of_job in news.values()):
                advanced, due = now, min(due, now + _QUEUE_SECONDS)
            if now < min(due, began + patience):
                time.sleep(_FILES_SECONDS)
                continue
            pause = max(_QUEUE_SECONDS, (now - advanced) * _QUEUE_SHARE)
            due = now + min(pause, _QUEUE_MOST_SECONDS)
            for status in sites.look([follower.job for follower in followed.values()]):
                follower = followed[status.job.name]
                follower.tell(status)
                if status.over or follower.is_stuck or now >= began + patience:
                    del followed[status.job.name]
                    show({})
                    yield status
    finally:
        show({})


class _Follower:
    def __init__(self, sites: Sites, job: PendingJob, say: Say, logs: bool) -> None:
        self.job, self._site, self._say, self._wants_logs = job, sites.of(job), say, logs
        self._told = ""
        self._silent_since: float | None = None
        self.is_stuck = False

    def catch_up(self) -> News:
        news = _NO_NEWS
        with suppress(UnavailableError):  # the next look at the queue will tell of that
            news = self._site.news(self.job, self._wants_logs)
        for line in news.lines:
            self._say(line)
        return news

    def tell(self, status: JobStatus) -> None:
        if status.over:
            self.catch_up()
        if error := status.error:
            self._silent_since = self._silent_since or time.monotonic()
            is_long = time.monotonic() - self._silent_since > self._site.silence_seconds
            self.is_stuck = is_long or error.hint is not None  # what has a hint needs the user
            if not self.is_stuck:
                self._say_once(f"{error.message}; trying again")
            return
        self._silent_since = None
        if status.state or any(task.trees for task in self.job.tasks):
            self._say_once(f"{self.job.series}: {status.summary}")

    def _say_once(self, text: str) -> None:
        if text != self._told:
            self._say(text)
        self._told = text
