"""What the ranks' processes tell the supervisor.

Reports carry these on, and a queued job's reports are read by a later release: add fields with
defaults, and rename no field and no tag.
"""

import os
from dataclasses import field

from . import messages
from .activity import Activity, Outcome, RankError
from .job import Launch
from .messages import Message

NO_RANK = -1  # the rank of our own processes: the store, and torchrun


class Event(Message):
    rank: int = field(default=NO_RANK, kw_only=True)  # the launched process, or an ancestor of it
    pid: int = field(default=0, kw_only=True)


class Started(Event, tag="started"):
    """The rank is about to run the program."""


class Unlaunched(Event, tag="unlaunched"):
    why: str


class CannotFork(Event, tag="too-warm"):
    why: str  # a forked rank would not do what a new interpreter does


class Watched(Event, tag="watched"):
    """The process has a heartbeat."""


class Joined(Event, tag="member"):
    member: int  # its rank in the process group that it made the default
    world: int
    is_fake: bool = False  # torch's fake backend, in which one process only pretends to have peers


class UsedDevice(Event, tag="device"):
    """The process has used an accelerator."""


class Finished(Event, tag="finished"):
    backends: list[str]  # that carried a collective
    dynamo: bool  # whether it had imported torch._dynamo


class Ended(Event, tag="ended"):
    code: int  # the launched process's, as its parent saw it


class Raised(Event):
    error: RankError


class ProgramRaised(Raised, tag="error"):
    """The exception ended a launched script, or pytest."""


class ChildRaised(Raised, tag="crashed"):
    """The exception ended a process that the program started."""


class Uncaught(Raised, tag="uncaught"):
    """Nothing handled the exception in a rank, and the program's exit code may not show that."""

    in_test: bool


class ImportFailed(Raised, tag="import-failed"):
    module: str  # a patched one


class ImportSucceeded(Event, tag="import-succeeded"):
    module: str


class ChildFailed(Event, tag="child-failed"):
    process: int  # which its parent joined
    code: int


class ChildChecked(Event, tag="child-checked"):
    process: int  # whose parent looked at its exit code


class Imported(Event, tag="import"):
    package: str  # one of the upstream's
    origin: str
    own: bool  # whether it came from the side's tree


class Missing(Event, tag="missing"):
    package: str


class RanTree(Event, tag="tree"):
    """The process has run code from the side's tree."""


class Loaded(Event, tag="loaded"):
    path: str  # of a file in the tree that the patches change


class RanFile(Event, tag="file"):
    path: str  # of Python code in the workspace, which ran or was looked for in vain
    sha256: str


class ReadFile(Event, tag="read"):
    path: str  # in the workspace
    stamp: str | None


class WroteFile(Event, tag="wrote"):
    path: str


class Suite(Event, tag="suite"):
    """A test framework has begun, or has collected these tests."""

    tests: list[str]
    stops: bool = False  # it will stop early after failures


class CaseStarted(Event, tag="test-start"):
    test: str


class CaseEnded(Event, tag="test-end"):
    """The rank waits for the others before its next test. Only a `pytest` validation does."""


class CaseOutcome(Event):
    test: str
    outcome: Outcome = "failed"
    error: RankError | None = None
    reason: str = ""  # for skipping it


class CaseRan(CaseOutcome, tag="test"):
    """The outcome of a test, or of its set-up or teardown."""


class Uncollected(CaseOutcome, tag="uncollected"):
    """A test file raised when it was imported."""


class PassedOver(CaseOutcome, tag="passed-over"):
    """A whole file or a subtest was skipped."""


class Paused(Event, tag="paused"):
    """The process is in the debugger, or waits for another that is."""


class Resumed(Event, tag="resumed"):
    has_quit: bool  # then the user wants no more tests to run


class Prompted(Event, tag="prompted"):
    text: str
    member: int | None  # the rank that the user knows it as
    answer_file: str  # for a line of input, or null if there is no more


class Beat(Message):
    """A watched process keeps its latest in the file `beat-PID`."""

    imports: int = 0
    operations: int = 0  # finished ones
    waiting: bool = False


class State(Message):
    """A process's latest is in `state-PID`, and that of a failed wait in `failure-PID`."""

    question: int  # the number of the supervisor's that it answers, or 0 for a last word
    activity: Activity


class EventLog:
    """Appends events to a file, where they survive the process's being killed."""

    def __init__(self, launch: Launch, rank: int = NO_RANK) -> None:
        self.launch, self.rank = launch, rank
        self._added: set[str] = set()

    def add(self, event: Event) -> None:
        event.rank, event.pid = self.rank, os.getpid()
        messages.append(self.launch.file("events"), event)

    def add_once(self, event: Event) -> None:
        if (key := repr(event)) not in self._added:
            self._added.add(key)
            self.add(event)
