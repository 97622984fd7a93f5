"""The `prove` command: take a fix, work out its validations, run them, and describe it."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.base.errors import InputError, NoEnvironmentError
from upstreamer.base.names import FORMAT, as_input_error, split_series
from upstreamer.describe.run import Ran, run
from upstreamer.editing import transaction
from upstreamer.editing.add import add
from upstreamer.editing.new import new
from upstreamer.evidence.run import Case, Run
from upstreamer.evidence.wording import counted
from upstreamer.prove import flaky, related_tests, starter, store, worked_out
from upstreamer.prove.branch import Branch, Fix
from upstreamer.prove.plan import LeftOut, Plan, imports, plan
from upstreamer.prove.pull import Pull
from upstreamer.prove.survey import Survey
from upstreamer.upkeep.init import init
from upstreamer.upstream import trees
from upstreamer.validate.environments.discover import requirements_of
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.trials import Trials
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series
from upstreamer.workspace.settings import Upstream

_MOST_LISTED = 20  # tests that are left out, in series.toml


@dataclass(frozen=True)
class Proved:
    ran: Ran
    left_out: list[LeftOut]
    starter: Path | None


@dataclass(frozen=True)
class Machine:
    """Where the survey's trials and the validations run. By default, that is this machine."""

    trial: Callable[[Recorder, Path], Run] = Recorder.record
    run: Callable[[Context, str, RunOptions], Ran] = run


def prove(
    context: Context,
    name: str,
    source: Branch | Pull,
    options: RunOptions,
    budget: float,
    machine: Machine,
) -> Proved:
    """`budget` is how many seconds the existing tests of the changed modules get."""

    def note(notes: list[str]) -> None:
        for text in notes:
            context.say(f"note: {text}")

    with context.cache.in_use():
        fix = _read(context, name, source)
        with context.working():
            note([*fix.notes, *_store(context, name, source, fix)])
            series = load_series(context.workspace, name)
            built = trees.build(context, series)
            context.say(
                f"{name}: {counted(len(series.patches), 'patch', 'patches')} on "
                f"{series.settings.pin.label}; finding out what its tests show"
            )
            trials = Trials.begin(context, series, built, _for_survey(options), "survey")
            trials = replace(trials, record=machine.trial)
            survey = Survey(trials)
            try:
                findings = survey.findings(budget)
                planned = plan(survey, findings, budget)
            except NoEnvironmentError as error:
                _record_failure(trials, error)
                raise
            while True:  # each round but the last takes a test out of a guard
                script, notes = _write_validations(context, name, built, planned)
                note([*planned.notes, *notes])
                ran = machine.run(context, name, options)
                steady = findings.without(_flaky_failures(trials, planned, ran))
                if steady == findings:
                    return Proved(ran, planned.left_out, script)
                findings, planned = steady, plan(survey, steady, budget)
                context.say(f"{name}: running again, without tests that also fail at the pin")


def _flaky_failures(trials: Trials, planned: Plan, ran: Ran) -> list[Case]:
    """Only of guards whose tests `prove` chose. Those that the user chose stay as they are."""
    chosen = {each.validation.name: each.validation.pytest for each in planned.validations}
    return [
        failure
        for judgement in ran.validated.judgements
        if (guard := judgement.validation).role == "guard" and guard.pytest
        if guard.pytest == chosen.get(guard.name)
        for failure in flaky.failures_at_pin(trials, judgement)
    ]


def _read(context: Context, name: str, source: Branch | Pull) -> Fix:
    """Read the fix, and only then make what is missing of the workspace and the upstream."""
    workspace = context.workspace
    with as_input_error():
        upstream_name, _ = split_series(name)
        is_known = workspace.upstream_file(upstream_name).exists()
        upstream = (
            workspace.upstream(upstream_name)
            if is_known
            else Upstream(format=FORMAT, git=source.upstream_url)
        )
    if upstream.git is None:
        where = workspace.label(workspace.upstream_file(upstream_name))
        raise InputError(f"the upstream {upstream_name} has no git source", f"Add one to {where}.")
    clone = trees.open_clone(context, upstream_name, upstream)
    fix = source.read(clone)
    if not workspace.patches.is_dir():
        init(workspace.root, context.say, examples=False)
        context.say(f"made the workspace {workspace.root}")
    if not is_known:
        changed = [path for patch in fix.patches for path in patch.diff.paths]
        roots = store.import_path(clone.repository.entries(fix.start), changed)
        add(context, upstream_name, git=upstream.git, pypi=None, import_path=roots)
    return fix


def _store(context: Context, name: str, source: Branch | Pull, fix: Fix) -> list[str]:
    workspace = context.workspace
    if not workspace.series_file(name).exists():
        new(context, name, f"git:{fix.start}")
    with context.editing(name) as series:
        stored_before = worked_out.read(workspace, series).patches
        rewrite, change, notes = store.plan_replacement(context, series, fix)
        notes += store.keep_edited(workspace, rewrite, stored_before)
        if isinstance(source, Pull):
            notes += source.commit(context, rewrite, change)
        else:
            notes += transaction.commit(context, rewrite, change)
        series = load_series(workspace, name)
        digests = list(map(store.digest_of, series.patches.values()))
        worked_out.note_patches(workspace, series, digests)
        built = trees.build(context, series)
        found = requirements_of(built.repository, built.tip)
        return [*notes, *worked_out.merge_requirements(workspace, series, found)]


def _record_failure(trials: Trials, error: NoEnvironmentError) -> None:
    """Store why nothing can run, for `status` and `report`. That takes a validation."""
    context, name = trials.context, trials.series.name
    with context.editing(name) as series:
        if not series.settings.validation and (check := imports(series, trials.built)):
            worked_out.merge_validations(context.workspace, series, [check], [])
    series = load_series(context.workspace, name)
    for validation in series.settings.validation[:1]:
        recorder = Recorder(context, series, trials.built, validation, trials.options)
        recorder.record_failure(recorder.begin(), copy(error))  # whose hint names one log already


def _for_survey(options: RunOptions) -> RunOptions:
    """The survey chooses ranks itself, and runs everything once."""
    given = options.overrides
    return replace(options, overrides=structs.replace(given, ranks=None, repeat=None, seed=None))


def _write_validations(
    context: Context, name: str, built: trees.SeriesCommits, planned: Plan
) -> tuple[Path | None, list[str]]:
    """Returns the starter script, if the series has no proof, and notes."""
    workspace, remarks, script = context.workspace, [], None
    if left_out := planned.left_out:
        lines = [f"  {each.test} {each.why}".partition("\n")[0] for each in left_out[:_MOST_LISTED]]
        more = [f"  and {len(left_out) - _MOST_LISTED} more"] if left_out[_MOST_LISTED:] else []
        remarks.append(worked_out.as_comment(["Left out:", *lines, *more]))
    with context.editing(name) as series:
        ours = worked_out.read(workspace, series).validations
        users = [
            validation for validation in series.settings.validation if validation.name not in ours
        ]
        every = [*users, *(each.validation for each in planned.validations)]
        if all(validation.role != "proof" for validation in every):
            modules = related_tests.changed_modules(built, series.upstream.import_path)
            script = starter.write_script(workspace, name, modules)
            remarks.append(starter.table_to_switch_on(name))
        return script, worked_out.merge_validations(workspace, series, planned.validations, remarks)
