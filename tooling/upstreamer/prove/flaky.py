"""Finds the tests of a guard that fail at random, with or without the patches.

The survey runs each test once, so a guard can get a test that only happened to pass. A test is
taken out only if it was seen to fail without the patches. Any other failure stays a regression.
"""

from collections.abc import Iterable

from msgspec import structs

from upstreamer.evidence.cases import PASSES
from upstreamer.evidence.run import Case
from upstreamer.evidence.verdicts import Judgement
from upstreamer.validate.trials import Trials

_REPEATS = 5
_MOST_BY_CHANCE = 5  # if more tests than this fail with the patches, none is repeated


def failures_at_pin(trials: Trials, guard: Judgement) -> list[Case]:
    """Those of the guard's own runs; or else, from repeating the tests that regressed."""
    if failed := _failed(test.before for test in guard.tests):
        return failed
    regressed = tuple(case.name for case in _failed(test.after for test in guard.tests))
    if not 0 < len(regressed) <= _MOST_BY_CHANCE:
        return []
    alone = structs.replace(guard.validation, name="regressed-tests", pytest=regressed)
    run = trials.repeating(_REPEATS).before_alone(alone)
    seen = [case for pair in run.pairs for case in pair.before.tests]
    # One that always fails here may just need the tests that ran before it in the guard.
    passed = {case.name for case in seen if case.outcome in PASSES}
    return [case for case in _failed(seen) if case.name in passed]


def _failed(cases: Iterable[Case | None]) -> list[Case]:
    return [case for case in cases if case and case.outcome == "failed"]
