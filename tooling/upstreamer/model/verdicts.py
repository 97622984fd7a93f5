"""The verdict table, over all runs of a validation that have the same inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from upstreamer.model import cases, chance, overrides
from upstreamer.model.declared import as_declared
from upstreamer.model.errors import Exit
from upstreamer.model.evidence import JOB, SIDES, Pair, Run, Side, SideName
from upstreamer.model.figures import Measured, measure
from upstreamer.model.series import Role, Validation

Verdict = Literal[
    "skipped", "inconclusive", "regressed", "holds", "not-reproduced", "still-failing", "fixed"
]
Result = Literal["proven", "unproven", "failed"]
RESULT_EXIT: dict[Result, Exit] = {
    "proven": Exit.GOOD,
    "unproven": Exit.UNAVAILABLE,
    "failed": Exit.NEGATIVE,
}


@dataclass(frozen=True)
class Tally:
    """One side over the pooled runs, with the one that best shows what happened."""

    failed: int
    total: int
    run: Run
    side: Side
    seed: int | None = None


@dataclass(frozen=True)
class Judgement:
    validation: Validation  # as it ran, overrides included
    verdict: Verdict
    reason: str
    runs: tuple[Run, ...]  # those that the verdict rests on, oldest first
    before: Tally
    after: Tally
    tests: Sequence[cases.Compared] = ()
    figures: Sequence[Measured] = ()
    others: tuple[tuple[str, Verdict], ...] = ()  # of current runs with other overrides
    cited: tuple[Run, ...] = ()  # every current run, those of `others` too

    def tally(self, name: SideName) -> Tally:
        return self.before if name == "before" else self.after

    def failures(self, name: SideName) -> list[cases.Group]:
        return cases.groups(each.before if name == "before" else each.after for each in self.tests)

    @property
    def deviations(self) -> list[str]:
        return sorted({each for run in self.runs for each in run.deviations})

    @property
    def notes(self) -> list[str]:
        others = [f"{how}, the verdict is {verdict}" for how, verdict in self.others]
        return [*sorted({each for run in self.runs for each in run.notes}), *others]

    @property
    def p_value(self) -> float | None:
        before, after = self.before, self.after
        if min(before.total, after.total) < 2 or not before.failed:
            return None
        return chance.fisher(before.failed, before.total, after.failed, after.total)

    @property
    def counts(self) -> str | None:
        """Such as `7 of 20 before, 0 of 20 after`, where there is more than one pair."""
        if max(self.before.total, self.after.total) < 2:
            return None
        text = ", ".join(f"{self.tally(n).failed} of {self.tally(n).total} {n}" for n in SIDES)
        test = (
            "" if self.p_value is None else f" (Fisher's exact test, {chance.worded(self.p_value)})"
        )
        return text + test

    @property
    def repeats_needed(self) -> int | None:
        """How many more pairs should rule out chance, where that is still open."""
        before, after = self.before, self.after
        if after.failed or not after.total or not 0 < before.failed < before.total:
            return None
        p_value = chance.fisher(before.failed, before.total, 0, after.total)
        if self.validation.role == "guard" or p_value < chance.SIGNIFICANCE:
            return None
        return chance.pairs_to_settle(before.failed, before.total) - before.total


def judge(
    validation: Validation, runs: Sequence[Run], wanted: Mapping[str, Any] | None = None
) -> Judgement:
    """`runs` are the current ones, oldest first; there must be at least one.

    Those with the `wanted` overrides decide. By default those with none do, so that no override
    can hide a failure; and only where none of those ran, the latest ones.
    """
    cited = tuple(runs)
    # A job that was ended from outside says nothing of the code, so any other run says more.
    runs = [run for run in runs if not run.is_void] or runs
    ran = [run for run in runs if run.pairs]
    if wanted is None:
        wanted = {} if any(not run.overrides for run in ran) else (ran or runs)[-1].overrides
    others = {
        overrides.flags(run.overrides): run.overrides for run in ran if run.overrides != wanted
    }
    return replace(
        _judge_pool(validation, runs, wanted),
        cited=cited,
        others=tuple(
            (f"with {flags or 'no override'}", _judge_pool(validation, runs, each).verdict)
            for flags, each in others.items()
        ),
    )


def _judge_pool(
    validation: Validation, every: Sequence[Run], wanted: Mapping[str, Any]
) -> Judgement:
    validation = overrides.applied(validation, wanted)
    runs = [run for run in every if run.overrides == wanted]
    ran = tuple(run for run in runs if run.pairs)
    if not ran:
        nothing = Tally(0, 0, runs[-1], Side(status="skipped"))
        return Judgement(
            validation, "skipped", runs[-1].skipped or "", (runs[-1],), nothing, nothing
        )

    pairs = [pair for run in ran for pair in run.pairs]
    ended = {"passed", "failed"}
    counted = [pair for pair in pairs if {pair.before.status, pair.after.status} <= ended]
    found = Judgement(
        validation,
        "inconclusive",
        "",
        ran,
        _tally(validation, ran, "before"),
        _tally(validation, ran, "after"),
        cases.compare([pair for pair in pairs if pair.after.status != "skipped"]),
        [measure(each, counted, validation.once) for each in validation.figure if counted],
    )
    verdict, reason = _decide(found)
    return replace(found, verdict=verdict, reason=reason)


def _tally(validation: Validation, runs: Sequence[Run], name: SideName) -> Tally:
    every = [(run, pair.side(name), pair.seed) for run in runs for pair in run.pairs]
    counted = [each for each in every if each[1].status in ("passed", "failed")]
    failed = [each for each in counted if each[1].status == "failed"]
    unexpected = [each for each in failed if not as_declared(validation, each[1])]
    # A side that could not run counts only while its run is the latest; a failure counts for good.
    latest = next((run for run in reversed(runs) if not run.broke_off), runs[-1])
    unusable = [each for each in every if each[1].status == "error" and each[0] is latest]
    if name == "after" and not unusable:
        unusable = [
            (run, pair.after, pair.seed)
            for run in runs
            for pair in run.pairs
            if _lost_its_tests(pair)
        ]
    return Tally(
        len(failed), len(counted), *(unusable or unexpected or failed or counted or every)[-1]
    )


def _lost_its_tests(pair: Pair) -> bool:
    """Tests ran before and none after, which the machine that both sides shared cannot explain."""
    return pair.before.status in ("passed", "failed") and cases.ran_no_test(pair.after)


def _decide(found: Judgement) -> tuple[Verdict, str]:
    validation, before, after = found.validation, found.before, found.after
    for name in SIDES:
        if (side := found.tally(name).side).status == "error" and side.cause:
            if side.cause.kind == JOB:
                return "inconclusive", side.cause.message
            return "inconclusive", f"the {name} side does not count: {side.cause.message}"
    if "skipped" in (before.side.status, after.side.status):
        if before.side.status == "passed" and validation.role == "proof":
            return "not-reproduced", "it passes without the patches"
        return "inconclusive", "only one side was run"
    if regression := _regression(found):
        return "regressed", regression
    if validation.role == "guard":
        if before.failed:
            return "inconclusive", "a guard must pass without the patches, and this one fails"
        return _doubt(found) or ("holds", "it passes without the patches and with them")
    if not before.failed:
        return "not-reproduced", "it passes without the patches too"
    if not as_declared(validation, before.side):
        if validation.fails_with is None:
            return "inconclusive", "it hangs without the patches, and no hang was declared"
        return "inconclusive", "it fails without the patches, but not as fails_with says"
    if after.failed:
        return "still-failing", "it fails without the patches and with them"
    if marked := _tests(found, "still-failing"):
        return "still-failing", f"{marked} failed before, and is only marked xfail after"
    if hidden := _tests(found, "hidden"):
        return (
            "inconclusive",
            f"{hidden} failed before, and is gone after, or skipped in whole or part",
        )
    if before.side.tree == after.side.tree:
        return "inconclusive", "both sides ran the same code, so the patches cannot be the reason"
    if more := found.repeats_needed:
        return "inconclusive", (
            f"it failed in only {before.failed} of {before.total} runs without the patches, so "
            f"passing with them could be chance; at that rate, {more} more "
            f"repeat{'s' * (more > 1)} would settle it"
        )
    return _doubt(found) or ("fixed", "it fails without the patches and passes with them")


def _tests(found: Judgement, change: cases.Change) -> str:
    chosen = [each for each in found.tests if each.change == change]
    return cases.naming(chosen) if chosen else ""


def _regression(found: Judgement) -> str | None:
    if tests := _tests(found, "regressed"):
        return f"{tests} passed without the patches, and failed with them"
    if not found.before.failed and found.after.failed:
        return "it passes without the patches and fails with them"
    broken = (f"{each.name}: {each.detail}" for each in found.figures if each.status == "broken")
    return next((f"the patches change {each}" for each in broken), None)


def _doubt(found: Judgement) -> tuple[Verdict, str] | None:
    """What keeps a passing after side from being a good verdict."""
    outcomes = [each.after.outcome for each in found.tests if each.after]
    if outcomes and not any(each in cases.PASSES for each in outcomes):
        return "inconclusive", "no test passes with the patches"
    for each in found.figures:
        if each.status == "unknown":
            return "inconclusive", f"{each.name} cannot be compared: {each.detail}"
    return None


def series_result(verdicts: Sequence[tuple[Role, Verdict]]) -> Result:
    if any(verdict not in ("fixed", "holds", "skipped") for _, verdict in verdicts):
        return "failed"
    return "proven" if ("proof", "fixed") in verdicts else "unproven"


def result_of(judgements: Sequence[Judgement]) -> Result:
    return series_result([(each.validation.role, each.verdict) for each in judgements])
