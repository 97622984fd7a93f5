"""All that a job does on one machine: its processes, pipes, files and clock.

The supervisor reaches every node through the methods of `Node`, the others' over TCP. So arguments
and answers can travel as JSON, and a process is known by a number that no other node uses.
"""

import contextlib
import fcntl
import os
import selectors
import shutil
import signal
import tempfile
import time
from dataclasses import replace
from itertools import takewhile
from typing import TypeVar

from ..shared import lockstep, messages, reaper, variables
from ..shared.devices import DEVICES
from ..shared.events import Beat, Event, State
from ..shared.job import (
    PARENTS,
    SEED_FAMILY,
    STACK_SIGNAL,
    ImportStep,
    Job,
    Launch,
    SideJob,
    count_of,
    count_up,
    derive_seed,
)
from ..shared.messages import Message
from ..shared.reports import HostReport
from .accesses import AccessWatch, Touched
from .parents import LaunchError, Parents

T = TypeVar("T")
_PIDS_PER_NODE = 1 << 23  # more than Linux has
_READ_BYTES = 1 << 20


class News(Message):
    output: dict[int, str]  # by rank; latin-1 carries any bytes through JSON
    events: list[Event]
    lockstep: dict[str, int]


def make_temporary(job: Job) -> None:
    """Give the job a folder for its sides' temporary files. The caller removes it."""
    chosen = job.env.get("TMPDIR", "")
    parent = chosen if os.path.isabs(chosen) and os.path.isdir(chosen) else None
    job.temporary = tempfile.mkdtemp(prefix="upstreamer-", dir=parent)


class Node:
    def __init__(self, job: Job, parents: Parents) -> None:
        self._job, self._forks = job, job.launcher == "fork"
        # A command that starts its own ranks needs torch here only for the evidence's sake.
        is_on_its_own = job.program == "command" and job.once and job.interactive
        self._imports_torch = not is_on_its_own or DEVICES[job.device].torch_decides
        self._parents = parents
        self._trees: dict[str, object] = {}  # the state of each as it was unpacked
        self._sides_begun = 0
        self._accesses = AccessWatch(job)
        self._pipes = selectors.DefaultSelector()
        self._first_pid = job.node * _PIDS_PER_NODE

    def warm_up(self, seed: int, modules: list[str]) -> None:
        """Have parents with this seed's hash seeds, and wait until they have imported torch."""
        job, hash_seeds = self._job, []
        forks_python = self._forks and job.program != "command"
        if forks_python and not job.own_hash_seed:
            hash_seeds = [derive_seed("parent", seed // SEED_FAMILY, n) for n in range(PARENTS)]
            if len(job.processes) == len(job.seeds) == 1:
                hash_seeds = [hash_seeds[seed % PARENTS]]
        env = variables.before_torch(job)
        envs = [{**env, "PYTHONHASHSEED": str(hash_seed)} for hash_seed in hash_seeds] or [env]
        torch = ["torch.distributed"] if self._imports_torch else []
        if forks_python:
            self._parents.provide(envs, [*torch, *job.preload, *modules], self._dependencies())
        else:
            self._parents.provide(envs, torch)

    def scout(self, side: SideJob) -> None:
        """Learn which dependencies the parents can import, unless an earlier job has."""
        job = self._job
        if self._steps() is None:
            with tempfile.TemporaryDirectory(dir=job.temporary) as folder:
                launch = Launch("scout", job, side, job.seeds[0], temporary=folder)
                messages.store(file := os.path.join(folder, "launch"), launch)
                self._parents.ask("scout", file)
                self.kill()

    def _steps(self) -> list[ImportStep] | None:
        """None until the scout has found them."""
        opening = self._job.opening
        with contextlib.suppress(OSError, ValueError):
            return messages.load(list[ImportStep], opening.steps_file) if opening else []
        return None

    def _dependencies(self) -> list[str]:
        """Those that are imported before the sides first differ."""
        patched = tuple(self._job.opening.patched) if self._job.opening else ()
        alike = takewhile(lambda step: not step.place.startswith(patched), self._steps() or [])
        return [step.module for step in alike if step.module]

    def describe(self) -> HostReport:
        job = self._job
        if not self._imports_torch:
            return HostReport({}, [])
        return HostReport(*self._parents.ask("describe", job.device, job.layout[job.node]))

    def close(self) -> None:
        self.kill()
        self._pipes.close()
        self._accesses.close()

    def stop_forking(self) -> None:
        self.kill()
        self._forks = False

    def is_tree_changed(self, tree: str) -> bool:
        """Every node must look: over NFS, it may be long before one sees what another wrote."""
        return not self._job.awaits_trees and self._trees.get(tree) != _state_of(tree)

    def restore_tree(self, tree: str) -> None:
        """Only a changed tree is copied again: a copy can cost more than the run."""
        if tree in self._trees:
            shutil.rmtree(tree, ignore_errors=True)
            shutil.copytree(f"{tree}.original", tree, symlinks=True)
        else:
            shutil.copytree(tree, f"{tree}.original", symlinks=True)

    def remember_tree(self, tree: str) -> None:
        os.listdir(os.path.dirname(tree))  # which makes NFS look the tree up again
        self._trees[tree] = _state_of(tree)

    def begin_side(self, tree: str) -> None:
        """Give the side empty caches, and a temporary folder with a name that is new."""
        job = self._job
        shutil.rmtree(os.path.join(job.temporary, str(self._sides_begun)), ignore_errors=True)
        self._sides_begun += 1
        while job.awaits_trees and count_of(job.go_ahead) < self._sides_begun:
            time.sleep(0.002)
        self._temporary = os.path.join(job.temporary, str(self._sides_begun))
        os.makedirs(self._temporary, exist_ok=True)
        # pytest's cache is in the folder that all nodes see.
        for folder in {job.scratch, job.folder} if job.node == 0 else {job.scratch}:
            shutil.rmtree(caches := os.path.join(folder, "caches"), ignore_errors=True)
            os.makedirs(caches, exist_ok=True)
        self._accesses.begin_side(tree)

    def end_side(self) -> Touched:
        return self._accesses.end_side()

    def clock(self) -> float:
        return time.monotonic()

    def open(self, launch: Launch, started: list[float]) -> None:
        """Make a launch's files. `started` is one moment, on each node's clock."""
        job = self._job
        launch = replace(launch, job=job, started=started[job.node], temporary=self._temporary)
        os.mkdir(launch.file())
        messages.store(launch.file("launch"), launch)
        self._launch, self._events = launch, messages.Tail(launch.file("events"))
        for rank in job.own_processes:
            os.mkfifo(path := launch.file("output", rank))
            pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # so it never reads as closed
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _READ_BYTES // 4)
            self._pipes.register(pipe, selectors.EVENT_READ, rank)

    def host_store(self) -> int | None:
        """Returns the store's port. Under torchrun, this also starts the node's ranks."""
        if self._job.once:
            return None
        return int(self._parents.ask("host_store", self._launch.file("launch"), not self._forks))

    def start(self, port: int | None) -> None:
        job, file, parents = self._job, self._launch.file("launch"), self._parents.running
        if self._forks or job.once:
            for rank in job.own_processes:
                parent = parents[(self._launch.seed + rank) % PARENTS % len(parents)]
                parent.ask("start_rank", file, rank, port, self._forks)
        elif job.node > 0:
            parents[0].ask("start_torchrun", file, port)

    def listen(self, wait: float, counts: dict[str, int]) -> News:
        """What is new. `counts` are how far the pytest ranks of all nodes are known to be."""
        self._check_parents()
        lockstep.write_counts(self._launch, counts)
        output = self._read_output(wait)
        self._accesses.listen()
        # Before the events, so that no rank hears of a test's end before the supervisor does.
        in_step = self._job.program == "pytest" and len(self._job.layout) > 1
        counts = lockstep.read_counts(self._launch) if in_step else {}
        events = [messages.decode(Event, line) for line in self._events.lines()]
        for event in events:
            event.pid += self._first_pid
        return News(output, events, counts)

    def alive(self, pids: list[int]) -> list[int]:
        return [pid for pid, local in self._own(pids).items() if reaper.is_alive(local)]

    def beats(self, pids: list[int]) -> dict[int, Beat]:
        return self._load(Beat, "beat", pids)

    def ask(self) -> int:
        """Have every watched process write its state. Returns the question's number."""
        count_up(self._launch.file("question"))
        return count_of(self._launch.file("question"))

    def states(self, pids: list[int], question: int) -> dict[int, State]:
        """Each process's answer or last word, or else its state when a wait last failed."""
        states = self._load(State, "state", pids)
        current = {pid: state for pid, state in states.items() if state.question in (0, question)}
        return self._load(State, "failure", pids) | current

    def freeze(self) -> dict[int, str]:
        """Stop the launch's processes. Returns the last of their output."""
        reaper.send(self._launched(), signal.SIGSTOP)
        return self._read_output(0)

    def dump_stacks(self, pids: list[int]) -> dict[int, str]:
        """A process that holds the GIL cannot answer, but faulthandler can say where it is."""
        own, dumps = self._own(pids), {}
        for number in (STACK_SIGNAL, signal.SIGCONT):
            reaper.send(list(own.values()), number)
        deadline = time.monotonic() + 2
        for pid, local in own.items():
            path, size = self._launch.file("stack", local), 0
            while (size == 0 or size != count_of(path)) and time.monotonic() < deadline:
                size = count_of(path)
                time.sleep(0.05)
            with open(path, errors="replace") as file:
                dumps[pid] = file.read()
        return dumps

    def kill(self) -> None:
        reaper.kill_all(self._launched)
        for key in list(self._pipes.get_map().values()):
            self._pipes.unregister(key.fd)
            os.close(key.fd)
        self._check_parents()

    def _own(self, pids: list[int]) -> dict[int, int]:
        """For those of the job's process numbers that are this node's, the system's pids."""
        node = self._job.node
        return {pid: pid % _PIDS_PER_NODE for pid in pids if pid // _PIDS_PER_NODE == node}

    def _load(self, kind: type[T], name: str, pids: list[int]) -> dict[int, T]:
        loaded = {}
        for pid, local in self._own(pids).items():
            with contextlib.suppress(OSError, ValueError):
                loaded[pid] = messages.load(kind, self._launch.file(name, local))
        return loaded

    def _read_output(self, wait: float) -> dict[int, str]:
        ready = [key for key, _ in self._pipes.select(wait)]
        return {key.data: os.read(key.fd, _READ_BYTES).decode("latin-1") for key in ready}

    def _launched(self) -> list[int]:
        """Every living process that a launch has started, directly or not."""
        parents = {parent.pid for parent in self._parents.running}
        return [pid for pid in reaper.descendants(os.getpid()) if pid not in parents]

    def _check_parents(self) -> None:
        for pid, code in reaper.collect():
            if any(parent.pid == pid for parent in self._parents.running):
                raise LaunchError(code)


def _state_of(tree: str) -> dict[str, tuple[int, int, int]]:
    paths = (
        os.path.join(folder, name)
        for folder, folders, files in os.walk(tree)
        for name in (*folders, *files)
    )
    stats = {path: os.lstat(path) for path in paths}
    return {path: (stat.st_size, stat.st_mode, stat.st_ctime_ns) for path, stat in stats.items()}
