"""Gathers a job's reports, as they come, into the pairs of a run."""

from pathlib import Path

from upstreamer.adapters.launch.reports import (
    Cold,
    HostReport,
    NodeReport,
    NodesReport,
    Report,
    SideReport,
    Starting,
    Steady,
)
from upstreamer.adapters.launch.sides import cut_short, read_side, unusable
from upstreamer.model.declared import as_declared
from upstreamer.model.evidence import SIDES, Cause, Pair, Side
from upstreamer.model.pending import Staged


class Collector:
    def __init__(self, staged: Staged, logs: Path) -> None:
        self._staged, self._logs = staged, logs
        self.host: HostReport | None = None
        self.nodes: list[NodeReport] = []
        self.cold: str | None = None
        self.backends: set[str] = set()
        self.files = set(staged.files.items())  # workspace paths, with the hash that ran
        self.saw_the_tree = False
        self._sides: dict[tuple[int, str], Side] = {}
        self._running: Starting | None = None
        self._unsettled: tuple[int, str] | None = None

    def add(self, report: Report) -> None:
        if isinstance(report, HostReport):
            self.host = report
        elif isinstance(report, NodesReport):
            self.nodes = report.nodes
        elif isinstance(report, Cold):
            self.cold = report.why
        elif isinstance(report, Starting):
            self._running = report
        elif isinstance(report, Steady):
            self._unsettled = None
        elif isinstance(report, SideReport):
            staged, self._running = self._staged, None
            tree, absent = staged.trees[report.side], staged.absent[report.side]
            side = read_side(report, staged.validation, tree, absent, self._logs)
            self._unsettled = report.pair, report.side
            self._sides[self._unsettled] = side
            self.backends.update(*(event["backends"] for event in report.of_kind("finished")))
            self.files.update((event["path"], event["sha256"]) for event in report.of_kind("file"))
            self.saw_the_tree = self.saw_the_tree or bool(report.of_kind("tree"))

    @property
    def is_whole(self) -> bool:
        return len(self._sides) == len(self._staged.seeds) * len(self._staged.trees)

    def void(self, cause: Cause) -> None:
        """The job did not run to its end, so no side counts, but for a failure that is not the bug.

        Even that does not if it came at the very end, since the same signal may have caused it.
        """
        for key, side in self._sides.items():
            if key == self._unsettled or not self._tells_against(key[1], side):
                self._sides[key] = Side(
                    status="error", cause=cause, tree=side.tree, ranks=side.ranks
                )
        if running := self._running:
            ranks = cut_short(running, self._logs)
            tree = self._staged.trees[running.side]
            side = Side(status="error", cause=cause, tree=tree, ranks=ranks)
            self._sides[running.pair, running.side] = side

    def _tells_against(self, name: str, side: Side) -> bool:
        validation = self._staged.validation
        expected = name == "before" and validation.role == "proof" and as_declared(validation, side)
        return side.status == "failed" and not expected

    def pairs(self, failure: Cause) -> list[Pair]:
        """Up to the first with a side that did not run, for which `failure` is the reason."""
        found, trees = [], self._staged.trees
        for index, seed in enumerate(self._staged.seeds):
            before, after = (
                self._sides.get((index, name))
                or unusable(failure.kind, failure.message, trees[name])
                if name in trees
                else Side(status="skipped")
                for name in SIDES
            )
            found.append(Pair(before, after, seed))
            if any((index, name) not in self._sides for name in trees):
                break
        return found
