"""Lay a series' validations out in a cluster's shared folder, and submit them as one job."""

import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import NoEnvironmentError, UnavailableError
from upstreamer.base.names import FORMAT
from upstreamer.cluster import snapshot
from upstreamer.cluster.job_folder import JobFolder, Task
from upstreamer.cluster.profile import SCHEDULERS, Profile, interpreter, load_profile, shared_folder
from upstreamer.cluster.scheduler import Request
from upstreamer.editing.apply import apply
from upstreamer.evidence import jobs
from upstreamer.evidence.jobs import JobStore, PendingJob, StagedRun
from upstreamer.harness.shared.credentials import fingerprints
from upstreamer.harness.shared.devices import Hardware
from upstreamer.redaction.known_secrets import known_secrets
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.validate import Source, choose_validations, load_for_running
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.context import Context
from upstreamer.workspace.paths import Workspace

_NO_NODE = Hardware(system="unknown", cpu="unknown", cores=0)  # until the job reaches one


@dataclass(frozen=True)
class Cluster:
    profile: Profile
    shared: Path
    site: str  # what the scheduler calls the cluster

    @classmethod
    def find(cls, context: Context, name: str) -> "Cluster":
        """Asks the scheduler at once, so that nothing is installed for an absent cluster."""
        profile = load_profile(context.workspace, name)
        scheduler = SCHEDULERS[profile.scheduler]
        site = scheduler.cluster_name()
        if not (profile.ranks_per_node or profile.gpus_per_node):
            cpus = scheduler.cpus_per_node(profile.partition)
            room = cpus and max(1, cpus // profile.cpus_per_rank)
            profile = structs.replace(profile, ranks_per_node=room)
        return cls(profile, shared_folder(context.workspace, profile), site)


def submit(
    context: Context,
    name: str,
    options: RunOptions,
    use: Source | None,
    on: Cluster,
    *,
    as_run: bool,
    only: Collection[str] = (),
) -> PendingJob:
    """`as_run` applies the series first, and has it described when the job is collected."""
    workspace, profile = context.workspace, on.profile
    workspace.require_series(name)
    job_name = f"upstreamer-{name.replace('/', '-')[:60]}-{secrets.token_hex(4)}"
    folder = JobFolder(on.shared / jobs.FOLDERS / job_name)
    cache = Cache(context.say, on.shared)
    cache.wheels = context.cache.wheels  # what `fetch` got serves a login node with no network
    with context.working(), cache.in_use():
        if as_run and use is None:
            apply(context, name)
        *_, series, built = load_for_running(context, name, use, only)
        validations = choose_validations(series, only)
        others = [workspace.state, context.cache.root, cache.root, folder.path.parent]
        folder.path.mkdir(mode=0o700, parents=True)
        try:
            snapshot.take(workspace.root, folder.workspace, validations, others)
            fixed = replace(context, workspace=Workspace(folder.workspace), cache=cache)
            options = replace(options, python=options.python or interpreter(workspace, profile))
            recorders = [
                Recorder(fixed, series, built, validation, chosen)
                for validation in validations
                for chosen in options.for_each_python(series.settings.needs(validation))
            ]
            places = {
                str(on.shared): "<shared>",
                str(folder.path): "<job>",
                str(folder.harness): "upstreamer/harness",
                str(workspace.root): "",
            }
            of_validation = [
                _stage(context, recorder, profile, places, folder.task(index))
                for index, recorder in enumerate(recorders)
            ]
            tasks = {index: task for index, (_, task) in enumerate(of_validation) if task}
            for task in tasks.values():
                task.job.original = str(workspace.root)
                task.job.not_inputs += map(str, others)
            job = PendingJob(
                format=FORMAT,
                name=job_name,
                series=name,
                cluster=profile.name,
                scheduler=profile.scheduler,
                site=on.site,
                folder=str(folder.path),
                submitted=datetime.now(UTC),
                tasks=tuple(staged for staged, _ in of_validation),
                describe=as_run,
                is_partial=bool(only),
            )
            return _hand_over(
                context, job, folder.write(job_name, profile, tasks) if tasks else None
            )
        except BaseException:
            files.remove(folder.path)
            raise


def _stage(
    context: Context, recorder: Recorder, profile: Profile, places: dict[str, str], folder: Path
) -> tuple[StagedRun, Task | None]:
    """There is no task for a validation that the cluster cannot run."""
    plan, run = recorder.plan(), recorder.begin()
    run = structs.replace(
        run, hardware=_NO_NODE, cluster=profile.name, places={**run.places, **places}
    )
    if why := profile.why_not(plan.validation):
        return StagedRun(
            run=structs.replace(run, skipped=why), validation=recorder.validation
        ), None
    layout = profile.layout(plan.validation)
    folder.mkdir()
    try:
        staged, ready = recorder.stage(structs.replace(run, nodes=len(layout)), plan, folder)
    except NoEnvironmentError as error:
        # In the user's own workspace, since the recorder has the job's copy.
        replace(recorder, context=context).record_failure(run, error)
        raise
    known = known_secrets(
        recorder.context.workspace.root, [plan.validation, recorder.options.overrides]
    )
    staged = structs.replace(staged, secrets=tuple(fingerprints(known)))
    if ready is None:
        return staged, None
    job, python = ready
    job.layout = layout
    return staged, Task(job, python.executable)


def _hand_over(context: Context, job: PendingJob, request: Request | None) -> PendingJob:
    """The record comes first, so that a job can be found even if we are killed meanwhile."""
    store, scheduler = JobStore(context.workspace), SCHEDULERS[job.scheduler]
    with store.lock(job.series, context.say):
        try:
            store.write(job)
            if request:
                job = structs.replace(job, id=scheduler.submit(request))
                store.write(job)
                context.say(f"{job.series}: submitted {job.label}; its logs are in {job.folder}")
        except BaseException:
            with suppress(UnavailableError):
                scheduler.cancel(job.name)  # submitting can fail after the job was taken
            store.remove(job)
            raise
    return job
