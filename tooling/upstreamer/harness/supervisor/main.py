"""Runs each pair of a job, one side after the other, and leaves no process behind."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence

from ..shared import events, messages, reaper, reports, variables
from ..shared.devices import DEVICES
from ..shared.job import CONTROL, Job, Launch, SideJob
from ..shared.reports import LaunchReport, RankProgress, Report, SideReport
from . import accesses
from .early_end import cannot_count, could_be_fixed
from .monitor import CannotForkError, Monitor
from .node import Node
from .nodes import Link, Nodes
from .output import Output
from .parents import LaunchError, Parents

_PROGRESS_SECONDS = 0.5


def supervise(command_pid: str) -> None:
    """Run each job that comes on standard input on this machine, and report on standard output."""

    def report(message: Report) -> None:
        sys.stdout.buffer.write(b"\n" + messages.encode(message))
        sys.stdout.flush()

    reaper.stand_guard(int(command_pid))
    requests, parents = os.fdopen(os.dup(0), "rb"), Parents()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # which the ranks inherit
    try:
        for request in requests:
            job = messages.decode(Job, request)
            reaper.stand_guard(int(command_pid), job.temporary)
            os.chdir(job.scratch)
            supervisor = Supervisor(job, report, parents)
            supervisor.run()
            supervisor.close()
            report(reports.JobDone())
    except LaunchError as error:
        report(reports.LauncherEnded(error.args[0]))
    finally:
        reaper.kill_descendants()


def _wait_for_text(path: str) -> str:
    while not os.path.exists(path):
        time.sleep(0.002)
    with open(path) as file:
        return file.read()


class Supervisor:
    def __init__(
        self,
        job: Job,
        report: Callable[[Report], None],
        parents: Parents,
        links: Sequence[Link] = (),
    ) -> None:
        self._job, self._report = job, report
        self._nodes = Nodes(job, parents, links)
        self._shown_at = 0.0
        self._sides_with_dynamo: set[str] = set()

    def run(self) -> None:
        job, nodes = self._job, self._nodes
        nodes.call(Node.warm_up, job.seeds[0], [])
        hosts = nodes.call(Node.describe)
        models = [model for host in hosts for model in host.accelerators]
        inherited = variables.inherited_settings(job)
        self._report(reports.HostReport(hosts[0].versions, models, inherited))
        if DEVICES[job.device].torch_decides and len(models) < sum(job.layout):
            return
        if job.opening:
            self._make_tree_ready(job.sides[0])
            nodes.own.scout(job.sides[0])
        for pair in range(len(job.seeds)):
            try:
                goes_on = self._run_pair(pair)
            except CannotForkError as error:
                nodes.call(Node.stop_forking)
                job.begins_with_after = False  # the earlier before side was forked
                self._report(reports.ForkAbandoned(str(error)))
                goes_on = self._run_pair(pair)
            if not goes_on:
                self._report(reports.EndedEarly())
                return

    def close(self) -> None:
        """End all that the job has started, but for the parents."""
        self._nodes.own.close()

    def _make_tree_ready(self, side: SideJob) -> None:
        if any(self._nodes.call(Node.is_tree_changed, side.tree)):
            self._nodes.own.restore_tree(side.tree)  # which all nodes share
            self._nodes.call(Node.remember_tree, side.tree)

    def _run_pair(self, pair: int) -> bool:
        """Returns whether the run is worth going on with."""
        job = self._job
        # Between pairs, and only if every side imports it anyway, so that the sides start alike.
        modules = ["torch._dynamo"] if len(self._sides_with_dynamo) == len(job.sides) else []
        self._nodes.call(Node.warm_up, job.seeds[pair], modules)
        first, *others = job.sides
        if job.begins_with_after:
            self._run_side(others[0], others[0].name, pair)
            if name := _wait_for_text(job.next_side):
                self._run_side(first, name, pair)
            return True
        sides = [self._run_side(first, first.name, pair)]
        if others and pair == 0 and cannot_count(sides[0], job):
            return False
        sides += [self._run_side(side, side.name, pair) for side in others]
        if job.control and could_be_fixed(*sides):
            self._run_side(first, CONTROL, pair)
        return True

    def _run_side(self, side: SideJob, name: str, pair: int) -> SideReport:
        nodes, report = self._nodes, SideReport(pair, name, [])
        folder = tempfile.mkdtemp(prefix=f"{name}-{pair + 1}-", dir=self._job.folder)
        self._report(reports.Starting(pair, name, folder))
        self._make_tree_ready(side)
        nodes.call(Node.begin_side, side.tree)
        output = Output(self._job, folder, self._report)
        try:
            report.launches = self._run_launches(side, self._job.seeds[pair], output)
        finally:
            output.close(report)
        accesses.add_to_report(report, self._job, side.tree, nodes.call(Node.end_side))
        if any(event.dynamo for event in report.of(events.Finished)):
            self._sides_with_dynamo.add(side.name)
        self._report(report)
        return report

    def _run_launches(self, side: SideJob, seed: int, output: Output) -> list[LaunchReport]:
        """When a test takes the ranks down with it, new ones run the tests after it."""
        nodes, launches = self._nodes, []
        ran: list[str] = []
        deadline = time.monotonic() + self._job.timeout
        while True:
            started = nodes.now()
            launch = Launch(os.urandom(6).hex(), self._job, side, seed, ran, started[0])
            nodes.call(Node.open, launch, started)
            monitor = Monitor(launch, nodes, output, self._show)
            nodes.call(Node.start, nodes.own.host_store())
            launches.append(monitor.follow(deadline - launch.started))
            roster, deadline = monitor.roster, deadline + monitor.paused_seconds
            if not roster.has_tests_left or time.monotonic() > deadline:
                return launches
            ran = [*ran, *sorted(roster.begun_anywhere)]
            for rank in roster.ranks:
                output.note(rank, f"new ranks run the tests after {roster.begun[-1]}")

    def _show(self, ranks: list[RankProgress]) -> None:
        if time.monotonic() - self._shown_at > _PROGRESS_SECONDS:
            self._shown_at = time.monotonic()
            self._report(reports.Progress(ranks))
