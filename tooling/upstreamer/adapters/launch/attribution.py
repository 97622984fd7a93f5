"""Joins a launch's events to its ranks, to find why it failed and why each test did."""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from upstreamer.adapters.launch.reports import LaunchReport, RankReport
from upstreamer.harness.protocol import Event
from upstreamer.model import cases, endings
from upstreamer.model.blame import EARLY_EXIT, find_cause
from upstreamer.model.evidence import Case, Cause, Outcome, Rank, RankError
from upstreamer.model.series import Validation

Errors = Mapping[int, RankError]
# How the program reports the failure of a rank that it started.
_PASSED_ON = ("ProcessRaisedException", "ChildFailedError", "exited with error code")


def _errors(events: Iterable[Event], key: str = "rank") -> dict[int, RankError]:
    """The first of each rank, or of each process."""
    found: dict[int, RankError] = {}
    for event in events:
        if event.get("error"):
            found.setdefault(event[key], msgspec.convert(event["error"], RankError))
    return found


def _rank(report: RankReport, error: RankError | None) -> Rank:
    return Rank(
        rank=report.rank,
        exit_code=report.exit_code,
        seconds=report.seconds,
        error=error,
        activity=report.activity,
    )


class Attribution:
    def __init__(self, launch: LaunchReport, validation: Validation) -> None:
        self._launch, self._validation = launch, validation
        self._crashed = _errors(reversed(launch.of_kind("crashed")), "pid")
        self._outcomes: dict[str, list[Event]] = {}
        for event in launch.of_kind("test", "uncollected", "passed-over"):
            self._outcomes.setdefault(event["test"], []).append({"outcome": "failed", **event})
        raised = _errors(launch.of_kind("error"))
        if validation.program == "command":
            last = _errors(reversed(launch.of_kind("crashed")))
            raised = {
                each.rank: error
                for each in launch.ranks
                if each.exit_code
                and (error := self._crashed.get(each.pid or 0, last.get(each.rank)))
            }
        self.ranks = [_rank(each, raised.get(each.rank)) for each in launch.ranks]

    def cause(self) -> Cause | None:
        """A failed test fails its rank, whatever the framework makes of it."""
        errors = _errors(self._launch.of_kind("test", "uncollected"))
        ranks = [
            replace(rank, error=errors[rank.rank]) if rank.rank in errors else rank
            for rank in self.ranks
        ]
        return self._find(ranks, last=True)

    def tests(self) -> list[Case]:
        starts = self._launch.of_kind("test-start")
        last = {event["rank"]: event["test"] for event in starts}
        planned = [name for event in self._launch.of_kind("suite") for name in event["tests"]]
        names = dict.fromkeys([*planned, *(event["test"] for event in starts), *self._outcomes])
        ended = [event["rank"] for event in self._launch.of_kind("test-end")]
        begun = [event["rank"] for event in starts]
        # Without `test-end`, which only our own pytest ranks send, an outcome ends a test.
        torn = {
            rank: name
            for rank, name in last.items()
            if (self._validation.program == "pytest" and ended.count(rank) < begun.count(rank))
            or all(event["rank"] != rank for event in self._outcomes.get(name, ()))
        }
        return [self._case(name, torn, name in last.values()) for name in names]

    def _case(self, name: str, torn: Mapping[int, str], last: bool) -> Case:
        """`torn` is the test that each rank was in when it ended or was stopped."""
        events = self._outcomes.get(name, [])
        errors = _errors(events)
        if errors or name in torn.values():
            ranks = [self._during(rank, errors, name in torn.values(), last) for rank in self.ranks]
            cause = self._find(ranks, last) or Cause("early-exit", tuple(torn), EARLY_EXIT)
            raised = [errors[rank] for rank in cause.ranks if rank in errors] or [*errors.values()]
            origin = f"{raised[0].type} at {raised[0].where}" if raised and raised[0].where else ""
            lines = [each.line or "" for each in cause.table if each.rank in cause.ranks]
            return Case(name, "failed", cause, " ".join([cause.kind, *lines]) if lines else origin)
        outcomes: list[Outcome] = [event["outcome"] for event in events]
        outcome = cases.worst(outcomes) if outcomes else "not-run"
        skipped = [event["rank"] for event in events if event["outcome"] == "skipped"]
        return Case(
            name, outcome, skipped_on=tuple(sorted(skipped)) if outcome != "skipped" else ()
        )

    def _during(self, rank: Rank, errors: Errors, torn: bool, last: bool) -> Rank:
        """A rank as one test saw it. Its records are from the end, and so of the last test."""
        activity = rank.activity if last else None
        if rank.rank in errors:
            return replace(rank, error=errors[rank.rank], activity=activity)
        return rank if torn else Rank(rank=rank.rank, exit_code=0, seconds=0, activity=activity)

    def _find(self, ranks: list[Rank], last: bool) -> Cause | None:
        cause = find_cause(ranks, self._launch.hang)
        if cause is None or not self._validation.once:
            return cause
        # The one process is no rank. Those that it started say more, if it failed through them.
        inner = [_rank(each, self._crashed.get(each.pid or 0)) for each in self._launch.inner]
        passed_on = any(each in cause.message for each in _PASSED_ON)
        if passed_on and not last:
            inner = self._crashed_before(endings.failed_at(ranks[0]))
        if cause.kind == "hang" or passed_on or self._validation.program == "command":
            alive = [each for each in inner if cause.kind == "hang" or each.exit_code is not None]
            if found := find_cause(alive, self._launch.hang):
                return found
        return replace(cause, ranks=(), table=())

    def _crashed_before(self, moment: float) -> list[Rank]:
        """The ranks that crashed in the test that failed at that moment."""
        members = {event["pid"]: event["member"] for event in self._launch.of_kind("member")}
        found: dict[int, Rank] = {}
        for event in self._launch.events:
            if event["event"] == "test-start":
                found = {}
            elif event["event"] == "crashed" and (rank := members.get(event["pid"])) is not None:
                error = self._crashed[event["pid"]]
                found[rank] = Rank(rank=rank, exit_code=1, seconds=error.at, error=error)
            elif event["event"] == "test" and (event.get("error") or {}).get("at") == moment:
                break
        return list(found.values())
