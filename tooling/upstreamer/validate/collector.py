"""Gathers a job's reports, as they come, into the pairs of a run."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from upstreamer.evidence.expected_failure import as_declared
from upstreamer.evidence.jobs import StagedRun
from upstreamer.evidence.run import SIDES, Cause, Pair, Side
from upstreamer.harness.shared import events, reports
from upstreamer.harness.shared.job import CONTROL
from upstreamer.validate import inputs
from upstreamer.validate.new_names import NewNames
from upstreamer.validate.passing import failed_imports
from upstreamer.validate.sides import cut_short, read_side, unusable


class BeforeFacts(msgspec.Struct):
    """What a later run must know, beside the side's record, to reuse a before side."""

    failed_imports: set[str] = set()  # of patched modules
    loaded: set[str] = set()
    added_names: set[str] | None = None  # those of the patches, if the side lacked any name
    workspace_was_written: bool = False  # by any side


class Collector:
    def __init__(self, staged: StagedRun, logs: Path) -> None:
        self._staged, self.logs = staged, logs
        self.host: reports.HostReport | None = None
        self.nodes: list[reports.NodeReport] = []
        self.why_not_forked: str | None = None
        self.backends: set[str] = set()
        self.saw_the_tree = False
        # The changed source files that the before side and the after side loaded.
        self.loaded: dict[str, set[str]] = {name: set() for name in SIDES}
        self._hashes = set(staged.files.items())  # workspace paths, with the hash that ran
        self._accesses: list[dict[str, reports.Access]] = []
        self.before = BeforeFacts(loaded=self.loaded["before"])
        self._sides: dict[tuple[int, str], Side] = {}
        self._ended_early = False
        self._running: reports.Starting | None = None
        self._unsettled: tuple[int, str] | None = None  # the last side, until the job outlives it

    def add(self, report: reports.Report) -> None:
        if isinstance(report, reports.HostReport):
            self.host = report
        elif isinstance(report, reports.NodesReport):
            self.nodes = report.nodes
        elif isinstance(report, reports.ForkAbandoned):
            self.why_not_forked = report.why
        elif isinstance(report, reports.Starting):
            self._running = report
        elif isinstance(report, reports.EndedEarly):
            self._ended_early = True
        elif isinstance(report, reports.Steady):
            self._unsettled = None
        elif isinstance(report, reports.SideReport):
            self._running = None
            self._add_side(report)

    def adopt_before(self, side: Side, facts: BeforeFacts, files: Mapping[str, str]) -> None:
        """Take the first before side from an earlier run, whose inputs were `files`."""
        self._sides[0, "before"], self.before, self.loaded["before"] = side, facts, facts.loaded
        self._hashes.update(files.items())

    def forget_before(self) -> None:
        del self._sides[0, "before"]
        self.loaded["before"].clear()

    def side(self, name: str) -> Side:
        """Of the first pair."""
        return self._sides[0, name]

    def read(self, report: reports.SideReport) -> Side:
        """This also copies the side's logs."""
        staged, name = self._staged, side_behind(report.side)
        may_be_new = name == "before" and not report.matched  # which `fails_with` asks for
        return read_side(
            report,
            staged.validation,
            staged.trees[name],
            staged.absent[name],
            self.logs,
            self.before.failed_imports,
            NewNames(staged.validation, staged.added_names) if may_be_new else None,
        )

    def _add_side(self, report: reports.SideReport) -> None:
        name = side_behind(report.side)
        if name == "before":
            self.before.failed_imports = {event.module for event in failed_imports(report)}
            errors = [event.error for event in report.of(events.CaseOutcome)]
            errors += [event.error for event in report.of(events.Raised)]
            if any(error and error.missing for error in errors):
                self.before.added_names = self._staged.added_names
        self.before.workspace_was_written |= inputs.were_written(report.files)
        self._unsettled = report.pair, report.side
        self._sides[self._unsettled] = self.read(report)
        self.backends.update(*(event.backends for event in report.of(events.Finished)))
        self._hashes.update((event.path, event.sha256) for event in report.of(events.RanFile))
        self._accesses.append(report.files)
        self.saw_the_tree = self.saw_the_tree or bool(report.of(events.RanTree))
        self.loaded[name].update(event.path for event in report.of(events.Loaded))
        # Opening is loading for C++ that is compiled on the fly, and for a Python that we cannot
        # watch. A linter opens Python too, so otherwise that must have run.
        opened, is_unwatched = report.changed_files_opened, report.ran_unwatched_python
        self.loaded[name].update(
            path for path in opened if is_unwatched or not path.endswith(".py")
        )

    @property
    def files(self) -> set[tuple[str, str]]:
        """The inputs' paths in the workspace, with each hash that they had."""
        is_command = self._staged.validation.program == "command"
        return inputs.of_run(self._hashes, self._accesses, is_command=is_command)

    @property
    def is_whole(self) -> bool:
        pairs = range(len(self._staged.seeds))
        expected = {(pair, name) for pair in pairs for name in self._staged.trees}
        return self._running is None and (self._ended_early or expected <= set(self._sides))

    def _tree(self, name: str) -> str:
        return self._staged.trees[side_behind(name)]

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
            ranks = cut_short(running, self.logs)
            side = Side(status="error", cause=cause, tree=self._tree(running.side), ranks=ranks)
            self._sides[running.pair, running.side] = side

    def _tells_against(self, name: str, side: Side) -> bool:
        validation = self._staged.validation
        expected = name != "after" and validation.role == "proof" and as_declared(validation, side)
        return side.status == "failed" and not expected

    def pairs(self, failure: Cause) -> list[Pair]:
        """Up to the first with a side that did not run, for which `failure` is the reason."""
        pairs, trees = [], self._staged.trees
        if self._ended_early and (cause := self._sides[0, "before"].cause):
            said = cause.message.partition("\n")[0]
            failure = Cause(
                "launch", (), f"it was not run, since the before side could not: {said}"
            )
        for index, seed in enumerate(self._staged.seeds):
            before, after = (
                self._sides.get((index, name))
                or unusable(failure.kind, failure.message, trees[name])
                if name in trees
                else Side(status="skipped")
                for name in SIDES
            )
            control = self._sides.get((index, CONTROL))
            if control is None and self._running and self._running.side == CONTROL:
                control = unusable(failure.kind, failure.message, self._tree(CONTROL))
            pairs.append(Pair(before, after, seed, control))
            if any((index, name) not in self._sides for name in trees):
                break
        return pairs


def side_behind(name: str) -> str:
    return "before" if name == CONTROL else name
