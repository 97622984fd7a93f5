"""The `Scheduler` for a machine that has none: each job is a process in the background.

Jobs take turns, since each one takes the machine's first devices.
"""

import math
import shlex
import socket
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from upstreamer.base import files, process
from upstreamer.cluster.background import Background, Stopped
from upstreamer.cluster.scheduler import Queued, Request
from upstreamer.harness.shared import variables
from upstreamer.workspace.cache import Cache

_RUNNER, _STATE = "runner", "state"
_INTERRUPTIONS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "KILLED": "was killed, as by a restart of its machine",
}


class Detached:
    name = "detached"
    host_names = '"$HOSTNAME"'
    node_variables = ("UPSTREAMER_NODE", "HOSTNAME", "UPSTREAMER_FIRST_NODE")
    reserved_options: Sequence[str] = ()

    def cluster_name(self) -> str:
        return socket.gethostname()

    def cpus_per_node(self, partition: str | None) -> int | None:
        return None

    def on_each_node(self, command: Sequence[str], nodes: int, options: Sequence[str]) -> str:
        return f"UPSTREAMER_NODE=0 {shlex.join(command)}"

    def submit(self, request: Request) -> str | None:
        folder = request.script.parent
        _set_state(folder, "PENDING")
        arguments = str(request.script), str(request.log), str(seconds_of(request.time))
        Background(folder, _RUNNER).start(__name__, request.log, *arguments)
        return None

    def queue(self, folders: Iterable[Path]) -> dict[str, Queued]:
        return {folder.name: _queued(folder) for folder in folders if (folder / _STATE).exists()}

    def why_never_starts(self, job: Queued) -> str | None:
        return None

    def cancel(self, folder: Path) -> None:
        Background(folder, _RUNNER).ask_to_stop()

    def interruption(self, state: str | None, log: str) -> str | None:
        return _INTERRUPTIONS.get(state or "")


def seconds_of(limit: str | int | None) -> float:
    """A profile's `time`, read as Slurm reads it. There, 0 means no limit."""
    days, _, clock = str(limit or 0).rpartition("-")
    parts = list(map(int, clock.split(":")))
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return int(days or 0) * 86400 + seconds or math.inf


def _queued(folder: Path) -> Queued:
    is_alive = Background(folder, _RUNNER).is_alive  # first, since it writes its last state alive
    state = (folder / _STATE).read_text()
    if not is_alive and state in ("PENDING", "RUNNING"):
        state = "KILLED"
    return Queued(None, state, None, has_ended=not is_alive, succeeded=state == "COMPLETED")


def _set_state(folder: Path, state: str) -> None:
    files.write_atomic(folder / _STATE, state.encode())


def _run(folder: Path, script: str, log: str, seconds: float) -> str:
    """Wait for the job's turn, and run its script. Returns its last state."""
    runner = Background(folder, _RUNNER)
    cache = Cache(lambda message: None, folder.parents[1])
    try:
        runner.stop_when_asked()
        with cache.lock(f"turn-{socket.gethostname()}", "this machine"):
            _set_state(folder, "RUNNING")
            runner.deadline = time.monotonic() + seconds
            command = ["bash", "-c", 'exec bash "$0" >> "$1" 2>&1', script, log]
            finished = process.run(command, env=variables.from_command(), cwd=folder)
        return "FAILED" if finished.code else "COMPLETED"
    except Stopped:
        if runner.was_asked_to_stop:
            return "CANCELLED"
        return "TIMEOUT" if time.monotonic() >= runner.deadline else "KILLED"


if __name__ == "__main__":
    job_folder = Path(sys.argv[1])
    _set_state(job_folder, _run(job_folder, sys.argv[2], sys.argv[3], float(sys.argv[4])))
