"""Run a series' validations without and with its patches, and judge the evidence."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from upstreamer.base import files
from upstreamer.base.errors import InputError, StaleError, suggest
from upstreamer.editing.apply import refuse_unexported, require_committed
from upstreamer.evidence.current import (
    changes_since,
    current_result,
    inputs_of,
    standings,
    standings_of,
)
from upstreamer.evidence.run import Run
from upstreamer.evidence.verdicts import Judgement, Result, result_of
from upstreamer.git.checkout import Checkout
from upstreamer.upstream import trees
from upstreamer.validate.local import LocalHarness
from upstreamer.validate.per_patch import AfterPatch, after_each
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.trials import Trials
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.rewrite import name_patches
from upstreamer.workspace.settings import Validation

Source = Literal["patches", "checkout"]


@dataclass(frozen=True)
class Validated:
    result: Result
    judgements: list[Judgement]  # over these runs and earlier ones with the same inputs
    runs: list[Run]
    each: list[AfterPatch] | None = None
    # The validations that were not asked for, each with its judgement if it has current evidence.
    others: dict[str, Judgement | None] = field(default_factory=dict)

    @property
    def known(self) -> list[Judgement]:
        return [*self.judgements, *filter(None, self.others.values())]

    @property
    def series_result(self) -> Result | None:
        """`result` speaks of what ran. This is None while another validation could change it."""
        if not self.others:
            return self.result
        result = result_of(self.known)
        return result if result == "failed" or all(self.others.values()) else None


def validate(
    context: Context,
    name: str,
    options: RunOptions,
    use: Source | None = None,
    *,
    each: bool = False,
    only: Collection[str] = (),
) -> Validated:
    workspace = context.workspace
    workspace.require_series(name)
    with context.working():
        stored, earlier, series, built = load_for_running(context, name, use, only)
        if each and all(validation.role != "guard" for validation in series.settings.validation):
            raise InputError(f"--each runs guards, and {name} has none", 'Add one: role = "guard".')
        runs = _record_all(context, series, built, options, only)
        # A description that was rendered before a run with overrides does not disclose that run.
        overridden = any(run.overrides for run in runs)
        if overridden or earlier != current_result(standings(workspace, stored)):
            workspace.set_description_aside(name)
        refuse_if_edited(workspace, stored)
        validated = judge_series(workspace, series, runs)
        judgements = validated.judgements
        if each:
            trials = Trials.begin(context, series, built, options, "each")
            steps = after_each(trials, judgements, workspace.evidence / name)
            every = [*judgements, *(judgement for step in steps for judgement in step.judgements)]
            return replace(validated, result=result_of(every), each=steps)
    return validated


def _record_all(
    context: Context,
    series: StoredSeries,
    built: trees.SeriesCommits,
    options: RunOptions,
    only: Collection[str],
) -> list[Run]:
    """The validations share a harness for each interpreter, and so its warm parents."""
    with ExitStack() as stack:

        @cache
        def harness_for(_python: str | None) -> LocalHarness:
            folder = stack.enter_context(files.scratch(context.cache.scratch))
            return stack.enter_context(LocalHarness.open(folder))

        return [
            Recorder(
                context,
                series,
                built,
                validation,
                chosen,
                harness=harness_for(chosen.python),
                reuses=True,
            ).record()
            for validation in choose_validations(series, only)
            for chosen in options.for_each_python(series.settings.needs(validation))
        ]


def choose_validations(series: StoredSeries, names: Collection[str]) -> list[Validation]:
    """Those with these names, in the series' order. No name means all."""
    known = {validation.name: validation for validation in series.settings.validation}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"{series.name} has no validation {unknown[0]!r}",
            suggest(unknown[0], known, "Validations")
            or "Add a [[validation]] table to its series.toml.",
        )
    return [validation for name, validation in known.items() if name in names or not names]


def load_for_running(
    context: Context, name: str, use: Source | None, only: Collection[str] = ()
) -> tuple[StoredSeries, Result | None, StoredSeries, trees.SeriesCommits]:
    """The series as its files have it, with its result; and as it is to run, with its commits."""
    workspace = context.workspace
    with workspace.lock(name, context.say):
        series = load_series(workspace, name)
        check_scripts(workspace, series, only)
        built = trees.build(context, series)
        for note in trees.notes(series, built):
            context.say(f"note: {note}")
        if (earlier := current_result(standings(workspace, series))) is None:
            workspace.set_description_aside(name)
        checkout = Checkout(workspace.checkouts / name)
        if use == "checkout":
            return series, earlier, *_from_checkout(checkout, series, built)
        if use is None:
            refuse_unexported(
                checkout, name, built, "or validate with --use patches or --use checkout"
            )
    return series, earlier, series, built


def refuse_if_edited(workspace: Workspace, loaded: StoredSeries) -> None:
    """The runs stay stored, but their verdicts are not those of the series as it is now."""
    was = [
        (validation.name, inputs_of(workspace, loaded, validation))
        for validation in loaded.settings.validation
    ]
    if changed := changes_since(workspace, load_series(workspace, loaded.name), was):
        workspace.set_description_aside(loaded.name)
        raise StaleError(f"the run is stale already: {changed[0]} meanwhile", "Validate again.")


def judge_series(workspace: Workspace, series: StoredSeries, runs: list[Run]) -> Validated:
    """These new runs, beside the stored evidence of any validation that has none among them."""
    judgements = judge_new(workspace, series, runs)
    left_out = {v.name for v in series.settings.validation} - {run.validation for run in runs}
    stored = standings(workspace, series) if left_out else []
    others = {s.validation.name: s.current for s in stored if s.validation.name in left_out}
    return Validated(result_of(judgements), judgements, runs, others=others)


def judge_new(workspace: Workspace, series: StoredSeries, runs: list[Run]) -> list[Judgement]:
    """For each of these runs, the judgement of the pool that it has joined."""
    standings = standings_of(workspace, series, runs)
    if changed := [change for standing in standings for change in standing.changed]:
        raise StaleError(f"the run is stale already: {changed[0]} meanwhile", "Validate again.")
    return [standing.current for standing in standings if standing.current]


def check_scripts(workspace: Workspace, series: StoredSeries, only: Collection[str] = ()) -> None:
    for validation in choose_validations(series, only):
        if validation.script and not (workspace.root / validation.script).is_file():
            scripts = map(workspace.label, (workspace.root / "validation").rglob("*.py"))
            raise InputError(
                f"validation {validation.name}: the script {validation.script} does not exist",
                suggest(validation.script, scripts, "Scripts")
                or "Its path starts at the workspace's root.",
            )


def _from_checkout(
    checkout: Checkout, series: StoredSeries, built: trees.SeriesCommits
) -> tuple[StoredSeries, trees.SeriesCommits]:
    """The series as if the checkout's commits were its patch files."""
    require_committed(checkout, series.name)
    head = str(checkout.repository.find_commit("HEAD"))
    commits = checkout.copy_commits(built.repository, built.base, head)
    committed = trees.as_patches(built.repository, commits, series.context)
    patches = name_patches(series, [patch for patch in committed if patch.diff.files])
    return replace(series, patches=patches), replace(built, commits=tuple(commits))
