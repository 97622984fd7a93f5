"""Run a series' validations without and with its patches, and judge the evidence."""

from dataclasses import dataclass, replace
from typing import Literal

from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.store.rewrite import name_patches
from upstreamer.adapters.store.series import StoredSeries, load_series
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.model.errors import InputError, StaleError, suggest
from upstreamer.model.evidence import Run
from upstreamer.model.verdicts import Judgement, Result, result_of
from upstreamer.ops import trees
from upstreamer.ops.apply import refuse_unexported, require_committed
from upstreamer.ops.context import Context
from upstreamer.ops.each import AfterPatch, after_each
from upstreamer.ops.record import Recorder, Where
from upstreamer.ops.standing import current_result, standings, standings_of
from upstreamer.ops.trials import Trials

Source = Literal["patches", "checkout"]


@dataclass(frozen=True)
class Validated:
    result: Result
    judgements: list[Judgement]  # over these runs and earlier ones with the same inputs
    runs: list[Run]
    each: list[AfterPatch] | None = None


def validate(
    context: Context, name: str, where: Where, use: Source | None = None, *, each: bool = False
) -> Validated:
    workspace = context.workspace
    workspace.require_series(name)
    with context.working():
        stored, earlier, series, built = load_for_running(context, name, use)
        if each and all(one.role != "guard" for one in series.settings.validation):
            raise InputError(f"--each runs guards, and {name} has none", 'Add one: role = "guard".')
        runs = [
            Recorder(context, series, built, validation, chosen).record()
            for validation in series.settings.validation
            for chosen in where.each(series.settings.needs(validation))
        ]
        # A description that was rendered before a run with overrides does not disclose that run.
        overridden = any(run.overrides for run in runs)
        if overridden or earlier != current_result(standings(workspace, stored)):
            workspace.set_description_aside(name)
        judgements = judge_new(workspace, series, runs)
        found = Validated(result_of(judgements), judgements, runs)
        if each:
            made = Trials.begin(context, series, built, where, "each")
            steps = after_each(made, judgements, workspace.evidence / name)
            every = [*judgements, *(one for step in steps for one in step.judgements)]
            return replace(found, result=result_of(every), each=steps)
    return found


def load_for_running(
    context: Context, name: str, use: Source | None
) -> tuple[StoredSeries, Result | None, StoredSeries, trees.Built]:
    """The series as its files have it, with its result; and as it is to run, with its commits."""
    workspace = context.workspace
    with workspace.lock(name, context.say):
        series = load_series(workspace, name)
        check_scripts(workspace, series)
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


def judge_new(workspace: Workspace, series: StoredSeries, runs: list[Run]) -> list[Judgement]:
    """For each of these runs, the judgement of the pool that it has joined."""
    found = standings_of(workspace, series, runs)
    if changed := [change for each in found for change in each.changed]:
        raise StaleError(f"the run is stale already: {changed[0]} meanwhile", "Validate again.")
    return [each.current for each in found if each.current]


def check_scripts(workspace: Workspace, series: StoredSeries) -> None:
    for validation in series.settings.validation:
        if validation.script and not (workspace.root / validation.script).is_file():
            scripts = map(workspace.label, (workspace.root / "validation").rglob("*.py"))
            raise InputError(
                f"validation {validation.name}: the script {validation.script} does not exist",
                suggest(validation.script, scripts, "Scripts")
                or "Its path starts at the workspace's root.",
            )


def _from_checkout(
    checkout: Checkout, series: StoredSeries, built: trees.Built
) -> tuple[StoredSeries, trees.Built]:
    """The series as if the checkout's commits were its patch files."""
    require_committed(checkout, series.name)
    head = str(checkout.repository.find_commit("HEAD"))
    commits = checkout.copy_commits(built.repository, built.base, head)
    found = trees.as_patches(built.repository, commits, series.context)
    patches = name_patches(series, [patch for patch in found if patch.diff.files])
    return replace(series, patches=patches), replace(built, commits=tuple(commits))
