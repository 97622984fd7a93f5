"""Lay a series' validations out in a cluster's shared folder, and hand them to Slurm as one job."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from upstreamer.adapters import hardware
from upstreamer.adapters.launch import slurm, snapshot
from upstreamer.adapters.launch.batch import JobFolder, Step
from upstreamer.adapters.store import clusters, jobs
from upstreamer.adapters.store.cache import Cache
from upstreamer.adapters.store.jobs import JobStore
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files
from upstreamer.model.cluster import Profile
from upstreamer.model.errors import UnavailableError
from upstreamer.model.pending import Pending, Staged
from upstreamer.model.series import FORMAT
from upstreamer.ops.apply import apply
from upstreamer.ops.context import Context
from upstreamer.ops.record import Recorder, Where
from upstreamer.ops.validate import Source, load_for_running


@dataclass(frozen=True)
class Cluster:
    profile: Profile
    shared: Path
    slurm_name: str

    @classmethod
    def find(cls, context: Context, name: str) -> "Cluster":
        """Asks Slurm at once, so that nothing is installed for a cluster that is not there."""
        profile = clusters.load_profile(context.workspace, name)
        slurm_name = slurm.cluster_name()
        if not (profile.ranks_per_node or profile.gpus_per_node):
            cpus = slurm.cpus_per_node(profile.partition)
            room = cpus and max(1, cpus // profile.cpus_per_rank)
            profile = structs.replace(profile, ranks_per_node=room)
        return cls(profile, clusters.shared_folder(context.workspace, profile), slurm_name)


def submit(
    context: Context, name: str, where: Where, use: Source | None, on: Cluster, *, as_run: bool
) -> Pending:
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
        *_, series, built = load_for_running(context, name, use)
        validations = series.settings.validation
        others = [workspace.state, context.cache.root, cache.root, folder.path.parent]
        folder.path.mkdir(mode=0o700, parents=True)
        try:
            snapshot.take(workspace.root, folder.workspace, validations, others)
            fixed = replace(context, workspace=Workspace(folder.workspace), cache=cache)
            where = replace(where, python=where.python or clusters.interpreter(workspace, profile))
            recorders = [
                Recorder(fixed, series, built, validation, chosen)
                for validation in validations
                for chosen in where.each(series.settings.needs(validation))
            ]
            places = {
                str(on.shared): "<shared>",
                str(folder.path): "<job>",
                str(folder.harness): "upstreamer/harness",
                str(workspace.root): "",
            }
            made = [_stage(each, profile, places, folder, n) for n, each in enumerate(recorders)]
            steps = {index: step for index, (_, step) in enumerate(made) if step}
            for step in steps.values():
                step.job["original"] = str(workspace.root)
                step.job["not_helpers"] += map(str, others)
            job = Pending(
                format=FORMAT,
                name=job_name,
                series=name,
                cluster=profile.name,
                slurm_cluster=on.slurm_name,
                folder=str(folder.path),
                submitted=datetime.now(UTC),
                tasks=tuple(staged for staged, _ in made),
                describe=as_run,
            )
            return _hand_over(context, job, folder.write(job_name, profile, steps) if steps else [])
        except BaseException:
            files.remove(folder.path)
            raise


def _stage(
    recorder: Recorder, profile: Profile, places: dict[str, str], folder: JobFolder, index: int
) -> tuple[Staged, Step | None]:
    plan, run = recorder.plan(), recorder.begin()
    run = structs.replace(
        run, hardware=hardware.UNKNOWN, cluster=profile.name, places={**run.places, **places}
    )
    if why := profile.why_not(plan.validation):
        return Staged(run=structs.replace(run, skipped=why), validation=recorder.validation), None
    layout = profile.layout(plan.validation)
    folder.task(index).mkdir()
    staged, ready = recorder.stage(
        structs.replace(run, nodes=len(layout)), plan, folder.task(index)
    )
    if ready is None:
        return staged, None
    job, python = ready
    job["layout"] = layout
    return staged, Step(job, python.executable)


def _hand_over(context: Context, job: Pending, arguments: list[str]) -> Pending:
    """The record comes first, so that a job can be found even if we are killed in sbatch."""
    store = JobStore(context.workspace)
    with store.lock(job.series, context.say):
        try:
            store.write(job)
            if arguments:
                job = structs.replace(job, id=slurm.submit(arguments))
                store.write(job)
                context.say(f"{job.series}: submitted {job.label}; its logs are in {job.folder}")
        except BaseException:
            with suppress(UnavailableError):
                slurm.cancel(job.name)  # sbatch can fail after Slurm has taken the job
            store.remove(job)
            raise
    return job
