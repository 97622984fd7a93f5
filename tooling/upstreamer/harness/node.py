"""All that a job does on one machine: its processes, pipes, files and clock.

The supervisor reaches every node through these methods alone, its own by a call and the others
over TCP. So arguments and answers are JSON, and a process is known by a number that no other
node uses.
"""

import contextlib
import json
import os
import signal
import time
from typing import Any

from . import reaper, steps
from .fresh import Fresh
from .output import Pipes
from .parents import Parents
from .protocol import (
    Events,
    Job,
    Launch,
    grow,
    own_processes,
    process_file,
    question_file,
    size_of,
    write_whole,
)
from .pulse import STACK_SIGNAL

_PIDS = 1 << 23  # more than Linux has


class Node:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._parents = Parents(job)
        self._fresh = Fresh(job)
        self._pipes = Pipes()
        self._first_pid = job["node"] * _PIDS
        self._in_step = job["program"] == "pytest" and len(job["layout"]) > 1

    def prepare(self, seed: int) -> None:
        self._parents.prepare(seed)

    def preload(self, modules: list[str]) -> None:
        self._parents.preload(modules)

    def describe(self) -> Any:
        return self._parents.describe()

    def stop_forking(self) -> None:
        self.kill()
        self._parents.launcher = "torchrun"

    def is_changed(self, tree: str) -> bool:
        self._fresh.empty_caches()
        return self._fresh.is_changed(tree)

    def restore(self, tree: str) -> None:
        if self._job["node"] == 0:  # the tree is shared
            self._fresh.restore(tree)

    def remember(self, tree: str) -> None:
        self._fresh.remember(tree)

    def clock(self) -> float:
        return time.monotonic()

    def open(self, launch: Launch, started: list[float]) -> None:
        """`started` is one moment, on each node's clock."""
        self._folder = os.path.join(self._job["scratch"], f"launch-{launch['id']}")
        self._launch = launch.copy()
        self._launch["job"], self._launch["folder"] = self._job, self._folder
        self._launch["started"] = started[self._job["node"]]
        os.mkdir(self._folder)
        write_whole(os.path.join(self._folder, "launch.json"), self._launch)
        self._pipes.connect(self._folder, own_processes(self._job))
        self._events = Events(self._folder)

    def host_store(self) -> int | None:
        return self._parents.host_store(self._launch) if self._job["node"] == 0 else None

    def start(self, port: int | None) -> None:
        self._parents.start(self._launch, port)

    def listen(self, wait: float, taken: dict[str, int]) -> dict[str, Any]:
        """What is new. `taken` are the steps that the ranks of all nodes are known to have made."""
        steps.write(self._folder, taken)
        output = self._pipes.read(wait)
        # Before the events, so that no rank hears of a step before the supervisor has its cause.
        own = steps.read(self._folder, own_processes(self._job)) if self._in_step else {}
        events = [
            {**each, "pid": self._first_pid + each["pid"]} for each in self._events.read_new()
        ]
        return {"output": output, "events": events, "steps": own}

    def check(self) -> None:
        self._parents.check()

    def _own(self, pids: list[int]) -> list[int]:
        return [pid % _PIDS for pid in pids if pid // _PIDS == self._job["node"]]

    def alive(self, pids: list[int]) -> list[int]:
        return [self._first_pid + pid for pid in self._own(pids) if reaper.is_alive(pid)]

    def read(self, kind: str, pids: list[int]) -> list[tuple[int, Any]]:
        found = []
        for pid in self._own(pids):
            path = process_file(self._folder, kind, pid)
            with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
                found.append((self._first_pid + pid, json.load(file)))
        return found

    def ask(self) -> int:
        """Have every process write its state. Returns the question's number."""
        grow(question := question_file(self._folder))
        return size_of(question)

    def freeze(self) -> list[tuple[int, str]]:
        """Returns the last of the output."""
        reaper.send(self._parents.launched(), signal.SIGSTOP)
        return self._pipes.read(0)

    def stacks(self, pids: list[int]) -> list[tuple[int, str]]:
        """A process that holds the GIL cannot answer, but faulthandler can still say where."""
        own, found = self._own(pids), []
        reaper.send(own, STACK_SIGNAL)
        reaper.send(own, signal.SIGCONT)
        time.sleep(0.2 if own else 0)
        for pid in own:
            with open(process_file(self._folder, "stack", pid), errors="replace") as file:
                found.append((self._first_pid + pid, file.read()))
        return found

    def kill(self) -> None:
        reaper.kill_all(self._parents.launched)
        self._pipes.disconnect()
