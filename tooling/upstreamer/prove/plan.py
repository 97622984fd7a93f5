"""Turns what the survey finds into validations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from upstreamer.base.wording import first_few
from upstreamer.evidence.cases import PASSES
from upstreamer.evidence.wording import counted
from upstreamer.prove import naming, related_tests
from upstreamer.prove.launches import Launch
from upstreamer.prove.patterns import pattern_for
from upstreamer.prove.sorting import SortedTest
from upstreamer.prove.survey import Findings, Survey
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.settings import Role, Validation

_PURPOSES: dict[Role, str] = {
    "proof": "These tests fail without the patches, and pass with them.",
    "new": "These tests use something that the patches add, so they reproduce no bug.",
    "guard": "These tests pass without the patches, and must still pass with them.",
}
_NOT_SORTED = "These tests need GPUs, and have not run. Run them with --on, or on such a machine."
_BLOCKED = "These tests could not run, so what they show is not known. Mend that, and prove again."
_ONCE = "pytest runs once, and the tests start any ranks themselves."
_ON_EACH_RANK = "The tests expect torchrun, so pytest runs on each rank."


@dataclass(frozen=True)
class Planned:
    validation: Validation
    comments: tuple[str, ...]


@dataclass(frozen=True)
class LeftOut:
    test: str
    why: str


@dataclass(frozen=True)
class Plan:
    validations: list[Planned]
    left_out: list[LeftOut]
    notes: list[str]


def plan(survey: Survey, findings: Findings, budget: float) -> Plan:
    changed, lent = findings.changed, findings.lent
    known = {test.name for test in changed}
    existing = [test for test in findings.existing if test.name not in known]

    every, whole_files = [*changed, *existing], {test.file for test in findings.existing}
    planned = []
    for (role, launch), tests in _grouped(every):
        choice = naming.choose(tests, every, whole_files if role == "guard" else ())
        planned.append(_planned(survey, role, launch, tests, choice, lent, budget))
    if survey.blocked and all(test.role != "proof" for test in changed):
        path, *args = next(iter(survey.blocked.values()))
        blocked = Launch().validation("proof", pytest=(path,), args=tuple(args))
        planned.insert(0, Planned(blocked, (_BLOCKED, _ONCE)))
    if all(each.validation.device != "cpu" for each in planned):
        planned += _import_check(survey)
    planned[:1] = [_disclosing(survey, first, changed) for first in planned[:1]]

    unreached = [test for test in existing if test.before and not test.has_run]
    listed = [
        test for test in existing if not test.is_skipped and (test.has_run or not test.before)
    ]
    left_out = [
        LeftOut(test.name, survey.public(test.why)) for test in [*changed, *listed] if not test.role
    ]
    # Such as which modules the environment lacks.
    notes = list(dict.fromkeys(note for run in survey.runs for note in run.notes if left_out))
    if survey.ran_out_of_time:
        count = counted(len(unreached), "existing test") if unreached else "the existing tests"
        notes.append(f"the guard leaves out {count} that did not fit in --budget {budget:g}")
    return Plan(planned, left_out, notes)


def _disclosing(survey: Survey, first: Planned, changed: list[SortedTest]) -> Planned:
    """A reviewer must hear of a test that comes with the fix, and does not pass with it."""
    failing = [
        test
        for test in changed
        if not test.role and not (test.after and test.after.outcome in PASSES)
        if test.name not in (first.validation.pytest or ())
    ]
    if not failing:
        return first
    names = first_few([f"`{test.name.removeprefix(test.file + '::')}`" for test in failing])
    shows = f"This change adds or edits {names} too, which did not pass here."
    return replace(first, validation=structs.replace(first.validation, shows=survey.public(shows)))


def _grouped(tests: list[SortedTest]) -> list[tuple[tuple[Role, Launch], list[SortedTest]]]:
    """Tests that start their own ranks can share a validation, whatever their number."""
    groups: dict[tuple[Role, Launch], list[SortedTest]] = defaultdict(list)
    for test in tests:
        if test.role:
            shared = replace(test.launch, ranks=1) if test.launch.once else test.launch
            groups[test.role, shared].append(test)
    return sorted(groups.items(), key=_order)


def _order(group: tuple[tuple[Role, Launch], object]) -> tuple[bool, int]:
    (role, launch), _ = group
    return launch.device != "cpu", list(_PURPOSES).index(role)


def _planned(
    survey: Survey,
    role: Role,
    launch: Launch,
    tests: list[SortedTest],
    choice: naming.Choice,
    lent: Sequence[str],
    budget: float,
) -> Planned:
    made = (case.world_size or 1 for test in tests for case in (test.before, test.after) if case)
    launch = replace(launch, ranks=max([*made, *(test.launch.ranks for test in tests)]))
    words = [role] if launch.device == "cpu" else [launch.device, *[role] * (role != "proof")]
    name = "-".join(words if launch.once else [*words, *counted(launch.ranks, "rank").split()])
    validation = launch.validation(name, role=role, pytest=tuple(choice.names), args=choice.args)
    if role == "guard":
        timeout = max(validation.timeout, 3 * budget)
        validation = structs.replace(validation, tests_from_patch=tuple(lent), timeout=timeout)
    elif role == "proof":
        failures = (test.failure.message for test in tests if test.failure)
        validation = structs.replace(validation, fails_with=pattern_for(failures, survey.public))
    has_run = any(test.has_run for test in tests)
    purpose = _PURPOSES[role] if has_run else _NOT_SORTED
    return Planned(validation, (purpose, _ONCE if launch.once else _ON_EACH_RANK))


def _import_check(survey: Survey) -> list[Planned]:
    """Where no test runs, the least that can be checked: that the changed modules load."""
    if (check := imports(survey.trials.series, survey.trials.built)) is None:
        return []
    pair = survey.both_sides(check.validation).pairs[0]
    if pair.before.status != "failed":
        return [check]
    if pair.after.status != "passed" or pair.before.cause is None:
        return []
    fails_with = pattern_for([pair.before.cause.message], survey.public)
    proof = structs.replace(check.validation, role="proof", fails_with=fails_with)
    return [Planned(proof, ("The changed modules cannot be imported without the patches.",))]


def imports(series: StoredSeries, built: SeriesCommits) -> Planned | None:
    """A guard that imports the changed modules, if there are any."""
    if not (modules := related_tests.changed_modules(built, series.upstream.import_path)):
        return None
    command = ("python", "-c", f"import {', '.join(modules)}")
    guard = Launch().validation("imports", role="guard", command=command)
    return Planned(guard, ("No test of the changed modules runs here, so this imports them.",))
