"""The record of a run: whole, as `run.json` stores it, or in the portable form that git tracks.

These files must open in every later release: add fields with defaults, and never rename one.
"""

from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from upstreamer.harness.shared.activity import Activity, Outcome, RankError
from upstreamer.harness.shared.devices import Hardware
from upstreamer.workspace.pin import Pin

SideName = Literal["before", "after"]
SIDES: tuple[SideName, SideName] = ("before", "after")
SideStatus = Literal["passed", "failed", "error", "skipped"]
JOB = "job"  # the kind of cause of a side whose job on a cluster did not run to its end
ENVIRONMENT = "environment"  # the kind of cause of a side that lacked a package that works
LIMITS = ("hang", "timeout")  # the kinds of cause of a side that did not end by itself
# Runs of rules 1 have no control, and do not say which tests the patches delete. They are judged
# without those, as they were when they were made.
RULES = 2
FigureStatus = Literal["broken", "unknown", "met", "shown"]
Part = Literal["at fault", "suspect", "waiting", "collateral", "finished"]


class Hashed(Struct, frozen=True):
    name: str
    sha256: str


class Inputs(Struct, frozen=True, kw_only=True):
    """All that decides whether a run is current. Settings at their default are left out, so
    that a key added in a later release does not make older evidence stale."""

    pin: Pin
    diffs: tuple[Hashed, ...]
    setup: tuple[Hashed, ...]
    settings: dict[str, Any]
    requirements: dict[str, Any]
    imports: dict[str, Any]
    files: dict[str, str]  # the workspace's files that the run read, by path
    parents: tuple[Hashed, ...] = ()  # the diffs of the series that this one is stacked on
    ignored: tuple[str, ...] = ()  # those of `files` that git ignored, and so a fresh clone lacks


class Rank(Struct, frozen=True, kw_only=True):
    rank: int
    exit_code: int | None  # negative for a signal; None if upstreamer had to stop it
    seconds: float = 0.0
    error: RankError | None = None
    log: Hashed | None = None
    activity: Activity | None = None  # when it ended or was stopped, on a side that failed
    abort_message: str = ""  # of the C++ exception that aborted it

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and self.error is None


class Position(Struct, frozen=True, kw_only=True):
    """Where one rank was: in the operation that it had not finished, or after its last one."""

    rank: int
    part: Part
    state: str
    group: str | None = None
    collective: str | None = None
    sequence: int | None = None
    line: str | None = None


class Cause(Struct, frozen=True):
    kind: str
    ranks: tuple[int, ...]  # at fault
    message: str  # all that `fails_with` sees
    undecided: bool = False  # the fault is among `ranks`, and the records do not say where
    detail: str = ""
    stack: str = ""
    waiting: tuple[int, ...] = ()
    collateral: tuple[int, ...] = ()
    table: tuple[Position, ...] = ()
    # Decided before a secret was removed from the message or the pattern; otherwise None.
    matches_fails_with: bool | None = None
    new_name: str | None = None  # it failed only since the test uses this, which the patches add
    seen_on: tuple[int, ...] = ()  # whose error `message` is, unless all of `ranks` had it


class Case(Struct, frozen=True, omit_defaults=True):
    """One test on one side, over all ranks."""

    name: str
    outcome: Outcome
    cause: Cause | None = None
    origin: str = ""  # the type of its error, and the line that raised it
    skipped_on: tuple[int, ...] = ()  # where the other ranks ran it
    skip_reason: str = ""
    world_size: int | None = None  # with `once`: the largest process group that it made


class Side(Struct, frozen=True, kw_only=True):
    """`error` means that the side says nothing about the code; `cause` tells why."""

    status: SideStatus
    seconds: float = 0.0
    cause: Cause | None = None
    tree: str | None = None
    ranks: tuple[Rank, ...] = ()
    imported: dict[str, str] = {}  # where each of the upstream's packages came from
    tests: tuple[Case, ...] = ()
    figures: dict[str, dict[int, tuple[str, ...]]] = {}  # as printed, by name and rank
    matched: str | None = None  # the line of a command's output that `fails_with` found
    world_size: int | None = None  # the largest process group that its processes made
    log: Hashed | None = None  # of the installation or the imports, if its environment is at fault

    @property
    def logs(self) -> list[Hashed]:
        return list(filter(None, [*(rank.log for rank in self.ranks), self.log]))

    @property
    def contradiction(self) -> str | None:
        """How its status disagrees with the rest of its record, as after an edit by hand."""
        signs = [f"rank {rank.rank} did not pass" for rank in self.ranks if not rank.passed]
        if self.status == "passed":
            signs += ["it has a cause"] if self.cause else []
            return next(iter(signs), None if self.ranks else "no rank ran")
        if self.status == "failed" and not signs and not any(case.cause for case in self.tests):
            return "every rank and test passed"
        if self.status == "skipped":
            return "ranks ran" if self.ranks else None
        return None if self.cause else "it has no cause"


class Comparison(Struct, frozen=True):
    """How a figure compared in one pair, worked out before its values were thinned."""

    status: FigureStatus
    detail: str
    before: str | None
    after: str | None
    count: int  # the most values that one rank printed


class Pair(Struct, frozen=True):
    before: Side
    after: Side
    seed: int | None = None
    control: Side | None = None  # the before side once more, after the after side
    comparisons: dict[str, Comparison] = {}  # by figure, where the sides lack some of its values

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.before, self.after, *filter(None, [self.control]))

    def side(self, name: SideName) -> Side:
        return self.before if name == "before" else self.after


class Run(Struct, frozen=True, kw_only=True):
    format: int
    id: str
    series: str
    validation: str
    started: datetime
    finished: datetime
    inputs: Inputs
    hardware: Hardware
    pairs: tuple[Pair, ...] = ()
    skipped: str | None = None  # why nothing ran
    command: tuple[str, ...] = ()
    versions: dict[str, str] = {}
    backends: tuple[str, ...] = ()
    deviations: tuple[str, ...] = ()
    places: dict[str, str] = {}  # folders, hosts and users, and what to call each in public
    launcher: str | None = None
    overrides: dict[str, Any] = {}  # only runs with the same ones are pooled
    notes: tuple[str, ...] = ()
    checking: bool = False  # it ran for a rebase, on a pin that the series did not have then
    cluster: str | None = None  # the profile that it ran through
    job: str | None = None  # the scheduler's id
    nodes: int = 1
    rules: int = 1  # see RULES
    follows: datetime | None = None  # the time of an earlier run, if a wrong clock made that later
    variables: dict[str, str] = {}  # inherited ones that torch or its collectives read
    loaded: tuple[str, ...] = ()  # the changed files that the after side built or loaded
    lent_tests: tuple[str, ...] = ()  # changed test files that both sides ran, by default
    deleted_tests: tuple[str, ...] = ()  # by the patches themselves
    requirements: tuple[str, ...] = ()  # the packages, where the series names files of the tree
    before_from: str | None = None  # the run that ran its before side, if that was reused
    cleaned: bool = False  # its secrets were removed while its own environment was known
    excerpts: dict[str, str] | None = None  # of its logs, by name; only a portable record has them

    @property
    def is_portable(self) -> bool:
        return self.excerpts is not None

    def has_text_of(self, log: Hashed) -> bool:
        return self.excerpts is None or log.name in self.excerpts

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for a run's whole record and its portable ones."""
        return self.id, self.started, self.finished, *(side.status for side in self.sides)

    @property
    def order(self) -> tuple[datetime, str]:
        """Sorts runs as they were made."""
        if self.follows is None:
            return self.finished, self.id
        return max(self.finished, self.follows + timedelta(microseconds=1)), self.id

    @property
    def broke_off(self) -> bool:
        return any(side.cause and side.cause.kind == JOB for side in self.sides)

    @property
    def is_void(self) -> bool:
        """It could not be installed; or it broke off, and had found no failure that stands."""
        if self.sides and all(side.log and not side.ranks for side in self.sides):
            return True
        return self.broke_off and all(side.status != "failed" for side in self.sides)

    @property
    def sides(self) -> list[Side]:
        return [side for pair in self.pairs for side in pair.sides]
