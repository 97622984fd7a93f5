"""Joins a launch's events to its ranks, to find why it failed and why each test did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from upstreamer.evidence import cases
from upstreamer.evidence.run import Case, Cause, Rank
from upstreamer.harness.shared import events
from upstreamer.harness.shared.activity import RankError
from upstreamer.harness.shared.reports import LaunchReport, RankReport
from upstreamer.validate.blame import endings
from upstreamer.validate.blame.rules import EARLY_EXIT, find_cause
from upstreamer.workspace.settings import Validation

# How the program reports the failure of a rank that it started.
_CHILD_FAILED_WORDS = ("ProcessRaisedException", "ChildFailedError", "exited with error code")


def _first_errors(raised: Iterable[events.Raised | events.CaseOutcome]) -> dict[int, RankError]:
    errors: dict[int, RankError] = {}
    for event in raised:
        if event.error:
            errors.setdefault(event.rank, event.error)
    return errors


def _as_rank(report: RankReport, error: RankError | None) -> Rank:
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
        crashes = launch.of(events.ChildRaised)
        self._crash_of_pid = {crash.pid: crash.error for crash in crashes}
        self._outcomes: dict[str, list[events.CaseOutcome]] = defaultdict(list)  # by test
        for outcome in launch.of(events.CaseOutcome):
            self._outcomes[outcome.test].append(outcome)
        errors = _first_errors(launch.of(events.ProgramRaised))
        if validation.program == "command":  # its Python runs as a child, so use the child's crash
            last_crash = _first_errors(reversed(crashes))
            errors = {
                rank.rank: error
                for rank in launch.ranks
                if rank.exit_code
                and (error := self._crash_of_pid.get(rank.pid or 0, last_crash.get(rank.rank)))
            }
        self.ranks = [_as_rank(rank, errors.get(rank.rank)) for rank in launch.ranks]

    def cause(self) -> Cause | None:
        """Why the launch failed. A failed test fails its rank, whatever the exit code is."""
        errors = _first_errors(self._launch.of(events.CaseOutcome))
        ranks = [replace(rank, error=errors.get(rank.rank, rank.error)) for rank in self.ranks]
        return self._cause_of(ranks, is_final_test=True)

    def tests(self) -> list[Case]:
        starts = self._launch.of(events.CaseStarted)
        last_test = {start.rank: start.test for start in starts}
        begun = Counter(start.rank for start in starts)
        ended = Counter(end.rank for end in self._launch.of(events.CaseEnded))
        # Only our own pytest ranks say when a test ends. For others, an outcome ends it.
        ended_inside = {
            rank: test
            for rank, test in last_test.items()
            if (self._validation.program == "pytest" and ended[rank] < begun[rank])
            or all(outcome.rank != rank for outcome in self._outcomes.get(test, ()))
        }
        planned = [test for suite in self._launch.of(events.Suite) for test in suite.tests]
        names = dict.fromkeys([*planned, *(start.test for start in starts), *self._outcomes])
        return [self._case(name, ended_inside, name in last_test.values()) for name in names]

    def _case(self, name: str, ended_inside: Mapping[int, str], is_final_test: bool) -> Case:
        """`ended_inside` has the test that a rank was still in when it ended or was stopped."""
        outcomes = self._outcomes.get(name, [])
        errors, is_cut_short = _first_errors(outcomes), name in ended_inside.values()
        if not (errors or is_cut_short):
            outcome = cases.worst(event.outcome for event in outcomes) if outcomes else "not-run"
            skipped_on = sorted(event.rank for event in outcomes if event.outcome == "skipped")
            return Case(name, outcome, skipped_on=() if outcome == "skipped" else tuple(skipped_on))

        def during_the_test(rank: Rank) -> Rank:
            activity = rank.activity if is_final_test else None  # it was recorded at the very end
            if rank.rank in errors:
                return replace(rank, error=errors[rank.rank], activity=activity)
            passed = Rank(rank=rank.rank, exit_code=0, seconds=0, activity=activity)
            return rank if is_cut_short else passed

        cause = self._cause_of(list(map(during_the_test, self.ranks)), is_final_test)
        cause = cause or Cause("early-exit", tuple(ended_inside), EARLY_EXIT)
        raised = [errors[rank] for rank in cause.ranks if rank in errors] or [*errors.values()]
        origin = f"{raised[0].type} at {raised[0].where}" if raised and raised[0].where else ""
        lines = [position.line or "" for position in cause.table if position.rank in cause.ranks]
        return Case(name, "failed", cause, " ".join([cause.kind, *lines]) if lines else origin)

    def _cause_of(self, ranks: list[Rank], is_final_test: bool) -> Cause | None:
        limit = self._launch.hang
        cause = find_cause(ranks, limit)
        if cause and self._validation.once:
            cause = self._among_inner_ranks(cause, endings.failed_at(ranks[0]), is_final_test)
        if cause and self._launch.was_progressing and cause.message.startswith(f"hang: {limit}"):
            return replace(cause, kind="timeout", message=f"{limit}, while still making progress")
        return cause

    def _among_inner_ranks(self, cause: Cause, failed_at: float, is_final_test: bool) -> Cause:
        """With `once`, the launched process only starts the ranks, so look among its children."""
        launch, is_hang = self._launch, cause.kind == "hang"
        inner = [_as_rank(rank, self._crash_of_pid.get(rank.pid or 0)) for rank in launch.inner]
        is_passed_on = any(words in cause.message for words in _CHILD_FAILED_WORDS)
        if is_passed_on and not is_final_test:
            inner = self._crashed_in_test(failed_at)
        if is_hang or is_passed_on or self._validation.program == "command":
            involved = [rank for rank in inner if is_hang or rank.exit_code is not None]
            if inner_cause := find_cause(involved, launch.hang):
                return inner_cause
        return replace(cause, ranks=(), table=())

    def _crashed_in_test(self, failed_at: float) -> list[Rank]:
        """The inner ranks that crashed in the test that failed at that moment."""
        members = {joined.pid: joined.member for joined in self._launch.of(events.Joined)}
        crashed: dict[int, Rank] = {}
        for event in self._launch.events:
            if isinstance(event, events.CaseStarted):
                crashed = {}
            elif isinstance(event, events.ChildRaised) and event.pid in members:
                rank, error = members[event.pid], self._crash_of_pid[event.pid]
                crashed[rank] = Rank(rank=rank, exit_code=1, seconds=error.at, error=error)
            elif isinstance(event, events.CaseRan) and event.error and event.error.at == failed_at:
                break
        return list(crashed.values())
