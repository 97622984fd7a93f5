"""What the command asks the harness to run, and where one launch of it keeps its files."""

import hashlib
import os
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from .messages import Message

BOOT = str(Path(__file__).resolve().parents[1] / "boot.py")
LOOPBACK = "127.0.0.1"
CONTROL = "control"  # the name under which the before side runs a second time
SUBTEST = ", subtest "  # between a test's name and that of a part of it
STACK_SIGNAL = signal.SIGRTMIN + 7  # makes a rank write its stack; no training code uses it
# What can end a side. `fails_with` is matched against these, so they hold no word of an error's.
DEADLOCK, STALLED, TIMEOUT = "deadlock", "stalled for {:g} s", "timeout after {:g} s"
# Python's hash seed is fixed when an interpreter starts, so forked ranks have their parent's. Two
# parents let ranks disagree on the order of a set, and a family of 16 seeds shares those two.
PARENTS, SEED_FAMILY = 2, 16


class SideJob(Message):
    name: str
    tree: str
    import_path: list[str]


class Interactive(Message):
    """The wishes of a user who watches the job, which then runs on this machine and one side."""

    caches: str  # a folder that outlives the job, in place of empty caches for each side
    added_arguments: int  # how many of the last arguments are the user's
    debug_rank: int | None  # the only one that stops at a breakpoint
    expects_debugger: bool  # so the program's own time limits are lifted


class Opening(Message):
    """How the program begins, from which a warm parent learns what else it can import."""

    statements: list[str]  # the imports that it is sure to run before anything else
    folders: list[str]  # of the tree, which pytest puts on the import path by then
    patched: list[str]  # how the `place` of each step begins in which the sides differ
    steps_file: str  # keeps what the scout finds, for later jobs with the same before side


@dataclass(frozen=True)
class ImportStep:
    """Either a dependency that is loaded, or a place in the tree that runs for the first time."""

    module: str = ""
    place: str = ""  # "FILE:" for its top level, "FILE:FUNCTION", or "PATH:*" if it is only read


class Job(Message):
    """One validation: both sides, and all repeats."""

    program: str  # script, pytest or command
    argv: list[str]
    named: list[str]  # the workspace's files and folders in `argv`
    env: dict[str, str]
    layout: list[int]  # how many ranks each node has
    once: bool  # one process, which starts the ranks itself
    device: str
    launcher: str
    preload: list[str]  # modules that the program is known to import
    sides: list[SideJob]
    seeds: list[int]  # one for each pair
    control: bool  # whether a pair that fails and then passes is followed by a control
    own_hash_seed: bool  # the user has set PYTHONHASHSEED
    timeout: float
    stall: float | None
    end_deadlocks: bool
    figures: dict[str, str]  # patterns to look for in the output, by name
    fails_with: str | None  # given only where it is to be looked for in the output
    packages: list[str]  # import names that must come from the side's tree
    changed: list[str]  # the files that the patches change, by their path in the tree
    workspace: str
    original: str  # the user's workspace, of which `workspace` may be a copy
    not_inputs: list[str]  # folders whose files are not the user's, even inside the workspace
    folder: str  # which all nodes see
    interactive: Interactive | None = None
    awaits_trees: bool = False  # the command resets a side's tree each time that the side starts
    begins_with_after: bool = False  # the command has a before side from an earlier run
    opening: Opening | None = None
    bytecode: str = ""  # a folder that keeps the bytecode of the trees' files, by their content
    master: str = LOOPBACK  # the address of the rendezvous
    # Each node fills in its own:
    node: int = 0
    address: str = LOOPBACK
    scratch: str = ""  # for pipes, and for files that must be seen at once
    temporary: str = ""  # holds each side's TMPDIR, in a path that is short enough for sockets

    @property
    def go_ahead(self) -> str:
        """With `awaits_trees`, the command counts up here once a side's tree is clean."""
        return os.path.join(self.folder, "go-ahead")

    @property
    def next_side(self) -> str:
        """With `begins_with_after`, the command writes here which side follows, if any."""
        return os.path.join(self.folder, "next-side")

    @property
    def processes(self) -> range:
        """The ranks that the harness launches."""
        return range(1 if self.once else sum(self.layout))

    @property
    def own_processes(self) -> range:
        """Those of `processes` that are on this node."""
        return self.processes[sum(self.layout[: self.node]) : sum(self.layout[: self.node + 1])]


class Launch(Message):
    """One start of a side's ranks. It takes several to run all tests, if one of them hangs."""

    id: str
    job: Job
    side: SideJob
    seed: int
    leave_out: list[str] = field(default_factory=list)  # tests that an earlier launch ran
    # Each node fills in its own:
    started: float = 0.0  # on the monotonic clock
    temporary: str = ""  # the side's TMPDIR

    def now(self) -> float:
        return round(time.monotonic() - self.started, 6)

    def file(self, *name: object) -> str:
        """The path of one of the launch's files on this node, such as `file("output", rank)`."""
        return os.path.join(self.job.scratch, f"launch-{self.id}", "-".join(map(str, name)))

    @property
    def roots(self) -> list[str]:
        """The folders that paths in evidence are relative to."""
        return [self.side.tree, self.job.workspace]


def derive_seed(*parts: object) -> int:
    """All randomness of a pair follows from its one seed, so that the pair can be replayed."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big")


def count_of(path: str) -> int:
    """A counter that processes share is a file, whose size is the count."""
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def count_up(path: str, by: int = 1) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(b"." * by)


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip(os.sep) + os.sep)


def relative_to_first(path: str, roots: list[str]) -> str:
    return next((os.path.relpath(path, root) for root in roots if is_within(path, root)), path)


class WorkspaceNames:
    """Tells the user's own files in the workspace, which can be inputs, from all others."""

    def __init__(self, job: Job) -> None:
        self._workspace = job.workspace
        # A workspace can hold a virtual environment, or lie inside one.
        others = (sys.prefix, sys.base_prefix, job.temporary, *job.not_inputs)
        self._excluded = [
            folder
            for folder in map(os.path.realpath, (*others, os.path.join(job.original, ".git")))
            if is_within(folder, job.workspace) or is_within(folder, job.original)
        ]
        # The program's folders may be links that lead out of the workspace.
        parents = {parent for path in ["", *job.named] for parent in PurePath(path, "_").parents}
        self._folders = [
            (os.path.realpath(job.workspace / parent), str(parent))
            for parent in sorted(parents, key=lambda parent: len(parent.parts))
        ]
        self._folders.append((job.original, "."))  # which a copy's program may reach into

    def name_of(self, path: str) -> str | None:
        """The file's path in the workspace, or None if it is not one of the user's own there."""
        path = os.path.abspath(path)
        if "/site-packages/" in path.removeprefix(self._workspace):
            return None
        for candidate in (path, os.path.realpath(path)):
            for folder, name in self._folders:
                if is_within(candidate, folder):
                    if self._is_excluded(candidate):
                        return None
                    return os.path.normpath(os.path.join(name, os.path.relpath(candidate, folder)))
        return None

    def _is_excluded(self, path: str) -> bool:
        """A job's copy of the workspace lies in an excluded folder, which does not exclude it."""
        inside = is_within(path, self._workspace)
        return any(
            is_within(path, folder) and (not inside or is_within(folder, self._workspace))
            for folder in self._excluded
        )
