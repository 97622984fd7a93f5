"""The verdict table, over all runs of a validation that have the same inputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Literal

from upstreamer.model.errors import Exit
from upstreamer.model.evidence import SIDES, Cause, Pair, Run, Side, SideName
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
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Tally:
    """One side over the pooled runs, with the one that best shows what happened."""

    failed: int
    total: int
    run: Run
    side: Side


@dataclass(frozen=True)
class Judgement:
    validation: Validation
    verdict: Verdict
    reason: str
    runs: tuple[Run, ...]  # those that the verdict rests on, oldest first
    before: Tally
    after: Tally

    def tally(self, name: SideName) -> Tally:
        return self.before if name == "before" else self.after


def judge(validation: Validation, runs: Sequence[Run]) -> Judgement:
    """`runs` are the current ones, oldest first; there must be at least one."""
    ran = tuple(run for run in runs if run.pairs)
    if not ran:
        nothing = Tally(0, 0, runs[-1], Side(status="skipped"))
        return Judgement(
            validation, "skipped", runs[-1].skipped or "", (runs[-1],), nothing, nothing
        )

    before, after = (_tally(validation, ran, name) for name in SIDES)
    verdict, reason = _decide(validation, ran[-1].pairs[-1], before, after)
    return Judgement(validation, verdict, reason, ran, before, after)


def _tally(validation: Validation, runs: Sequence[Run], name: SideName) -> Tally:
    every = [(run, pair.side(name)) for run in runs for pair in run.pairs]
    counted = [(run, side) for run, side in every if side.status != "error"]
    failed = [(run, side) for run, side in counted if side.status == "failed"]
    unexpected = [(run, side) for run, side in failed if not as_declared(validation, side.cause)]
    # A side that could not run counts only while it is the latest; a failure counts for good.
    telling = every if every[-1][1].status == "error" else unexpected or failed or counted
    return Tally(len(failed), len(counted), *telling[-1])


def as_declared(validation: Validation, cause: Cause | None) -> bool:
    if cause is None:
        return False
    if validation.fails_with is None:
        return cause.kind != "hang"
    return re.search(validation.fails_with, cause.message) is not None


def _decide(validation: Validation, last: Pair, before: Tally, after: Tally) -> tuple[Verdict, str]:
    for name in SIDES:
        if (side := last.side(name)).status == "error" and side.cause:
            return "inconclusive", f"the {name} side does not count: {side.cause.message}"
    if not before.failed and after.failed:
        return "regressed", "it passes without the patches and fails with them"
    if validation.role == "guard":
        if before.failed:
            return "inconclusive", "a guard must pass without the patches, and this one fails"
        return "holds", "it passes without the patches and with them"
    if not before.failed:
        return "not-reproduced", "it passes without the patches too"
    if not as_declared(validation, before.side.cause):
        if validation.fails_with is None:
            return "inconclusive", "it hangs without the patches, and no hang was declared"
        return "inconclusive", "it fails without the patches, but not as fails_with says"
    if after.failed:
        return "still-failing", "it fails without the patches and with them"
    if last.before.tree == last.after.tree:
        return "inconclusive", "both sides ran the same code, so the patches cannot be the reason"
    if before.failed < before.total and _chance(before, after) >= SIGNIFICANCE:
        return "inconclusive", (
            f"it failed in only {before.failed} of {before.total} runs without the patches, so "
            "passing with them could be chance"
        )
    return "fixed", "it fails without the patches and passes with them"


def _chance(before: Tally, after: Tally) -> float:
    """Fisher's exact test, one-sided, where no run failed after."""
    return comb(before.total, before.failed) / comb(before.total + after.total, before.failed)


def series_result(verdicts: Sequence[tuple[Role, Verdict]]) -> Result:
    if any(verdict not in ("fixed", "holds", "skipped") for _, verdict in verdicts):
        return "failed"
    return "proven" if ("proof", "fixed") in verdicts else "unproven"


def result_of(judgements: Sequence[Judgement]) -> Result:
    return series_result([(each.validation.role, each.verdict) for each in judgements])
