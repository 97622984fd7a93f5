"""The JSON that the command, the supervisor and the ranks exchange, and where it lies."""

import hashlib
import json
import os
from typing import Any, TypedDict

BOOT = os.path.join(os.path.dirname(os.path.realpath(__file__)), "boot.py")
ABSENT = ""  # in place of the hash of a helper that a script looked for in vain
LOOPBACK = "127.0.0.1"
REPORTS, PROGRESS = "reports.jsonl", "progress.json"  # in the folder of a job on a cluster
# `fails_with` is matched against these, so they hold no word that an error might.
DEADLOCK, STALLED, TIMEOUT = "deadlock", "stalled for {:g} s", "timeout after {:g} s"

Event = dict[str, Any]


class SideJob(TypedDict):
    name: str
    tree: str
    import_path: list[str]


class Job(TypedDict):
    program: str  # script, pytest or command
    argv: list[str]
    named: list[str]  # the workspace's files and folders in `argv`
    env: dict[str, str]
    rank_env: list[dict[str, str]]  # for each process
    ranks: int
    once: bool  # one process, which starts the ranks itself
    device: str
    launcher: str
    preload: list[str]  # modules that the program is known to import
    seeds: list[int]  # one for each pair
    own_hash_seed: bool  # the user has set PYTHONHASHSEED
    timeout: float
    stall: float | None
    end_deadlocks: bool
    figures: dict[str, str]  # patterns to look for in the output, as is `wanted`
    wanted: str | None
    packages: list[str]  # import names that must come from the side's tree
    workspace: str
    not_helpers: list[str]  # folders whose files are no helpers, even inside the workspace
    original: str  # the user's workspace, of which `workspace` may be a copy
    folder: str  # which all nodes see
    sides: list[SideJob]
    layout: list[int]  # how many of the ranks each node has
    master: str  # the address of the rendezvous
    # Each node has its own of these, as of the devices in `env` and `rank_env`.
    node: int
    address: str
    scratch: str  # for pipes, and for files that must be seen at once


class Launch(TypedDict):
    """One start of a side's ranks. It takes several to run all tests, if one of them hangs."""

    id: str
    job: Job
    side: SideJob
    seed: int
    folder: str  # on this node
    started: float  # on this node's monotonic clock
    leave_out: list[str]  # tests that an earlier launch ran


def processes(job: Job) -> range:
    return range(1 if job["once"] else job["ranks"])


def own_processes(job: Job) -> range:
    """Those on this node."""
    first = sum(job["layout"][: job["node"]])
    return processes(job)[first : first + job["layout"][job["node"]]]


def read_launch(folder: str) -> Launch:
    with open(os.path.join(folder, "launch.json"), "rb") as file:
        launch: Launch = json.load(file)
    return launch


def write_whole(path: str, data: object) -> None:
    with open(f"{path}.new", "w") as file:
        file.write(json.dumps(data))
    os.replace(f"{path}.new", path)


def output_pipe(folder: str, rank: int | str) -> str:
    return os.path.join(folder, f"output-{rank}")


def process_file(folder: str, kind: str, pid: int) -> str:
    """A watched process keeps its `pulse`, `state` and `stack` in these."""
    return os.path.join(folder, f"{kind}-{pid}")


def question_file(folder: str) -> str:
    """It grows by a byte whenever the supervisor wants every process's state."""
    return os.path.join(folder, "question")


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def grow(path: str) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(b".")


def source_digest(data: bytes) -> str:
    """The same for every way of saving that Python reads the same."""
    return hashlib.sha256(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip(os.sep) + os.sep)


class Events:
    """What a launch's processes report, a line at a time, so that it survives their being killed.

    `rank` is that of the launched process, also for those that it starts.
    """

    def __init__(self, folder: str, rank: int | None = None) -> None:
        self._path = os.path.join(folder, "events.jsonl")
        self._rank = rank
        self._read = 0

    def add(self, event: str, **fields: object) -> None:
        record = {"event": event, "rank": self._rank, "pid": os.getpid(), **fields}
        with open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(record).encode() + b"\n")

    def read_new(self) -> list[Event]:
        if size_of(self._path) == self._read:
            return []
        with open(self._path, "rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return [json.loads(line) for line in lines]
