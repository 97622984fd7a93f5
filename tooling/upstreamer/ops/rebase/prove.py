"""Run a series' validations where a rebase would take it: is the fix still needed?"""

from dataclasses import dataclass
from pathlib import Path

from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.store.series import StoredSeries, load_series
from upstreamer.model import needed
from upstreamer.model.errors import Exit, NotProvenError, StaleError, UnavailableError
from upstreamer.model.needed import Finding
from upstreamer.model.verdicts import RESULT_EXIT, Judgement, Result, judge, result_of
from upstreamer.ops import trees
from upstreamer.ops.context import Context
from upstreamer.ops.rebase.plan import Planner
from upstreamer.ops.record import Recorder, Where
from upstreamer.ops.trials import Trials
from upstreamer.ops.validate import check_scripts, judge_new


@dataclass(frozen=True)
class Proof:
    finding: Finding
    reason: str
    result: Result | None  # None where the patches were not tried
    judgements: list[Judgement]
    logs: Path

    @property
    def files(self) -> dict[str, str]:
        runs = (run for each in self.judgements for run in each.runs)
        return {path: digest for run in runs for path, digest in run.inputs.files.items()}

    @property
    def exit_code(self) -> Exit:
        if self.result:
            return RESULT_EXIT[self.result]
        if all(each.verdict == "skipped" for each in self.judgements):
            return Exit.UNAVAILABLE
        return Exit.GOOD if self.finding == "not-needed" else Exit.NEGATIVE


class Prover:
    def __init__(self, context: Context, where: Where) -> None:
        self._context, self._where = context, where
        self.proofs: dict[str, Proof] = {}

    def merged(self, planner: Planner, series: StoredSeries, built: trees.Built) -> Proof:
        """These runs are evidence, and current as soon as the series is as given here."""
        context, workspace = self._context, self._context.workspace
        check_scripts(workspace, series)
        logs = workspace.evidence / series.name
        try:
            runs = [
                Recorder(context, series, built, each, self._where).record(checking=True)
                for each in series.settings.validation
            ]
        except UnavailableError as error:
            return self._keep(series, Proof("unknown", _why(error), "unproven", [], logs))
        judgements = judge_new(workspace, series, runs)
        found = _finding(self._trials(planner), planner, judgements)
        proof = Proof(*found, result_of(judgements), judgements, logs)
        return self._keep(series, proof)

    def unmerged(self, planner: Planner) -> Proof:
        """Where the patches conflict or have landed, there is only a before side to run."""
        series, to = planner.series, planner.to
        check_scripts(self._context.workspace, series)
        made = self._trials(planner)
        try:
            judgements = [
                judge(each, [made.before(each, to.pin, to.commit, to.merger)])
                for each in series.settings.validation
                if each.role == "proof"
            ]
        except UnavailableError as error:
            return self._keep(series, Proof("unknown", _why(error), None, [], made.folder))
        found = _finding(made, planner, judgements)
        return self._keep(series, Proof(*found, None, judgements, made.folder))

    def _trials(self, planner: Planner) -> Trials:
        return Trials.begin(self._context, planner.series, planner.built, self._where, "rebase")

    def require(self, planner: Planner, series: StoredSeries, built: trees.Built) -> None:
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

    def _keep(self, series: StoredSeries, proof: Proof) -> Proof:
        self.proofs[series.name] = proof
        return proof


def _finding(made: Trials, planner: Planner, judgements: list[Judgement]) -> tuple[Finding, str]:
    pin, commit, merger = made.series.settings.pin, made.built.pin, planner.to.merger
    own = {each.name: each for each in made.series.settings.validation}  # without overrides
    try:
        return needed.finding(
            judgements, lambda proof: made.before(own[proof.name], pin, commit, merger)
        )
    except UnavailableError as error:
        return "unknown", _why(error)


def _why(error: UnavailableError) -> str:
    return f"could not tell: {error.message}"
