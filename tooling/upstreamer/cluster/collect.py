"""Turn a job that has ended into evidence, once, and judge that."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from upstreamer.base.errors import InputError, StaleError, UnavailableError
from upstreamer.cluster.follow import JobStatus
from upstreamer.cluster.job_folder import JobFolder, read_reports
from upstreamer.cluster.profile import SCHEDULERS
from upstreamer.describe.run import Ran, described
from upstreamer.evidence.current import changes_since, current_result, standings
from upstreamer.evidence.jobs import JobStore, PendingJob
from upstreamer.evidence.run import JOB, Cause, Run
from upstreamer.evidence.store import EvidenceStore
from upstreamer.evidence.wording import counted
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.redaction.runs import without_secrets
from upstreamer.validate.build_run import conclude
from upstreamer.validate.collector import Collector
from upstreamer.validate.validate import judge_series
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series
from upstreamer.workspace.paths import Workspace


def with_jobs(context: Context, names: Sequence[str]) -> list[str]:
    """The series that arguments mean. One that is named stays, so that its row says why not."""
    known = JobStore(context.workspace).series_names()
    named = [name.rstrip("/") for name in names]
    if not named:
        return known
    # A job outlives its series, so a name that has one need not be a series any more.
    chosen = [name for name in named if name in known]
    if others := [name for name in named if name not in known]:
        chosen += context.select(others, every_state=True)
    return [name for name in dict.fromkeys(chosen) if name in known or name in named]


def pending(context: Context, name: str) -> list[PendingJob]:
    store = JobStore(context.workspace)
    if not store.pending(name):
        raise InputError(
            f"{name} has no job to collect", "`upstreamer status` shows what was collected earlier."
        )
    with store.lock(name, context.say):  # or a job that is being submitted would seem lost
        return store.pending(name)


def cancel(job: PendingJob) -> None:
    SCHEDULERS[job.scheduler].cancel(job.name)


def collect(context: Context, status: JobStatus, *, give_up: bool = False) -> Ran:
    """With `give_up`, a job whose folder is gone is recorded as lost."""
    workspace, job = context.workspace, status.job
    store, evidence = JobStore(workspace), EvidenceStore(workspace, job.series)
    with context.working():
        with store.lock(job.series, context.say):
            if store.has(job):
                _store(workspace, status, give_up)
                store.remove(job)
        stored = {run.id: run for run in evidence.runs()}
        if not all(task.run.id in stored for task in job.tasks):
            raise InputError(f"{job.label} was withdrawn, or its runs were removed")
        runs = [stored[task.run.id] for task in job.tasks]
        with workspace.lock(job.series, context.say):
            series = load_series(workspace, job.series)
        ran = [(run.validation, run.inputs) for run in runs]
        if changed := changes_since(workspace, series, ran, is_partial=job.is_partial):
            raise StaleError(
                f"the evidence of {job.label} is stored, and stale already: {changed[0]} since "
                "it was submitted",
                "Validate again.",
            )
        validated = judge_series(workspace, series, runs)
        if not job.describe:
            return Ran(None, validated, None, None)
        checkout = workspace.checkouts / job.series
        return described(context, job.series, checkout if checkout.exists() else None, validated)


def _store(workspace: Workspace, status: JobStatus, give_up: bool) -> None:
    """Runs got their ids at submission, so a collection that was killed is simply finished."""
    job, evidence = status.job, EvidenceStore(workspace, status.job.series)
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
            root = workspace.root
            run, on_nodes = _read_run(status, index, logs, root) if task.trees else (task.run, [])
            known = [*task.secrets, *on_nodes]
            run = without_secrets(run, logs, root, task.validation, fingerprints=known)
            evidence.write(logs, evidence.finish(run))
    overridden = any(task.run.overrides for task in job.tasks)
    if overridden or earlier is None or earlier != _result(workspace, job.series):
        workspace.set_description_aside(job.series)


def _result(workspace: Workspace, name: str) -> str | None:
    try:
        return current_result(standings(workspace, load_series(workspace, name)))
    except InputError:  # the job's runs are kept, whatever became of the series
        return None


def _read_run(
    status: JobStatus, index: int, logs: Path, root: Path
) -> tuple[Run, list[Fingerprint]]:
    """The run, and the secrets that its nodes had."""
    job, folder = status.job, JobFolder(Path(status.job.folder))
    staged, reports = job.tasks[index], list(read_reports(folder.reports(index)))
    collector = Collector(staged, logs)
    for report in reports:
        collector.add(report)
    scheduler = SCHEDULERS[job.scheduler]
    why = folder.why_unfinished(index, scheduler, status.state, reports)
    if not folder.path.is_dir():
        why = "lost its folder"
    ending = status.hopeless or why or "left damaged reports"
    cause = Cause(JOB, (), f"the {scheduler.name} job {ending}")
    if broke_off := bool(why) or not collector.is_whole:
        collector.void(cause)
    (logs / "job.log").write_text(folder.output(index))
    run = conclude(staged, collector, cause, Workspace(folder.workspace), root)
    places = dict.fromkeys(folder.stages().get("hosts", "").split(), "<node>")
    nodes = counted(run.nodes, "node")
    notes = [] if broke_off else [f"ran through {scheduler.name}, on {nodes}"]
    run = replace(
        run, job=job.id or status.id, places={**places, **run.places}, notes=(*run.notes, *notes)
    )
    return run, [secret for node in collector.nodes for secret in node.secrets]
