"""The record of a run, as `run.json` stores it.

These files must open in every later release: add fields with defaults, and never rename one.
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from upstreamer.harness.records import Activity
from upstreamer.model.pin import Pin

SideName = Literal["before", "after"]
SIDES: tuple[SideName, SideName] = ("before", "after")
Status = Literal["passed", "failed", "error", "skipped"]
Outcome = Literal["passed", "failed", "xfailed", "xpassed", "skipped", "not-run"]
JOB = "job"  # the kind of cause of a side whose job on a cluster did not run to its end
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
    files: dict[str, str]  # the script and the helpers that it imported, by workspace path
    parents: tuple[Hashed, ...] = ()  # the diffs of the series that this one is stacked on


class RankError(Struct, frozen=True, kw_only=True):
    """An exception that ended a rank's script."""

    type: str
    message: str
    at: float  # seconds from the side's start
    where: str = ""
    traceback: str = ""
    chain: tuple[str, ...] = ()  # the exceptions that led to it

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class Rank(Struct, frozen=True, kw_only=True):
    rank: int
    exit_code: int | None  # negative for a signal; None if upstreamer had to stop it
    seconds: float
    error: RankError | None = None
    log: Hashed | None = None
    activity: Activity | None = None  # when it ended or was stopped, on a side that failed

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


class Case(Struct, frozen=True, omit_defaults=True):
    """One test on one side, over all ranks."""

    name: str
    outcome: Outcome
    cause: Cause | None = None
    origin: str = ""  # the type of its error, and the line that raised it
    skipped_on: tuple[int, ...] = ()  # where the other ranks ran it


class Side(Struct, frozen=True, kw_only=True):
    """`error` means that the side says nothing about the code; `cause` tells why."""

    status: Status
    seconds: float = 0.0
    cause: Cause | None = None
    tree: str | None = None
    ranks: tuple[Rank, ...] = ()
    imported: dict[str, str] = {}  # where each of the upstream's packages came from
    tests: tuple[Case, ...] = ()
    figures: dict[str, dict[int, tuple[str, ...]]] = {}  # as printed, by name and rank
    matched: str | None = None  # the line of a command's output that `fails_with` found


class Pair(Struct, frozen=True):
    before: Side
    after: Side
    seed: int | None = None

    def side(self, name: SideName) -> Side:
        return self.before if name == "before" else self.after


class Hardware(Struct, frozen=True, kw_only=True):
    system: str
    cpu: str
    cores: int
    accelerators: tuple[str, ...] = ()  # only those that the ranks were given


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
    job: str | None = None  # Slurm's id
    nodes: int = 1

    @property
    def broke_off(self) -> bool:
        return any(side.cause and side.cause.kind == JOB for side in self._sides)

    @property
    def is_void(self) -> bool:
        """It broke off, and had found no failure that stands."""
        return self.broke_off and all(side.status != "failed" for side in self._sides)

    @property
    def _sides(self) -> list[Side]:
        return [pair.side(name) for pair in self.pairs for name in SIDES]
