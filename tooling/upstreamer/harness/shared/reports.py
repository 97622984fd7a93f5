"""What the supervisor tells the command.

A queued job's reports are read by a later release: add fields with defaults, and rename no field
and no tag.
"""

from dataclasses import field
from typing import TypeVar

from .activity import Activity
from .credentials import Fingerprint
from .devices import Hardware
from .events import Event, Watched
from .messages import Message

REPORTS, PROGRESS = "reports.jsonl", "progress.json"  # in the folder of a job on a cluster
MOST_VALUES = 100_000  # of one figure, on all ranks together
E = TypeVar("E", bound=Event)


class RankReport(Message):
    rank: int
    pid: int | None  # of the process that communicates for it
    exit_code: int | None
    seconds: float
    activity: Activity | None
    abort_message: str = ""  # of the C++ exception that aborted it


class LaunchReport(Message):
    seconds: float
    hang: str | None  # the deadlock or the limit that ended it
    ranks: list[RankReport]
    inner: list[RankReport]  # those that the program started; 0 stands for any exit code
    events: list[Event]
    was_progressing: bool = False  # when it reached its timeout

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]


class Access(Message):
    """What happened to one of the workspace's files during one side."""

    sha256: str | None  # at the side's end, if the side opened it and did not create it
    by_python: bool = False  # a rank's Python read it
    opened_to_write: bool = False  # by a rank's Python
    modified: bool = False  # by any program
    created: bool = False


class RankProgress(Message):
    exit_code: int | None
    waiting: bool
    operations: int
    tests: int
    line: str  # the last of its output


class NodeReport(Message):
    names: list[str]
    users: list[str]
    scratch: str
    hardware: Hardware
    driver: str
    shortage: str | None  # of devices
    secrets: tuple[Fingerprint, ...] = ()  # of its environment, after the set-up lines


class Report(Message):
    """One line of the supervisor's output."""


class NodesReport(Report, tag="nodes"):
    nodes: list[NodeReport]  # of a cluster, where only the nodes can tell what they have


class HostReport(Report, tag="host"):
    versions: dict[str, str]
    accelerators: list[str]  # the models that torch can use, for a device that it is asked about
    variables: dict[str, str] = field(default_factory=dict)  # inherited settings


class Starting(Report, tag="starting"):
    pair: int
    side: str
    logs: str  # the folder


class Progress(Report, tag="progress"):
    ranks: list[RankProgress]


class Printed(Report, tag="printed"):
    """Only an interactive job reports this and `Prompt`."""

    rank: int
    text: str  # bytes, as latin-1


class Prompt(Report, tag="prompt"):
    text: str
    rank: int | None
    answer_file: str


class SideReport(Report, tag="side"):
    pair: int
    side: str
    launches: list[LaunchReport]
    # From the ranks' output:
    logs: list[str] = field(default_factory=list)
    figures: list[dict[str, tuple[str, ...]]] = field(default_factory=list)  # for each rank
    overflowed: list[str] = field(default_factory=list)  # figures with too many values
    matched: dict[int, str] = field(default_factory=dict)  # each rank's line with `fails_with`
    slow_patterns: list[str] = field(default_factory=list)
    printed_traceback: bool = False
    # From the files that were opened:
    files: dict[str, Access] = field(default_factory=dict)  # the workspace's
    changed_files_opened: list[str] = field(default_factory=list)  # in the tree, by any program
    opened_python_of_tree: bool = False
    names_python: bool = False  # the command does, or a file that it read
    missed_accesses: bool = False

    def of(self, kind: type[E]) -> list[E]:
        return [event for launch in self.launches for event in launch.of(kind)]

    @property
    def ran_unwatched_python(self) -> bool:
        """Whether a command kept the harness out, as `python -I` and `PYTHONPATH=. python` do."""
        return self.names_python and not self.of(Watched)


class ForkAbandoned(Report, tag="cold"):
    why: str  # the current pair starts again, and no later rank is forked


class EndedEarly(Report, tag="ended-early"):
    """The first before side cannot count, so no other side was run."""


class Steady(Report, tag="steady"):
    """The job has outlived its latest side by so long that its own end cannot have failed that."""


class JobDone(Report, tag="job-done"):
    """The supervisor waits for another job."""


class LauncherEnded(Report, tag="failure"):
    code: int


class NodeLost(Report, tag="lost"):
    why: str
