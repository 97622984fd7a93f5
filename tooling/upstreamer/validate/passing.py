"""Finds the failure of a side whose processes all exited with 0."""

import signal
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from upstreamer.base import patterns
from upstreamer.evidence.run import Cause, Rank
from upstreamer.evidence.wording import describe_exit
from upstreamer.harness.shared import events
from upstreamer.harness.shared.activity import RankError
from upstreamer.harness.shared.reports import LaunchReport, SideReport
from upstreamer.validate.blame.rules import find_cause
from upstreamer.workspace.settings import Validation

_SENT_BY_A_PARENT = (-signal.SIGTERM, -signal.SIGKILL)


@dataclass(frozen=True)
class HiddenFailure:
    cause: Cause
    errors: dict[int, RankError]  # by the launched rank in which, or below which, each was raised
    counts: bool = True  # if not, the side says nothing of the patches


def hidden_failure(
    report: SideReport, validation: Validation, failed_imports_before: Collection[str]
) -> HiddenFailure | None:
    crash = _crash(report, validation)
    if crash or report.side != "after":
        return crash
    return _caught_import(report, failed_imports_before)


def _crash(report: SideReport, validation: Validation) -> HiddenFailure | None:
    """A rank that crashed, where neither a passing test nor the validation expects that."""
    errors: dict[int, RankError] = {}
    crashed: dict[int | None, Rank] = {}  # None is a rank of the program's that joined no group
    for launch in report.launches:
        members = {joined.pid: joined.member for joined in launch.of(events.Joined)}
        for launched, pid, ending in _unexpected_by_tests(launch, members):
            text = ending.error.text if ending.error else describe_exit(ending.exit_code)
            expected = validation.expects_crash
            if not (expected and patterns.is_found("expects_crash", expected, text)):
                number = members.get(pid) if validation.once else launched
                crashed.setdefault(number, replace(ending, rank=number or 0))
                errors.setdefault(launched, ending.error or RankError(type=text, message="", at=0))
    known = [rank for number, rank in crashed.items() if number is not None]
    unknown = [crashed[None]] if None in crashed else []
    # One that never joined the group is why the others lost it, and not the other way round.
    if (cause := find_cause(unknown or known, None)) is None:
        return None
    cause = replace(cause, detail="the program exited with code 0 all the same", table=())
    return HiddenFailure(replace(cause, ranks=()) if unknown else cause, errors)


def _unexpected_by_tests(
    launch: LaunchReport, members: Collection[int]
) -> Iterator[tuple[int, int, Rank]]:
    """Each crash, as the launched rank above it, the pid that crashed, and how that ended.

    Every test has passed. A test expects a crash, unless it joined that child and never looked.
    """
    checked = {event.process for event in launch.of(events.ChildChecked)}
    only_joined = {event.process for event in launch.of(events.ChildFailed)} - checked
    raised = {event.pid for event in launch.of(events.Uncaught)}
    died = (only_joined - raised).intersection(members)  # of a signal, or by `sys.exit(1)`
    in_a_test: set[int] = set()
    for event in launch.events:
        match event:
            case events.CaseStarted():
                in_a_test.add(event.rank)
            case events.CaseRan():
                in_a_test.discard(event.rank)
            case events.Uncaught(error=error, pid=pid, rank=rank):
                if pid in only_joined or not (event.in_test or rank in in_a_test):
                    yield rank, pid, Rank(rank=0, exit_code=1, seconds=error.at, error=error)
            case events.ChildFailed(process=pid, code=code):
                if pid in died and code not in _SENT_BY_A_PARENT:
                    yield event.rank, pid, Rank(rank=0, exit_code=code, seconds=launch.seconds)


def failed_imports(report: SideReport) -> list[events.ImportFailed]:
    """Of patched modules. One that the same rank imported on another try has not failed."""
    succeeded = {(event.rank, event.module) for event in report.of(events.ImportSucceeded)}
    failed = report.of(events.ImportFailed)
    return [event for event in failed if (event.rank, event.module) not in succeeded]


def _caught_import(after: SideReport, failed_before: Collection[str]) -> HiddenFailure | None:
    """A patched module that failed to import. If it did before too, the side does not count."""
    if not (failed := failed_imports(after)):
        return None
    first = next((event for event in failed if event.module not in failed_before), failed[0])
    errors = {event.rank: event.error for event in failed if event.module == first.module}
    error, ranks = errors[first.rank], tuple(sorted(errors))
    said = f"the patched module {first.module} failed to import, and the program caught that"
    if first.module in failed_before:
        return HiddenFailure(Cause("import", ranks, f"{said}: {error.text}"), errors, counts=False)
    cause = Cause("exception", ranks, error.text, detail=said, stack=error.traceback)
    return HiddenFailure(cause, errors)
