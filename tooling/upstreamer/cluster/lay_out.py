"""Prepares a job in a cluster's shared folder, and hands it to the scheduler."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from upstreamer.base.errors import UnavailableError, UpstreamerError
from upstreamer.cluster.job_folder import JobFolder, Task
from upstreamer.cluster.profile import NO_SCHEDULER, SCHEDULERS
from upstreamer.cluster.scheduler import Request
from upstreamer.cluster.site import Cluster, NotQueuedError
from upstreamer.evidence import overrides
from upstreamer.evidence.jobs import PendingJob, StagedRun
from upstreamer.evidence.run import Run
from upstreamer.harness.shared.credentials import Fingerprint, fingerprints
from upstreamer.harness.shared.devices import DEVICES, Hardware
from upstreamer.redaction.known_secrets import known_secrets
from upstreamer.redaction.redactor import own_names
from upstreamer.validate.preflight import check_job
from upstreamer.validate.runner import Recorder
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Validation

_NO_NODE = Hardware(system="unknown", cpu="unknown", cores=0)  # until the job reaches one


def with_tasks(job: PendingJob, recorders: Sequence[Recorder], copy: Path) -> PendingJob:
    """The job with each recorder's run begun. `copy` is the job's copy of the workspace."""
    tasks = []
    for recorder in recorders:
        context = replace(recorder.context, workspace=Workspace(copy))
        run = replace(recorder, context=context).begin()
        run = structs.replace(run, hardware=_NO_NODE, cluster=job.cluster)
        stored = overrides.applied(recorder.validation, run.overrides)
        tasks.append(StagedRun(run=run, validation=stored, secrets=_secrets_of(recorder)))
    return structs.replace(job, tasks=tuple(tasks))


def lay_out(
    on: Cluster,
    job: PendingJob,
    recorders: Sequence[Recorder],
    original: Path,
    not_inputs: Sequence[Path],
) -> tuple[PendingJob, Request | None]:
    """Prepare each task. There is no request if none of them has anything to launch.

    The recorders work in the job's copy of the workspace `original`. Raises NotQueuedError.
    """
    folder = JobFolder(Path(job.folder))
    places = {
        **own_names(),
        on.shared: "<shared>",
        str(folder.path): "<job>",
        str(folder.harness): "upstreamer/harness",
        str(original): "",
    }
    staged_runs, tasks = [], {}
    for index, (begun, recorder) in enumerate(zip(job.tasks, recorders, strict=True)):
        run = structs.replace(begun.run, places={**begun.run.places, **places})
        secrets = _secrets_of(recorder, *on.profile.setup)
        try:
            staged, task = _stage(on, recorder, run, folder.task(index))
            if task and not job.is_trial:  # which is there to find out what cannot run
                _preflight(on, recorder, task)
        except UpstreamerError as error:
            raise NotQueuedError(structs.replace(begun, run=run, secrets=secrets), error) from None
        staged_runs.append(structs.replace(staged, secrets=secrets))
        if task:
            task.job.original = str(original)
            task.job.not_inputs += map(str, not_inputs)
            tasks[index] = task
    request = folder.write(job.name, on.profile, SCHEDULERS[on.scheduler], tasks) if tasks else None
    return structs.replace(job, tasks=tuple(staged_runs)), request


def _stage(
    on: Cluster, recorder: Recorder, run: Run, folder: Path
) -> tuple[StagedRun, Task | None]:
    """There is no task for a validation that the cluster cannot run."""
    plan = recorder.plan()
    if why := _why_not(on, plan.validation):
        skipped = structs.replace(run, skipped=why)
        return StagedRun(run=skipped, validation=recorder.validation), None
    is_one_machine = on.scheduler == NO_SCHEDULER
    layout = [plan.validation.ranks] if is_one_machine else on.profile.layout(plan.validation)
    folder.mkdir()
    staged, ready = recorder.stage(structs.replace(run, nodes=len(layout)), plan, folder)
    if ready is None:
        return staged, None
    job, python = ready
    job.layout = layout
    return staged, Task(job, python)


def _preflight(on: Cluster, recorder: Recorder, task: Task) -> None:
    """So that no job waits in the queue, only to fail on an import."""
    may_differ = bool(on.profile.setup or on.profile.srun_options)
    found = check_job(recorder, task.job, task.python, may_differ=may_differ)
    found.raise_if_failed()
    for remark in (*found.notes, *found.unchecked):
        recorder.context.say(f"note: preflight of {found.validation.name}: {remark}")


def _secrets_of(recorder: Recorder, *setup: str) -> tuple[Fingerprint, ...]:
    """Of this process and its options, which the command that collects the run may not have."""
    settings = [recorder.validation, recorder.options.overrides, *setup]
    return tuple(fingerprints(known_secrets(recorder.context.workspace.root, settings)))


def _why_not(on: Cluster, validation: Validation) -> str | None:
    """As far as that is known before the job starts, and so before anything is installed."""
    if on.scheduler != NO_SCHEDULER:
        return on.profile.why_not(validation)
    if on.profile.setup:  # whose lines may be what makes the devices visible
        return None
    return DEVICES[validation.device].take(validation.ranks, validation.env)[1]


def hand_over(
    job: PendingJob, request: Request | None, keep: Callable[[PendingJob], None]
) -> PendingJob:
    """`keep` stores the record. That comes first, so that the job is found even if we die."""
    scheduler = SCHEDULERS[job.scheduler]
    try:
        keep(job)
        if request:
            job = structs.replace(job, id=scheduler.submit(request))
            keep(job)
    except BaseException:
        with suppress(UnavailableError):
            scheduler.cancel(Path(job.folder))  # submitting can fail after the job was taken
        raise
    return job
