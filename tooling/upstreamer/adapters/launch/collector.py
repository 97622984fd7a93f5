"""Gathers a job's reports, as they come, into the pairs of a run."""

from collections.abc import Callable
from pathlib import Path

from upstreamer.adapters.launch.job import Prepared
from upstreamer.adapters.launch.reports import Cold, HostReport, Report, SideReport
from upstreamer.adapters.launch.sides import read_side, unusable
from upstreamer.model.evidence import SIDES, Pair, Side
from upstreamer.model.series import Validation


class Collector:
    def __init__(
        self, prepared: Prepared, validation: Validation, logs: Path, show: Callable[[Report], None]
    ) -> None:
        self._prepared, self._validation, self._logs, self._show = prepared, validation, logs, show
        self.host: HostReport | None = None
        self.cold: str | None = None
        self.backends: set[str] = set()
        self.files: set[tuple[str, str]] = set()  # workspace paths, with the hash that ran
        self.saw_the_tree = False
        self._sides: dict[tuple[int, str], Side] = {}

    def add(self, report: Report) -> None:
        self._show(report)
        if isinstance(report, HostReport):
            self.host = report
        elif isinstance(report, Cold):
            self.cold = report.why
        elif isinstance(report, SideReport):
            tree, absent = self._prepared.trees[report.side], self._prepared.absent[report.side]
            side = read_side(report, self._validation, tree, absent, self._logs)
            self._sides[report.pair, report.side] = side
            self.backends.update(*(event["backends"] for event in report.of_kind("finished")))
            self.files.update((event["path"], event["sha256"]) for event in report.of_kind("file"))
            self.saw_the_tree = self.saw_the_tree or bool(report.of_kind("tree"))

    def pairs(self, failure: str) -> list[Pair]:
        """Up to the first with a side that did not run, for which `failure` is the reason."""
        found, trees = [], self._prepared.trees
        for index, seed in enumerate(self._prepared.job["seeds"]):
            before, after = (
                self._sides.get((index, name)) or unusable("launch", failure, trees[name])
                if name in trees
                else Side(status="skipped")
                for name in SIDES
            )
            found.append(Pair(before, after, seed))
            if any((index, name) not in self._sides for name in trees):
                break
        return found
