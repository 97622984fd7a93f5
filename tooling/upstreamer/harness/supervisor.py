"""Runs each pair of a job, one side after the other, and leaves no process behind.

It never imports torch. On one machine it reports on standard output, one JSON object a line; on
a cluster, `agent` runs it.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import reaper
from .links import Link
from .monitor import Monitor, TooWarmError
from .nodes import Nodes
from .output import Output
from .parents import LaunchError
from .protocol import Job, Launch, SideJob

_PROGRESS_SECONDS = 0.5


def main(job_file: str, command: str) -> None:
    reaper.stand_guard(int(command))
    job: Job = json.loads(Path(job_file).read_bytes())
    os.chdir(job["folder"])
    try:
        Supervisor(job, _report).run()
    except LaunchError as error:
        _report("failure", code=error.args[0])
    finally:
        reaper.kill_descendants()


def _report(event: str, **fields: object) -> None:
    sys.stdout.write("\n" + json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


class Supervisor:
    def __init__(self, job: Job, report: Callable[..., None], others: Sequence[Link] = ()) -> None:
        self._job, self._report = job, report
        self._nodes = Nodes(job, others)
        self._shown_at = 0.0
        self._used_dynamo: set[str] = set()  # by these sides

    def run(self) -> None:
        job, nodes = self._job, self._nodes
        nodes.each("prepare", seed=job["seeds"][0])
        hosts = nodes.each("describe")
        accelerators = [name for host in hosts for name in host["accelerators"]]
        self._report("host", versions=hosts[0]["versions"], accelerators=accelerators)
        if job["device"] == "cuda" and len(accelerators) < job["ranks"]:
            return
        for pair, seed in enumerate(job["seeds"]):
            try:
                self._run_pair(pair, seed)
            except TooWarmError as error:
                nodes.each("stop_forking")
                self._report("cold", why=str(error))
                self._run_pair(pair, seed)

    def _run_pair(self, pair: int, seed: int) -> None:
        nodes = self._nodes
        nodes.each("prepare", seed=seed)
        # Between pairs, and only if every side imports it anyway, so that they start alike.
        if len(self._used_dynamo) == len(self._job["sides"]):
            nodes.each("preload", modules=["torch._dynamo"])
        for side in self._job["sides"]:
            folder = tempfile.mkdtemp(prefix=f"{side['name']}-{pair + 1}-", dir=self._job["folder"])
            self._report("starting", pair=pair, side=side["name"], logs=folder)
            if any(nodes.each("is_changed", tree=side["tree"])):
                nodes.each("restore", tree=side["tree"])
                nodes.each("remember", tree=side["tree"])
            output = Output(self._job, folder)
            try:
                launches = self._run_side(side, seed, output)
            finally:
                found = output.close()
            self._report("side", pair=pair, side=side["name"], launches=launches, **found)

    def _run_side(self, side: SideJob, seed: int, output: Output) -> list[dict[str, object]]:
        """When a test takes the ranks down with it, new ones run the tests after it."""
        launches: list[dict[str, object]] = []
        ran: list[str] = []
        deadline = time.monotonic() + self._job["timeout"]
        while True:
            started = self._nodes.now()
            launch = Launch(
                id=os.urandom(6).hex(),
                job=self._job,
                side=side,
                seed=seed,
                folder="",  # each node makes its own
                started=started[0],
                leave_out=ran,
            )
            self._nodes.each("open", launch=launch, started=started)
            monitor = Monitor(launch, self._nodes, output, self._show)
            self._nodes.each("start", port=self._nodes.each("host_store")[0])
            launches.append(monitor.finish(monitor.watch(deadline - launch["started"])))

            roster = monitor.roster
            if any(each.get("dynamo") for each in roster.events):
                self._used_dynamo.add(side["name"])
            cut_short = min(roster.tests_ended.values()) < len(roster.begun) < len(roster.planned)
            if not cut_short or roster.stops_early or time.monotonic() > deadline:
                return launches
            ran = [*ran, *sorted(roster.begun_anywhere)]
            for rank in roster.ranks:
                output.note(rank, f"new ranks run the tests after {roster.begun[-1]}")

    def _show(self, ranks: object) -> None:
        if time.monotonic() - self._shown_at > _PROGRESS_SECONDS:
            self._shown_at = time.monotonic()
            self._report("progress", ranks=ranks)
