"""Finds the crashes behind an error that only passes them on.

A program that starts its own ranks reports their failure in its own words, such as torch's
"Process 1 exited with error code 10" or a test's `assertEqual(0, process.exitcode)`. A test may
also expect a crash and then fail for another reason, so a crash alone is not enough.
"""

import re
from dataclasses import dataclass

from upstreamer.evidence.run import Rank
from upstreamer.harness.shared import events
from upstreamer.harness.shared.activity import RankError
from upstreamer.harness.shared.reports import LaunchReport
from upstreamer.validate.blame import endings

_ABOUT_AN_EXIT = re.compile(r"ChildFailedError|exited with error code|exit_?code", re.I)


@dataclass(frozen=True)
class Crash:
    pid: int
    member: int | None  # its rank in its own process group, if it had joined one
    error: RankError

    def as_rank(self) -> Rank:
        return Rank(rank=self.member or 0, exit_code=1, seconds=self.error.at, error=self.error)


def wrapped_crashes(launch: LaunchReport, rank: Rank) -> list[Crash]:
    """The crashes of a launched rank's descendants that its own error stands for, if any."""
    if (wrapper := rank.error) is None:
        return []
    members = {joined.pid: joined.member for joined in launch.of(events.Joined)}
    raised = {event.pid: event.error for event in _raised_in_same_test(launch, rank.rank, wrapper)}
    crashes = [Crash(pid, members.get(pid), error) for pid, error in raised.items()]
    quoted = [crash for crash in crashes if _quotes(wrapper, crash.error)]
    raising_line = wrapper.traceback.rpartition('  File "')[2].partition("\n")[2]
    if not (quoted or _ABOUT_AN_EXIT.search(f"{wrapper.text}\n{raising_line}")):
        return []
    # Any other process may be a helper whose failure was handled, such as a probe for a package.
    checked = {event.process for event in launch.of(events.ChildChecked)}
    return [c for c in crashes if c.member is not None or c in quoted or c.pid in checked]


def own_error(crashes: list[Crash]) -> RankError | None:
    """The first error that does not come from losing a peer."""
    own = [crash for crash in crashes if not endings.is_victim(crash.as_rank())]
    return next((crash.error for crash in own or crashes), None)


def _raised_in_same_test(
    launch: LaunchReport, rank: int, wrapper: RankError
) -> list[events.ChildRaised]:
    """From the start of the test that failed with `wrapper`, or else of the program."""
    raised: list[events.ChildRaised] = []
    for event in (event for event in launch.events if event.rank == rank):
        if isinstance(event, events.CaseStarted):
            raised = []
        elif isinstance(event, events.CaseOutcome | events.Raised) and event.error is wrapper:
            break
        elif isinstance(event, events.ChildRaised):
            raised.append(event)
    return raised


def _quotes(wrapper: RankError, error: RankError) -> bool:
    """By its traceback in the message, or by being raised again, as a pool's `map` does."""
    return error.text.partition("\n")[0] in wrapper.message or error.text == wrapper.text
