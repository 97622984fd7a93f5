"""Joins a launch's events to its ranks, to find why it failed and why each test did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from upstreamer.evidence import cases
from upstreamer.evidence.run import Case, Cause, Rank
from upstreamer.harness.shared import events
from upstreamer.harness.shared.activity import RankError
from upstreamer.harness.shared.reports import LaunchReport, RankReport
from upstreamer.validate.blame.rules import EARLY_EXIT, find_cause
from upstreamer.validate.blame.wrappers import Crash, own_error, wrapped_crashes
from upstreamer.validate.new_names import NewNames
from upstreamer.workspace.settings import Validation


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
        abort_message=report.abort_message,
    )


class Attribution:
    def __init__(
        self, launch: LaunchReport, validation: Validation, new_names: NewNames | None
    ) -> None:
        self._launch, self._validation, self._new_names = launch, validation, new_names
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
        tests = (self._case(name, ended_inside, name in last_test.values()) for name in names)
        return [replace(case, world_size=self._world_sizes.get(case.name)) for case in tests]

    def _case(self, name: str, ended_inside: Mapping[int, str], is_final_test: bool) -> Case:
        """`ended_inside` has the test that a rank was still in when it ended or was stopped."""
        outcomes = self._outcomes.get(name, [])
        errors, is_cut_short = _first_errors(outcomes), name in ended_inside.values()
        if not (errors or is_cut_short):
            outcome = cases.worst(event.outcome for event in outcomes) if outcomes else "not-run"
            skipped_on = sorted(event.rank for event in outcomes if event.outcome == "skipped")
            if outcome == "skipped":
                return Case(name, outcome, skip_reason=outcomes[0].reason)
            return Case(name, outcome, skipped_on=tuple(skipped_on))

        def during_the_test(rank: Rank) -> Rank:
            activity = rank.activity if is_final_test else None  # it was recorded at the very end
            if rank.rank in errors:
                return replace(rank, error=errors[rank.rank], activity=activity)
            passed = Rank(rank=rank.rank, exit_code=0, seconds=0, activity=activity)
            return rank if is_cut_short else passed

        cause = self._cause_of(list(map(during_the_test, self.ranks)), is_final_test)
        cause = cause or Cause("early-exit", tuple(ended_inside), EARLY_EXIT)
        raised = [errors[rank] for rank in cause.ranks if rank in errors] or [*errors.values()]
        # Every test of a class has the same wrapper, so that is not where a failure comes from.
        inside = (e for e in self._crash_of_pid.values() if cause.message.startswith(e.text))
        raised = [*inside, *raised]
        origin = f"{raised[0].type} at {raised[0].where}" if raised and raised[0].where else ""
        lines = [position.line or "" for position in cause.table if position.rank in cause.ranks]
        return Case(name, "failed", cause, " ".join([cause.kind, *lines]) if lines else origin)

    def _cause_of(self, ranks: list[Rank], is_final_test: bool) -> Cause | None:
        limit, once = self._launch.hang, self._validation.once
        crashes = {rank.rank: wrapped_crashes(self._launch, rank) for rank in ranks}
        if not once:  # the launched ranks stay the ones to name, with their children's errors
            ranks = [
                replace(rank, error=own_error(crashes[rank.rank]) or rank.error) for rank in ranks
            ]
        cause = find_cause(ranks, limit)
        if cause and once:
            cause = self._among_inner_ranks(cause, crashes[0], is_final_test)
        if cause and self._launch.was_progressing and cause.message.startswith(f"hang: {limit}"):
            return replace(cause, kind="timeout", message=f"{limit}, while still making progress")
        if cause and self._new_names:
            errors = [*(rank.error for rank in ranks), *self._crash_of_pid.values()]
            return self._new_names.marked(cause, filter(None, errors))
        return cause

    def _among_inner_ranks(self, cause: Cause, crashes: list[Crash], is_final_test: bool) -> Cause:
        """With `once`, the launched process only starts the ranks, so look among its children."""
        launch, is_hang = self._launch, cause.kind == "hang"
        # One that never joined the group is why the others lost it, and not the other way round.
        strangers = [crash.as_rank() for crash in crashes if crash.member is None]
        if stranger_cause := find_cause(strangers[:1], None):
            return replace(stranger_cause, ranks=(), table=())
        # Only the last world's records are kept.
        inner = [_as_rank(rank, self._crash_of_pid.get(rank.pid or 0)) for rank in launch.inner]
        last_world = {rank.pid for rank in launch.inner} if is_final_test else set()
        if any(crash.pid not in last_world for crash in crashes):
            inner = list({crash.member: crash.as_rank() for crash in crashes}.values())
        if is_hang or crashes or self._validation.program == "command":
            involved = [rank for rank in inner if is_hang or rank.exit_code is not None]
            if inner_cause := find_cause(involved, launch.hang):
                return inner_cause
        return replace(cause, ranks=(), table=())

    @cached_property
    def _world_sizes(self) -> dict[str, int]:
        """The largest process group that each test made."""
        sizes, test = defaultdict[str, int](int), ""
        for event in self._launch.events if self._validation.once else ():
            if isinstance(event, events.CaseStarted):
                test = event.test
            elif isinstance(event, events.Joined) and not event.is_fake:
                sizes[test] = max(sizes[test], event.world)
        return sizes
