"""Reads what a running job has written to its folder, for the user who follows it."""

from pathlib import Path

from upstreamer.cluster.job_folder import JobFolder, read_reports
from upstreamer.cluster.site import News
from upstreamer.evidence.jobs import PendingJob
from upstreamer.harness.shared.messages import Tail
from upstreamer.harness.shared.reports import Starting
from upstreamer.validate.build_run import news_of


class NewsReader:
    def __init__(self, job: PendingJob) -> None:
        self._job, self._folder = job, JobFolder(Path(job.folder))
        self._log = Tail(self._folder.log)
        self._tasks = {n: self._folder.reports(n) for n, task in enumerate(job.tasks) if task.trees}
        self._ranks: list[Tail] = []
        self._stages: dict[str, str] = {}

    def read(self, logs: bool) -> News:
        earlier, self._stages = self._stages, self._folder.stages()
        lines = self._lines(self._log, "")
        for index, tail in self._tasks.items():
            for report in read_reports(tail):
                lines += self._printed_by_ranks() if logs else []
                if news := news_of(self._job.tasks[index], report):
                    lines.append(news)
                if isinstance(report, Starting):
                    ranks = range(self._job.tasks[index].validation.ranks)
                    self._ranks = [Tail(Path(report.logs, f"rank-{n}.log")) for n in ranks]
        lines += self._printed_by_ranks() if logs else []
        running = [index for index in self._tasks if f"task-{index}" not in self._stages]
        progress = self._folder.progress(running[0]) if running else []
        return News(lines, progress, has_advanced=earlier != self._stages)

    def _printed_by_ranks(self) -> list[str]:
        tails = enumerate(self._ranks)
        return [line for rank, tail in tails for line in self._lines(tail, f"rank {rank} ")]

    def _lines(self, tail: Tail, whose: str) -> list[str]:
        texts = (line.decode(errors="replace").rstrip() for line in tail.lines())
        return [f"{self._job.series}: {whose}| {text}" for text in texts]
