"""Each test before and after, over all pairs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from upstreamer.evidence.run import Case, Cause, Pair, Side
from upstreamer.evidence.wording import counted, name_ranks
from upstreamer.harness.shared.activity import Outcome
from upstreamer.harness.shared.job import SUBTEST

# What a reader most needs to see comes first.
TestChange = Literal[
    "regressed", "still-failing", "hidden", "dropped", "fixed", "changed", "new", "same"
]
PASSES: tuple[Outcome, ...] = ("passed", "xpassed")
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "xfailed", "not-run", "xpassed", "passed", "skipped")


@dataclass(frozen=True)
class ComparedTest:
    name: str
    before: Case | None  # its worst outcome in any pair; None if that side does not have it
    after: Case | None
    change: TestChange
    stands_in: bool = False  # for the tests in a file or a class that could not be set up before


@dataclass(frozen=True)
class FailureGroup:
    cause: Cause
    tests: list[str]


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=_WORST_FIRST.index)


def ran_no_test(side: Side) -> bool:
    return side.cause is not None and side.cause.kind == "no-test"


def _pooled(sides: Sequence[Side]) -> dict[str, Case]:
    by_name: dict[str, Case] = {}
    # Where no side counts, tests that were skipped or never reached are still not absent.
    telling = [side for side in sides if side.status != "error"] or filter(ran_no_test, sides)
    for case in (case for side in telling for case in side.tests):
        known = by_name.setdefault(case.name, case)
        if worst([known.outcome, case.outcome]) == case.outcome:
            by_name[case.name] = case
    return by_name


def compare(pairs: Sequence[Pair]) -> list[ComparedTest]:
    """A failure that one pair hid stays hidden, even if the test passes in another."""
    hidden = {
        test.name: test
        for pair in pairs
        if (pair.before.status, pair.after.status) == ("failed", "passed")
        for test in _compare([pair])
        if test.change == "hidden"
    }
    return [
        hidden.get(test.name, test) if test.change == "fixed" else test for test in _compare(pairs)
    ]


def _compare(pairs: Sequence[Pair]) -> list[ComparedTest]:
    old, new = _pooled([pair.before for pair in pairs]), _pooled([pair.after for pair in pairs])
    wholes = {}
    for name in [name for name in old if name not in new and old[name].outcome == "failed"]:
        start = _start_of_tests_in(name)
        if inside := [case.outcome for case in new.values() if case.name.startswith(start)]:
            wholes[name] = Case(name, worst(inside))
    # Only subtests that were passed over are recorded. A new one may be the one that failed.
    in_part = {name.partition(SUBTEST)[0] for name in new if SUBTEST in name and name not in old}
    compared = []
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name) or wholes.get(name)
        change = _change(before, after)
        change = "hidden" if change == "fixed" and name in in_part else change
        compared.append(ComparedTest(name, before, after, change, name in wholes))
    return compared


def _start_of_tests_in(name: str) -> str:
    """Of pytest's `a/b.py`, or unittest's `setUpClass (b.C)`."""
    if not name.endswith(")"):
        return f"{name}::"
    return f"{name.partition('(')[2].removesuffix(')')}.".removeprefix("__main__.")


def _change(before: Case | None, after: Case | None) -> TestChange:
    was, now = before and before.outcome, after and after.outcome
    if before and was == "failed":
        at_fault = set(before.cause.ranks if before.cause else ())
        if after and now in PASSES and not at_fault & set(after.skipped_on):
            return "new" if before.cause and before.cause.new_name else "fixed"
        return "still-failing" if now in ("failed", "xfailed") else "hidden"
    if was in PASSES and now not in PASSES:
        return "regressed" if now in ("failed", "xfailed") else "dropped"
    return "new" if before is None else "same" if was == now else "changed"


def worst_first(tests: Iterable[ComparedTest]) -> list[ComparedTest]:
    """For a list that may be cut short."""
    order = get_args(TestChange)
    return sorted(
        tests,
        key=lambda test: (outcome(test.after) != "failed", order.index(test.change)),
    )


def groups(cases: Iterable[Case | None]) -> list[FailureGroup]:
    """Failures share a cause if one line raised them, or their messages are the same."""
    grouped: list[FailureGroup] = []
    known: dict[str, FailureGroup] = {}
    for case in cases:
        if case and case.cause:
            keys = [key for key in (case.origin, _telling(case.cause)) if key]
            group = next((known[key] for key in keys if key in known), None)
            if group is None:
                grouped.append(group := FailureGroup(case.cause, []))
            group.tests.append(case.name)
            known.update(dict.fromkeys(keys, group))
    return grouped


def _telling(cause: Cause) -> str:
    """Nothing for a message that any fault could have."""
    return cause.message if cause.kind == "exception" and ": " in cause.message else ""


def summary(tests: Sequence[ComparedTest]) -> str:
    """Such as `3 of 6 failed before, all 6 pass after`."""
    before = _counts([test.before for test in tests], "passed", "failed")
    gone = sum(test.after is None and outcome(test.before) != "skipped" for test in tests)
    after = _counts([test.after for test in tests if not test.stands_in], "pass", "fail", gone)
    return f"{before[0]} before{before[1]}, {after[0]} after{after[1]}"


def _counts(
    cases: Sequence[Case | None], passed: str, failed: str, gone: int = 0
) -> tuple[str, str]:
    counts = Counter(case.outcome for case in cases if case)
    total = counts.total()
    if not total:
        return "no test ran", ""
    if counts["failed"]:
        main = f"{counts['failed']} of {total} {failed}"
    elif counts["passed"] == total:
        main = f"all {total} {passed}" if total > 1 else f"1 of 1 {passed}"
    else:
        main = f"{counts['passed']} of {total} {passed}"
    odd = [kind for kind in _WORST_FIRST if counts[kind] and kind not in ("passed", "failed")]
    parts = [f"{counts[kind]} {kind.replace('-', ' ')}" for kind in odd]
    rest = ", ".join([*parts, f"{gone} gone"] if gone else parts)
    return main, f" ({rest})" if rest else ""


def outcome(case: Case | None) -> str:
    if case is None:
        return "absent"
    partly = f", skipped on {name_ranks(case.skipped_on)}" if case.skipped_on else ""
    return case.outcome.replace("-", " ") + partly


def naming(tests: Sequence[ComparedTest]) -> str:
    more = f" and {counted(len(tests) - 1, 'other test')}" if tests[1:] else ""
    return f"{tests[0].name}{more}"
