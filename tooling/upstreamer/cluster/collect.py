"""Turn a job that has ended into evidence, once, and judge that."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from upstreamer.base.errors import (
    InputError,
    NoEnvironmentError,
    NoEvidenceError,
    StaleError,
    UnavailableError,
)
from upstreamer.cluster.site import JobStatus, NotQueuedError, Site
from upstreamer.describe.run import Ran, described
from upstreamer.evidence.current import changes_since, current_result, standings
from upstreamer.evidence.jobs import JobStore, PendingJob, StagedRun
from upstreamer.evidence.run import Run
from upstreamer.evidence.store import EvidenceStore
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.redaction.runs import without_secrets
from upstreamer.sharing.share import share
from upstreamer.validate.environments import failures
from upstreamer.validate.validate import judge_series
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series
from upstreamer.workspace.paths import Workspace

_IF_NOT_SENT = " If you changed nothing, the far end lacked that: name it in `needs`."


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


def collect(context: Context, site: Site, status: JobStatus, *, give_up: bool = False) -> Ran:
    """With `give_up`, a job whose folder is gone is recorded as lost."""
    workspace, job = context.workspace, status.job
    with context.working():
        _take_runs(context, site, status, give_up, None)
        if job.is_trial:
            raise NoEvidenceError(
                f"{job.label} was a trial of `prove`, which gives no evidence; it is removed",
                "Run `upstreamer prove` again.",
            )
        evidence = EvidenceStore(workspace, job.series)
        if not {task.run.id for task in job.tasks} <= set(evidence.local_ids()):
            raise InputError(f"{job.label} was withdrawn, or its runs were removed")
        runs = [evidence.read_local(task.run.id) for task in job.tasks]
        with workspace.lock(job.series, context.say):
            series = load_series(workspace, job.series)
        ran = [(run.validation, run.inputs) for run in runs]
        if changed := changes_since(workspace, series, ran, is_partial=job.is_partial):
            raise StaleError(
                f"the evidence of {job.label} is stored, and stale already: {changed[0]} since "
                "it was submitted",
                f"Validate again.{_IF_NOT_SENT if job.address else ''}",
            )
        validated = judge_series(workspace, series, runs)
        if not job.describe:
            return Ran(None, validated, None, None)
        checkout = workspace.checkouts / job.series
        return described(context, job.series, checkout if checkout.exists() else None, validated)


def collect_trial(context: Context, site: Site, status: JobStatus, folder: Path) -> Run:
    """Its run is stored in `folder`."""
    if not (runs := _take_runs(context, site, status, False, folder)):
        raise InputError(f"{status.job.label} was collected by another command")
    return runs[0]


def _take_runs(
    context: Context, site: Site, status: JobStatus, give_up: bool, elsewhere: Path | None
) -> list[Run]:
    """Store the job's runs and forget the job, unless another command has done that."""
    workspace, job = context.workspace, status.job
    store, runs = JobStore(workspace), []
    with store.lock(job.series, context.say):
        if store.has(job):
            if not job.is_trial or elsewhere:
                if status.not_queued:
                    store_refusal(context, status.not_queued, elsewhere)
                else:
                    runs = _store_runs(context, site, status, give_up, elsewhere)
            site.remove_folder(job)
            store.remove(job)
    if status.not_queued:
        raise status.not_queued.error
    return runs


def _store_runs(
    context: Context, site: Site, status: JobStatus, give_up: bool, elsewhere: Path | None
) -> list[Run]:
    """Runs got their ids at submission, so a collection that was killed is simply finished."""
    workspace, job = context.workspace, status.job
    stored = EvidenceStore(workspace, job.series).local_ids()
    left = {n: task for n, task in enumerate(job.tasks) if task.run.id not in stored}
    if left and not give_up and not site.has_folder(job):
        raise UnavailableError(
            f"the folder of {job.label} is not there: {job.folder}",
            f"Collect it where that is mounted, or give it up: collect --cancel {job.series}",
        )
    earlier = _result(workspace, job.series)
    try:
        return [
            _store_run(context, task, partial(site.read, status, index), elsewhere)
            for index, task in left.items()
        ]
    finally:  # also if only some of the runs could be had
        is_resumed = len(left) < len(job.tasks)  # after a kill, so `earlier` may count some of them
        is_unsure = earlier is None or is_resumed or any(task.run.overrides for task in job.tasks)
        if is_unsure or earlier != _result(workspace, job.series):
            workspace.set_description_aside(job.series)


def store_refusal(context: Context, refusal: NotQueuedError, elsewhere: Path | None) -> None:
    """Keep why an environment could not be made, for `status` and `report`."""
    run, error = refusal.task.run, refusal.error
    folder = (elsewhere or context.workspace.evidence / run.series) / run.id
    if not isinstance(error, NoEnvironmentError):
        return
    if not folder.exists():
        failed = partial(failures.not_installed, run, error.message, error.log)
        secrets = list(refusal.task.secrets)
        _store_run(context, refusal.task, lambda logs: (failed(logs), secrets), elsewhere)
    if error.log:
        error.hint = f"{error.hint} pip's output is in {folder / failures.LOG}"


def _store_run(
    context: Context,
    task: StagedRun,
    complete: Callable[[Path], tuple[Run, list[Fingerprint]]],
    elsewhere: Path | None,
) -> Run:
    """`complete` is given the folder for the logs, and tells of the secrets that they may hold."""
    workspace = context.workspace
    evidence = EvidenceStore(workspace, task.run.series)
    with evidence.recording(task.run.id, elsewhere) as logs:
        run, secrets = complete(logs)
        run = without_secrets(run, logs, workspace.root, task.validation, fingerprints=secrets)
        evidence.write(logs, run := evidence.finish(run))
    if not elsewhere:
        share(context, task.run.series)
    return run


def _result(workspace: Workspace, name: str) -> str | None:
    try:
        return current_result(standings(workspace, load_series(workspace, name)))
    except InputError:  # the job's runs are kept, whatever became of the series
        return None
