"""From a pool of runs to a verdict. `_decide` is the table of verdicts, read from the top."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import structs

from upstreamer.base.errors import Exit
from upstreamer.evidence import cases, control, overrides, significance
from upstreamer.evidence.expected_failure import as_declared
from upstreamer.evidence.figures import Measured, measure
from upstreamer.evidence.pools import Pool
from upstreamer.evidence.run import ENVIRONMENT, JOB, SIDES, Cause, Run, Side, SideName
from upstreamer.evidence.wording import counted
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.workspace.settings import Role, Validation, as_recorded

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
    """How often one side failed in a pool, and the run that shows best what happened."""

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
    tests: Sequence[cases.ComparedTest] = ()
    figures: Sequence[Measured] = ()
    others: tuple[tuple[str, Verdict], ...] = ()  # of current runs with other overrides
    cited: tuple[Run, ...] = ()  # the whole pool, with the runs of `others` and skipped ones
    absent_inputs: tuple[str, ...] = ()  # files that git ignores, and this clone lacks

    def tally(self, name: SideName) -> Tally:
        return self.before if name == "before" else self.after

    def failures(self, name: SideName) -> list[cases.FailureGroup]:
        return cases.groups(test.before if name == "before" else test.after for test in self.tests)

    @property
    def control(self) -> Tally | None:
        """The before sides that ran a second time, with the latest of them."""
        every = [(run, pair) for run in self.runs for pair in run.pairs]
        controls = [(run, pair.control, pair.seed) for run, pair in every if pair.control]
        if not controls:
            return None
        statuses = [side.status for _, side, _ in controls]
        failed = statuses.count("failed")
        return Tally(failed, failed + statuses.count("passed"), *controls[-1])

    @property
    def environment_fault(self) -> Cause | None:
        cause = self.after.side.cause
        return cause if cause and cause.kind == ENVIRONMENT else None

    @property
    def deviations(self) -> list[str]:
        return sorted({deviation for run in self.runs for deviation in run.deviations})

    @property
    def notes(self) -> list[str]:
        others = [f"{how}, the verdict is {verdict}" for how, verdict in self.others]
        absent = [
            f"its input {path} is ignored by git and absent here, so it was not compared"
            for path in self.absent_inputs
        ]
        return [*sorted({note for run in self.runs for note in run.notes}), *others, *absent]

    @property
    def lent_tests(self) -> list[str]:
        """The paths whose patched version the before side had."""
        by_default = (path for run in self.runs for path in run.lent_tests)
        return list(dict.fromkeys([*self.validation.lent_paths, *by_default]))

    @property
    def deleted_tests(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.deleted_tests))

    @property
    def varies(self) -> bool:
        """Whether a side failed in some runs and passed in others."""
        return any(0 < tally.failed < tally.total for tally in (self.before, self.after))

    @property
    def p_value(self) -> float | None:
        before, after = self.before, self.after
        if min(before.total, after.total) < 2 or not before.failed:
            return None
        return significance.fisher(before.failed, before.total, after.failed, after.total)

    @property
    def counts(self) -> str | None:
        """Such as `7 of 20 before, 0 of 20 after`, where there is more than one pair."""
        if max(self.before.total, self.after.total) < 2:
            return None
        text = ", ".join(f"{self.tally(n).failed} of {self.tally(n).total} {n}" for n in SIDES)
        if self.p_value is None:
            return text
        return f"{text} (Fisher's exact test, {significance.worded(self.p_value)})"

    @property
    def repeats_needed(self) -> int | None:
        """How many more pairs should rule out chance, where that is still open."""
        before, after = self.before, self.after
        if after.failed or not after.total or not 0 < before.failed < before.total:
            return None
        p_value = significance.fisher(before.failed, before.total, 0, after.total)
        if self.validation.role == "guard" or p_value < significance.SIGNIFICANCE:
            return None
        return significance.pairs_to_settle(before.failed, before.total) - after.total


def judge(validation: Validation, runs: Sequence[Run]) -> Judgement:
    """Judge runs that have the same inputs. They are oldest first, and there is at least one."""
    return judge_pool(validation, Pool.of(runs))


def verdict_of(run: Run) -> Verdict:
    """Of this run alone, by the settings that it had."""
    return judge(as_recorded(run.validation, run.inputs.settings), [run]).verdict


def is_good(run: Run) -> bool:
    """Good runs enter git last and leave it first: without the bad, they would pass for a fix."""
    return verdict_of(run) in ("fixed", "holds")


def judge_pool(validation: Validation, pool: Pool) -> Judgement:
    others = tuple(
        (
            f"with {overrides.flags(other.overrides) or 'no override'}",
            _judge(validation, other).verdict,
        )
        for other in pool.others
    )
    judgement = _judge(validation, pool)
    # Nightlies pile up, so only the last one with each other verdict is named.
    earlier = {_judge(validation, p).verdict: torch for torch, p in pool.earlier_nightlies.items()}
    earlier.pop(judgement.verdict, None)
    others += tuple((f"with torch {torch}", verdict) for verdict, torch in earlier.items())
    return replace(judgement, cited=tuple(pool.runs), others=others)


def _judge(validation: Validation, pool: Pool) -> Judgement:
    validation, runs = overrides.applied(validation, pool.overrides), pool.deciding_runs
    ran = tuple(run for run in runs if run.pairs)
    if any(run.lent_tests for run in ran):
        ran = tuple(run if run.rules > 1 else _without_before(run) for run in ran)
    if not ran:
        nothing = Tally(0, 0, runs[-1], Side(status="skipped"))
        return Judgement(
            validation, "skipped", runs[-1].skipped or "", (runs[-1],), nothing, nothing
        )

    pairs = [pair for run in ran for pair in run.pairs]
    ended = {"passed", "failed"}
    whole = [pair for pair in pairs if {pair.before.status, pair.after.status} <= ended]
    judgement = Judgement(
        validation,
        "inconclusive",
        "",
        ran,
        _tally(validation, ran, "before"),
        _tally(validation, ran, "after"),
        cases.compare([pair for pair in pairs if pair.after.status != "skipped"]),
        [measure(figure, whole, validation.once) for figure in validation.figure if whole],
    )
    verdict, reason = _decide(judgement)
    if verdict == "holds" and validation.role == "proof":  # it only lacked a new name before
        judgement = replace(judgement, validation=structs.replace(validation, role="new"))
    return replace(judgement, verdict=verdict, reason=reason)


def _without_before(run: Run) -> Run:
    """Discard the before side of a run of rules 1. It ran its own tests, not the patched ones."""
    pairs = (structs.replace(pair, before=Side(status="skipped")) for pair in run.pairs)
    return structs.replace(run, pairs=tuple(pairs))


class _Sample(NamedTuple):
    run: Run
    side: Side
    seed: int | None


def _tally(validation: Validation, runs: Sequence[Run], name: SideName) -> Tally:
    pairs = [(run, pair) for run in runs for pair in run.pairs]
    samples = [_Sample(run, pair.side(name), pair.seed) for run, pair in pairs]
    if name == "before":  # a side that several runs have reused is one sample
        by_origin = {
            (run.before_from or run.id, index): _Sample(run, pair.before, pair.seed)
            for run in runs
            for index, pair in enumerate(run.pairs)
        }
        samples = list(by_origin.values()) if any(run.before_from for run in runs) else samples
    usable = [sample for sample in samples if sample.side.status in ("passed", "failed")]
    if name == "before":  # a control that passes is one more sample; one that fails only confirms
        controls = [_Sample(run, pair.control, pair.seed) for run, pair in pairs if pair.control]
        usable += [sample for sample in controls if sample.side.status == "passed"]
    failed = [sample for sample in usable if sample.side.status == "failed"]
    unexpected = [sample for sample in failed if not as_declared(validation, sample.side)]
    # A side that could not run may be the machine's fault, so a later run overrules it.
    latest = next((run for run in reversed(runs) if not run.broke_off), runs[-1])
    unusable = [s for s in samples if s.side.status == "error" and s.run is latest]
    if name == "after" and not unusable:
        # The machine cannot explain that tests ran before and none after, so that is not overruled.
        unusable = [
            _Sample(run, pair.after, pair.seed)
            for run, pair in pairs
            if pair.before.status in ("passed", "failed") and cases.ran_no_test(pair.after)
        ]
    most_telling = (unusable or unexpected or failed or usable or samples)[-1]
    return Tally(len(failed), len(usable), *most_telling)


def _decide(judgement: Judgement) -> tuple[Verdict, str]:
    validation, before, after = judgement.validation, judgement.before, judgement.after
    if fault := judgement.environment_fault:
        return "inconclusive", f"the environment cannot run: {fault.message}"
    if (
        before.side.status != "error"
        and cases.ran_no_test(after.side)
        and (lost := _lost(judgement))
    ):
        return "regressed", lost
    for name in SIDES:
        if (side := judgement.tally(name).side).status == "error" and side.cause:
            if side.cause.kind == JOB:
                return "inconclusive", side.cause.message
            return "inconclusive", f"the {name} side does not count: {side.cause.message}"
    if validation.role == "new" and after.side.status != "skipped":
        if after.failed:
            return "still-failing", "it tests what the patches add, and fails with them"
        return _doubt(judgement) or ("holds", "it tests what the patches add, and passes with them")
    if "skipped" in (before.side.status, after.side.status):
        if before.side.status == "passed" and validation.role == "proof":
            return "not-reproduced", "it passes without the patches"
        return "inconclusive", "only one side was run"
    if regression := _regression(judgement):
        return "regressed", regression
    if validation.role == "guard":
        if before.failed:
            return "inconclusive", "a guard must pass without the patches, and this one fails"
        return _doubt(judgement) or ("holds", "it passes without the patches and with them")
    if not before.failed:
        return "not-reproduced", "it passes without the patches too"
    new_name = before.side.cause and before.side.cause.new_name
    if not as_declared(validation, before.side) and not (new_name and not after.failed):
        if validation.fails_with is None:
            if before.side.cause and before.side.cause.kind == "timeout":
                return "inconclusive", "it runs out of time without the patches: raise `timeout`"
            return "inconclusive", "it hangs without the patches, and no hang was declared"
        return "inconclusive", "it fails without the patches, but not as fails_with says"
    if after.failed:
        return "still-failing", "it fails without the patches and with them"
    if marked := _tests(judgement, "still-failing"):
        return "still-failing", f"{marked} failed before, and is only marked xfail after"
    if hidden := _tests(judgement, "hidden"):
        return (
            "inconclusive",
            f"{hidden} failed before, and is gone after, or skipped in whole or part",
        )
    if before.side.tree == after.side.tree:
        return "inconclusive", "both sides ran the same code, so the patches cannot be the reason"
    undeclared = structs.replace(validation, fails_with=None)
    if doubt := control.doubt(undeclared if new_name else validation, judgement.runs):
        return "inconclusive", doubt
    if new_name:
        return _doubt(judgement) or (
            "holds",
            f"it passes with the patches; without them it fails only because it uses {new_name}, "
            "which they add, so it reproduces no bug",
        )
    if more := judgement.repeats_needed:
        return "inconclusive", (
            f"it failed in only {before.failed} of {before.total} runs without the patches, so "
            f"passing with them could be chance; at that rate, {counted(more, 'more repeat')} "
            "would settle it"
        )
    return _doubt(judgement) or ("fixed", "it fails without the patches and passes with them")


def _tests(judgement: Judgement, change: cases.TestChange) -> str:
    chosen = [test for test in judgement.tests if test.change == change]
    return cases.naming(chosen) if chosen else ""


def _regression(judgement: Judgement) -> str | None:
    if tests := _tests(judgement, "regressed"):
        return f"{tests} passed without the patches, and failed with them"
    if not judgement.before.failed and judgement.after.failed:
        return "it passes without the patches and fails with them"
    if not judgement.after.failed and (
        lost := _lost(judgement)
    ):  # a failure may keep tests from running
        return lost
    broken = (
        f"{figure.name}: {figure.detail}"
        for figure in judgement.figures
        if figure.status == "broken"
    )
    return next((f"the patches change {change}" for change in broken), None)


def _lost(judgement: Judgement) -> str | None:
    """Tests that passed before and no longer run, although the patches do not delete them."""
    deleted = set(judgement.deleted_tests)
    lost = [
        test for test in judgement.tests if test.change == "dropped" and test.name not in deleted
    ]
    if not lost or all(run.rules < 2 for run in judgement.runs):
        return None
    return f"{cases.naming(lost)} passed without the patches, and is gone or skipped with them"


def _doubt(judgement: Judgement) -> tuple[Verdict, str] | None:
    """What keeps a passing after side from being a good verdict."""
    outcomes = [test.after.outcome for test in judgement.tests if test.after]
    if outcomes and not any(outcome in cases.PASSES for outcome in outcomes):
        return "inconclusive", "no test passes with the patches"
    for figure in judgement.figures:
        if figure.status == "unknown":
            return "inconclusive", f"{figure.name} cannot be compared: {figure.detail}"
    return None


def series_result(verdicts: Sequence[tuple[Role, Verdict]]) -> Result:
    if any(verdict not in ("fixed", "holds", "skipped") for _, verdict in verdicts):
        return "failed"
    return "proven" if ("proof", "fixed") in verdicts else "unproven"


def result_of(judgements: Sequence[Judgement]) -> Result:
    return series_result(
        [(judgement.validation.role, judgement.verdict) for judgement in judgements]
    )


def headline(judgements: Sequence[Judgement]) -> str:
    """The result in words, such as `proven on CPU; cuda not run` where a proof was skipped."""
    result = result_of(judgements)
    proofs = [(j.validation, j.verdict) for j in judgements if j.validation.role == "proof"]
    skipped = [proof for proof, verdict in proofs if verdict == "skipped"]
    if result != "proven" or not skipped:
        return result
    devices = dict.fromkeys(proof.device for proof, verdict in proofs if verdict == "fixed")
    missing = dict.fromkeys(p.name if p.device in devices else p.device for p in skipped)
    fixed = (j for j in judgements if j.verdict == "fixed")
    labels = (DEVICES[j.validation.device].label_with(j.runs[-1].versions) for j in fixed)
    ran_on = " and ".join(dict.fromkeys(labels))
    return f"proven on {ran_on}; {' and '.join(missing)} not run"
