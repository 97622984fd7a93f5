"""What a rebase found, as it is reported and as `.upstreamer/` stores it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from upstreamer.base.names import COMMIT_ID
from upstreamer.base.wording import first_few
from upstreamer.evidence.wording import counted
from upstreamer.workspace.pin import Pin

RebaseOutcome = Literal["clean", "landed", "edited", "partly-landed", "conflict"]
_MOST_COMMITS = 5


class UpstreamState(Struct, frozen=True):
    id: str  # a full commit id, or a version
    subject: str


class Move(Struct, frozen=True):
    function: str
    path: str
    line: int
    now: str  # its name there


class Conflict(Struct, frozen=True):
    path: str
    patch: str
    commits: tuple[UpstreamState, ...] = ()
    moved: tuple[Move, ...] = ()
    gone: bool = False  # the destination has no such file


class Dropped(Struct, frozen=True):
    patch: str
    landed_in: str


class RebaseReport(Struct, frozen=True, kw_only=True):
    outcome: RebaseOutcome
    pin: Pin  # before the rebase
    onto: Pin
    landed_in: str | None = None
    dropped: tuple[Dropped, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    blocked_by: str | None = None  # the series below it that could not be rebased
    probably_landed_in: str | None = None
    taken_back_in: str | None = None
    notes: tuple[str, ...] = ()
    edited_in: str | None = None  # where upstream first changed the lines that had landed
    lines_left: int | None = None  # of an edited change: how many of its lines are still in place
    lines_total: int | None = None
    tracks: str | None = None  # what a bare rebase follows afterwards, if not the nightly
    released_in: str | None = None  # the first release that holds a change which has landed
    backport_of: str | None = None  # the series whose patches `backport` copied


class FindingInputs(Struct, frozen=True):
    """What a finding rests on, besides the patches."""

    settings: str  # a hash
    files: dict[str, str]  # the scripts and their helpers, as in evidence


class RebaseCheck(Struct, frozen=True, kw_only=True):
    format: int
    checked: datetime
    fingerprint: str  # of the series that was checked
    report: RebaseReport
    finding: str | None = None  # of --validate, with its reason
    reason: str | None = None
    basis: FindingInputs | None = None
    still_failed_on: Pin | None = None  # a state that had taken the change, where a proof failed
    asked_for: str | None = None  # what --onto named


class Stop(Struct, frozen=True):
    """The checkout at the moment when a conflict was handed to the user."""

    head: str
    tree: str  # with the conflict markers
    pick: str
    signature: str


class StoppedRebase(Struct, frozen=True, kw_only=True):
    """A rebase that waits for --continue or --abort."""

    format: int
    fingerprint: str
    report: RebaseReport  # as it will be once the conflicts are resolved
    parent: str | None
    original: str  # the checkout's HEAD before
    base: str  # the commit that the patches go on
    picks: dict[str, str]  # each patch's file name, by its commit
    stop: Stop | None = None  # None while git is at work
    result: str | None = None  # the fingerprint of the series that is about to be stored
    waiting: tuple[str, ...] = ()  # the series stacked on it, which follow
    validate: bool = False  # the pin moves only if the series is proven there


def short(revision: str) -> str:
    """A commit id or a version, for a message."""
    return revision[:12] if len(revision) >= 40 else revision


def summary(report: RebaseReport) -> str:
    files = [conflict.path for conflict in report.conflicts]
    parts = [
        _landing(report),
        report.released_in and f"released in {report.released_in}",
        first_few(files, 1),
        report.blocked_by and f"waits for {report.blocked_by}",
        report.dropped and f"{len(report.dropped)} dropped",
        report.taken_back_in and "taken back",
        report.probably_landed_in and "probably landed, altered",
    ]
    return "; ".join(str(part) for part in parts if part)


def _landing(report: RebaseReport) -> str | None:
    if report.landed_in and report.edited_in:
        left = report.lines_left or 0, report.lines_total or 0
        return edited_since(report.landed_in, report.edited_in, *left)
    return report.landed_in and f"in {short(report.landed_in)}"


def edited_since(landed_in: str, edited_in: str, left: int, total: int) -> str:
    return (
        f"landed in {short(landed_in)}, edited in {short(edited_in)}: "
        f"{left} of {counted(total, 'changed line')} left"
    )


def _name(commit: UpstreamState) -> str:
    is_commit = COMMIT_ID.fullmatch(commit.id)
    return f"{short(commit.id)} {commit.subject}" if is_commit else f"release {commit.id}"


def details(report: RebaseReport) -> list[str]:
    lines = [f"{dropped.patch} landed in {short(dropped.landed_in)}" for dropped in report.dropped]
    for conflict in report.conflicts:
        gone = ", which is gone" if conflict.gone else ""
        lines.append(f"{conflict.patch} conflicts in {conflict.path}{gone}")
        shown = conflict.commits[:_MOST_COMMITS]
        lines += [f"  changed by {_name(commit)}" for commit in shown]
        if more := len(conflict.commits) - len(shown):
            lines.append(f"  and by {more} more")
        for move in conflict.moved:
            renamed = f", in {move.now}" if move.now != move.function else ""
            lines.append(f"  {move.function} moved to {move.path}:{move.line}{renamed}")
    return [*lines, *(f"note: {note}" for note in report.notes)]
