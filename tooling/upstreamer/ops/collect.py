"""Turn a job that has ended into evidence, once, and judge that."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from upstreamer.adapters.launch import slurm
from upstreamer.adapters.launch.batch import JobFolder
from upstreamer.adapters.launch.collector import Collector
from upstreamer.adapters.store.evidence import EvidenceStore
from upstreamer.adapters.store.jobs import JobStore
from upstreamer.adapters.store.series import StoredSeries, load_series
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.model.errors import InputError, StaleError, UnavailableError
from upstreamer.model.evidence import JOB, Cause, Run
from upstreamer.model.pending import Pending
from upstreamer.model.staleness import changes
from upstreamer.model.verdicts import result_of
from upstreamer.model.wording import counted
from upstreamer.ops.concluding import conclude
from upstreamer.ops.context import Context
from upstreamer.ops.run import Ran, described
from upstreamer.ops.standing import current_result, inputs_now, standings
from upstreamer.ops.validate import Validated, judge_new
from upstreamer.ops.watching import Seen, read_reports


def with_jobs(context: Context, names: Sequence[str]) -> list[str]:
    """The series that arguments mean. One that is named stays, so that its row says why not."""
    known = JobStore(context.workspace).series_names()
    named = [name.rstrip("/") for name in names]
    chosen = context.select(named, every_state=True) if named else known
    return [each for each in chosen if each in known or each in named]


def pending(context: Context, name: str) -> list[Pending]:
    store = JobStore(context.workspace)
    if not store.pending(name):
        context.workspace.require_series(name)
        raise InputError(
            f"{name} has no job to collect", "`upstreamer status` shows what was collected earlier."
        )
    with store.lock(name, context.say):  # or a job that is being submitted would seem lost
        return store.pending(name)


def cancel(job: Pending) -> None:
    slurm.cancel(job.name)


def collect(context: Context, seen: Seen, *, give_up: bool = False) -> Ran:
    """With `give_up`, a job whose folder is gone is recorded as lost."""
    workspace, job = context.workspace, seen.job
    store, evidence = JobStore(workspace), EvidenceStore(workspace, job.series)
    with context.working():
        with store.lock(job.series, context.say):
            if store.has(job):
                _store(workspace, seen, give_up)
                store.remove(job)
        stored = {run.id: run for run in evidence.runs()}
        if not all(task.run.id in stored for task in job.tasks):
            raise InputError(f"{job.label} was withdrawn, or its runs were removed")
        runs = [stored[task.run.id] for task in job.tasks]
        with workspace.lock(job.series, context.say):
            series = load_series(workspace, job.series)
        if changed := _changes(workspace, series, runs):
            raise StaleError(
                f"the evidence of {job.label} is stored, and stale already: {changed[0]} since "
                "it was submitted",
                "Validate again.",
            )
        judgements = judge_new(workspace, series, runs)
        validated = Validated(result_of(judgements), judgements, runs)
        if not job.describe:
            return Ran(None, validated, None, None)
        checkout = workspace.checkouts / job.series
        return described(context, job.series, checkout if checkout.exists() else None, validated)


def _store(workspace: Workspace, seen: Seen, give_up: bool) -> None:
    """Runs got their ids at submission, so a collection that was killed is simply finished."""
    job, evidence = seen.job, EvidenceStore(workspace, seen.job.series)
    stored = evidence.run_ids()
    left = {n: task for n, task in enumerate(job.tasks) if task.run.id not in stored}
    if left and not give_up and not Path(job.folder).is_dir():
        raise UnavailableError(
            f"the folder of {job.label} is not there: {job.folder}",
            f"Collect it where that is mounted, or give it up: collect --cancel {job.series}",
        )
    earlier = _result(workspace, job.series)
    for index, task in left.items():
        with evidence.recording(task.run.id, None) as logs:
            run = _read_run(seen, index, logs) if task.trees else task.run
            evidence.write(logs, replace(run, finished=datetime.now(UTC)))
    overridden = any(task.run.overrides for task in job.tasks)
    if overridden or earlier is None or earlier != _result(workspace, job.series):
        workspace.set_description_aside(job.series)


def _result(workspace: Workspace, name: str) -> str | None:
    try:
        return current_result(standings(workspace, load_series(workspace, name)))
    except InputError:  # the job's runs are kept, whatever became of the series
        return None


def _read_run(seen: Seen, index: int, logs: Path) -> Run:
    job, folder = seen.job, JobFolder(Path(seen.job.folder))
    staged, reports = job.tasks[index], list(read_reports(folder.reports(index)))
    collector = Collector(staged, logs)
    for report in reports:
        collector.add(report)
    why = folder.why_unfinished(index, seen.state, reports)
    if not folder.path.is_dir():
        why = "lost its folder"
    cause = Cause(JOB, (), f"the Slurm job {seen.hopeless or why or 'left damaged reports'}")
    if broke_off := bool(why) or not collector.is_whole:
        collector.void(cause)
    (logs / "job.log").write_text(folder.output(index))
    run = conclude(staged, collector, cause, Workspace(folder.workspace))
    places = dict.fromkeys(folder.stages().get("hosts", "").split(), "<node>")
    notes = [] if broke_off else [f"ran through Slurm, on {counted(run.nodes, 'node')}"]
    return replace(
        run, job=job.id or seen.id, places={**places, **run.places}, notes=(*run.notes, *notes)
    )


def _changes(workspace: Workspace, series: StoredSeries, runs: Sequence[Run]) -> list[str]:
    now = inputs_now(workspace, series, runs)
    if differing := sorted({run.validation for run in runs} ^ set(now)):
        return [
            f"the validation {differing[0]} was {'added' if differing[0] in now else 'removed'}"
        ]
    return [each for run in runs for each in changes(run.inputs, now[run.validation])]
