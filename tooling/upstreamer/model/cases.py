"""Each test before and after, over all pairs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from upstreamer.harness.frameworks import SUBTEST
from upstreamer.model.evidence import Case, Cause, Outcome, Pair, Side
from upstreamer.model.wording import counted, name_ranks

# What a reader most needs to see comes first.
Change = Literal[
    "regressed", "still-failing", "hidden", "dropped", "fixed", "changed", "new", "same"
]
PASSES: tuple[Outcome, ...] = ("passed", "xpassed")
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "xfailed", "not-run", "xpassed", "passed", "skipped")


@dataclass(frozen=True)
class Compared:
    name: str
    before: Case | None  # its worst outcome in any pair; None if that side does not have it
    after: Case | None
    change: Change
    stands_in: bool = False  # for the tests in a file or a class that could not be set up before


@dataclass(frozen=True)
class Group:
    cause: Cause
    tests: list[str]


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=_WORST_FIRST.index)


def ran_no_test(side: Side) -> bool:
    return side.cause is not None and side.cause.kind == "no-test"


def _pooled(sides: Sequence[Side]) -> dict[str, Case]:
    found: dict[str, Case] = {}
    # Where no side counts, tests that were skipped or never reached are still not absent.
    telling = [side for side in sides if side.status != "error"] or filter(ran_no_test, sides)
    for case in (case for side in telling for case in side.tests):
        known = found.setdefault(case.name, case)
        if worst([known.outcome, case.outcome]) == case.outcome:
            found[case.name] = case
    return found


def compare(pairs: Sequence[Pair]) -> list[Compared]:
    """A failure that one pair hid stays hidden, even if the test passes in another."""
    hidden = {
        each.name: each
        for pair in pairs
        if (pair.before.status, pair.after.status) == ("failed", "passed")
        for each in _compare([pair])
        if each.change == "hidden"
    }
    return [
        hidden.get(each.name, each) if each.change == "fixed" else each for each in _compare(pairs)
    ]


def _compare(pairs: Sequence[Pair]) -> list[Compared]:
    old, new = _pooled([pair.before for pair in pairs]), _pooled([pair.after for pair in pairs])
    wholes = {}
    for name in [name for name in old if name not in new and old[name].outcome == "failed"]:
        start = _start_of_tests_in(name)
        if inside := [case.outcome for case in new.values() if case.name.startswith(start)]:
            wholes[name] = Case(name, worst(inside))
    # Only subtests that were passed over are recorded. A new one may be the one that failed.
    in_part = {name.partition(SUBTEST)[0] for name in new if SUBTEST in name and name not in old}
    found = []
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name) or wholes.get(name)
        change = _change(before, after)
        change = "hidden" if change == "fixed" and name in in_part else change
        found.append(Compared(name, before, after, change, name in wholes))
    return found


def _start_of_tests_in(name: str) -> str:
    """Of pytest's `a/b.py`, or unittest's `setUpClass (b.C)`."""
    if not name.endswith(")"):
        return f"{name}::"
    return f"{name.partition('(')[2].removesuffix(')')}.".removeprefix("__main__.")


def _change(before: Case | None, after: Case | None) -> Change:
    was, now = before and before.outcome, after and after.outcome
    if before and was == "failed":
        at_fault = set(before.cause.ranks if before.cause else ())
        if after and now in PASSES and not at_fault & set(after.skipped_on):
            return "fixed"
        return "still-failing" if now in ("failed", "xfailed") else "hidden"
    if was in PASSES and now not in PASSES:
        return "regressed" if now in ("failed", "xfailed") else "dropped"
    return "new" if before is None else "same" if was == now else "changed"


def worst_first(tests: Iterable[Compared]) -> list[Compared]:
    """For a list that may be cut short."""
    order = get_args(Change)
    return sorted(
        tests,
        key=lambda each: (outcome(each.after) != "failed", order.index(each.change)),
    )


def groups(cases: Iterable[Case | None]) -> list[Group]:
    """Failures share a cause if one line raised them, or their messages are the same."""
    found: list[Group] = []
    known: dict[str, Group] = {}
    for case in cases:
        if case and case.cause:
            keys = [each for each in (case.origin, _telling(case.cause)) if each]
            group = next((known[key] for key in keys if key in known), None)
            if group is None:
                found.append(group := Group(case.cause, []))
            group.tests.append(case.name)
            known.update(dict.fromkeys(keys, group))
    return found


def _telling(cause: Cause) -> str:
    """Nothing for a message that any fault could have."""
    return cause.message if cause.kind == "exception" and ": " in cause.message else ""


def summary(tests: Sequence[Compared]) -> str:
    """Such as `3 of 6 failed before, all 6 pass after`."""
    before = _counts([each.before for each in tests], "passed", "failed")
    gone = sum(each.after is None and outcome(each.before) != "skipped" for each in tests)
    after = _counts([each.after for each in tests if not each.stands_in], "pass", "fail", gone)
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
    odd = [each for each in _WORST_FIRST if counts[each] and each not in ("passed", "failed")]
    parts = [f"{counts[each]} {each.replace('-', ' ')}" for each in odd]
    rest = ", ".join([*parts, f"{gone} gone"] if gone else parts)
    return main, f" ({rest})" if rest else ""


def outcome(case: Case | None) -> str:
    if case is None:
        return "absent"
    partly = f", skipped on {name_ranks(case.skipped_on)}" if case.skipped_on else ""
    return case.outcome.replace("-", " ") + partly


def naming(tests: Sequence[Compared]) -> str:
    more = f" and {counted(len(tests) - 1, 'other test')}" if tests[1:] else ""
    return f"{tests[0].name}{more}"
