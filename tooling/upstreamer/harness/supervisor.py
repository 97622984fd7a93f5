"""Runs each pair of a job, one side after the other, and leaves no process behind.

It never imports torch. It reports on standard output, one JSON object a line.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from . import reaper
from .fresh import Fresh
from .monitor import Monitor, TooWarmError
from .output import Output
from .parents import LaunchError, Parents
from .protocol import Job, Launch, SideJob, write_whole

_PROGRESS_SECONDS = 0.5


def main(job_file: str, command: str) -> None:
    reaper.stand_guard(int(command))
    job: Job = json.loads(Path(job_file).read_bytes())
    os.chdir(job["folder"])
    try:
        Supervisor(job).run()
    except LaunchError as error:
        _report("failure", code=error.args[0])
    finally:
        reaper.kill_descendants()


def _report(event: str, **fields: object) -> None:
    sys.stdout.write("\n" + json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


class Supervisor:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._parents = Parents(job)
        self._fresh = Fresh(job)
        self._shown_at = 0.0
        self._used_dynamo: set[str] = set()  # by these sides

    def run(self) -> None:
        job, parents = self._job, self._parents
        parents.prepare(job["seeds"][0])
        host = parents.describe()
        _report("host", **host)
        if job["device"] == "cuda" and len(host["accelerators"]) < job["ranks"]:
            return
        for pair, seed in enumerate(job["seeds"]):
            try:
                self._run_pair(pair, seed)
            except TooWarmError as error:
                reaper.kill_all(parents.launched)
                parents.launcher = "torchrun"
                _report("cold", why=str(error))
                self._run_pair(pair, seed)

    def _run_pair(self, pair: int, seed: int) -> None:
        self._parents.prepare(seed)
        # Between pairs, and only if every side imports it anyway, so that they start alike.
        if len(self._used_dynamo) == len(self._job["sides"]):
            self._parents.preload(["torch._dynamo"])
        for side in self._job["sides"]:
            _report("starting", pair=pair, side=side["name"])
            self._fresh.prepare(side["tree"])
            folder = tempfile.mkdtemp(dir=self._job["folder"])
            output = Output(self._job, folder)
            try:
                launches = self._run_side(side, seed, folder, output)
            finally:
                found = output.close()
            _report("side", pair=pair, side=side["name"], launches=launches, **found)

    def _run_side(
        self, side: SideJob, seed: int, folder: str, output: Output
    ) -> list[dict[str, object]]:
        """When a test takes the ranks down with it, new ones run the tests after it."""
        launches: list[dict[str, object]] = []
        ran: list[str] = []
        deadline = time.monotonic() + self._job["timeout"]
        while True:
            launch = Launch(
                job=self._job,
                side=side,
                seed=seed,
                folder=tempfile.mkdtemp(dir=folder),
                started=time.monotonic(),
                leave_out=ran,
            )
            write_whole(os.path.join(launch["folder"], "launch.json"), launch)
            output.connect(launch["folder"])
            monitor = Monitor(launch, self._parents, output, self._show)
            self._parents.start(launch)
            launches.append(monitor.finish(monitor.watch(deadline - launch["started"])))
            output.disconnect()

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
            _report("progress", ranks=ranks)
