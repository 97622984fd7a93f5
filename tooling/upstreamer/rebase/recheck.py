"""Run a series' validations where a rebase would take it: is the fix still needed?"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from upstreamer.base.errors import Exit, NotProvenError, StaleError, UnavailableError
from upstreamer.evidence import significance
from upstreamer.evidence.run import Run
from upstreamer.evidence.verdicts import RESULT_EXIT, Judgement, Result, judge, result_of
from upstreamer.git.checkout import Checkout
from upstreamer.rebase.plan import Planner
from upstreamer.upstream import trees
from upstreamer.validate import needed
from upstreamer.validate.needed import Finding
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.trials import Trials, changed_since_pin, repeated
from upstreamer.validate.validate import check_scripts, judge_new
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class Recheck:
    finding: Finding
    reason: str
    result: Result | None  # None where the patches were not tried
    judgements: list[Judgement]
    logs: Path

    @property
    def files(self) -> dict[str, str]:
        runs = (run for judgement in self.judgements for run in judgement.runs)
        return {path: digest for run in runs for path, digest in run.inputs.files.items()}

    @property
    def fails(self) -> bool:
        """Whether a proof fails there without the patches, as declared or in any other way."""
        return any(row.before.failed for row in self.judgements if row.validation.role == "proof")

    @property
    def exit_code(self) -> Exit:
        if self.result:
            return RESULT_EXIT[self.result]
        if all(judgement.verdict == "skipped" for judgement in self.judgements):
            return Exit.UNAVAILABLE
        return Exit.GOOD if self.finding == "not-needed" else Exit.NEGATIVE


class Rechecker:
    def __init__(self, context: Context, options: RunOptions) -> None:
        self._context, self._options = context, options
        self.proofs: dict[str, Recheck] = {}

    def merged(self, planner: Planner, series: StoredSeries, built: trees.SeriesCommits) -> Recheck:
        """These runs are evidence, and current as soon as the series is as given here."""
        context, workspace = self._context, self._context.workspace
        check_scripts(workspace, series)
        logs = workspace.evidence / series.name

        def run(validation: Validation, options: RunOptions) -> Run:
            newer = changed_since_pin(planner.built, built.pin)
            recorder = Recorder(context, series, built, validation, options, own=newer)
            return recorder.record(checking=True)

        def judged(validation: Validation, runs: list[Run]) -> Judgement:
            return judge_new(workspace, series, runs)[-1]

        experiment = _Experiment(planner, self._trials(planner), run, judged)
        try:
            judgements = list(map(experiment.settle, series.settings.validation))
        except UnavailableError as error:
            return self._keep(series, Recheck("unknown", _why(error), "unproven", [], logs))
        conclusion = needed.finding(judgements, experiment.at_pin)
        return self._keep(series, Recheck(*conclusion, result_of(judgements), judgements, logs))

    def unmerged(self, planner: Planner) -> Recheck:
        """Where the patches conflict or have landed, there is only a before side to run."""
        series, to = planner.series, planner.to
        check_scripts(self._context.workspace, series)
        trials = self._trials(planner)

        def run(proof: Validation, options: RunOptions) -> Run:
            return replace(trials, options=options).before(proof, to.pin, to.commit, to.merger)

        experiment = _Experiment(planner, trials, run, judge)
        try:
            judgements = [
                experiment.settle(validation)
                for validation in series.settings.validation
                if validation.role == "proof"
            ]
        except UnavailableError as error:
            return self._keep(series, Recheck("unknown", _why(error), None, [], trials.folder))
        conclusion = needed.finding(judgements, experiment.at_pin)
        return self._keep(series, Recheck(*conclusion, None, judgements, trials.folder))

    def _trials(self, planner: Planner) -> Trials:
        return Trials.begin(self._context, planner.series, planner.built, self._options, "rebase")

    def require(self, planner: Planner, series: StoredSeries, built: trees.SeriesCommits) -> None:
        """Raises unless the rebased series is proven, and nothing was edited meanwhile."""
        before = self._as_it_stands(series.name)
        proof = self.merged(planner, series, built)
        if self._as_it_stands(series.name) != before:
            raise StaleError(f"{series.name} or its checkout was edited meanwhile", "Rebase again.")
        if proof.result != "proven":
            raise NotProvenError(f"the pin was not moved, since the result there is {proof.result}")

    def _as_it_stands(self, name: str) -> object:
        workspace = self._context.workspace
        series, checkout = load_series(workspace, name), Checkout(workspace.checkouts / name)
        work = checkout.exists and (checkout.repository.find_commit("HEAD"), checkout.uncommitted())
        return series.fingerprint, series.settings, dict(series.setup), work

    def _keep(self, series: StoredSeries, proof: Recheck) -> Recheck:
        self.proofs[series.name] = proof
        return proof


@dataclass
class _Experiment:
    """Runs validations on the destination, and each proof that passes there on the old pin too."""

    planner: Planner
    trials: Trials
    run: Callable[[Validation, RunOptions], Run]
    judged: Callable[[Validation, list[Run]], Judgement]
    at_pin: dict[str, Judgement | str] = field(default_factory=dict)  # or why it could not run

    def settle(self, validation: Validation) -> Judgement:
        options = self.trials.options
        runs = [self.run(validation, options)]
        there = self.judged(validation, runs)
        if validation.role != "proof" or needed.shows_the_bug(there)[0] is not False:
            return there

        def run_more(count: int) -> Judgement:
            done = sum(len(run.pairs) for run in runs)
            runs.append(
                self.run(validation, repeated(options, max(count, validation.repeat), done))
            )
            return self.judged(validation, runs)

        if (missing := self._try_pin(validation) - len(runs[0].pairs)) > 0:
            there = run_more(missing)
            if there.repeats_needed:  # the bug did show, but too seldom to judge the patches by
                there = run_more(there.repeats_needed)
        return there

    def _try_pin(self, proof: Validation) -> int:
        """Returns how often the proof must pass on the destination, or 0 if that would not help."""
        trials, planner = self.trials, self.planner
        known = trials.known_repeats(proof)
        often = trials.repeating(max(known, trials.options.overrides.repeat or 1))
        try:
            run = often.before(
                proof, planner.series.settings.pin, planner.built.pin, planner.to.merger
            )
        except UnavailableError as error:
            self.at_pin[proof.name] = error.message
            return 0
        at_pin = self.at_pin[proof.name] = judge(proof, [run])
        if not needed.shows_the_bug(at_pin)[0]:
            return 0
        return max(known, significance.runs_to_show(at_pin.before.failed, at_pin.before.total))


def _why(error: UnavailableError) -> str:
    return f"could not tell: {error.message}"
