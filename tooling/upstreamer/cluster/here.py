"""This machine as a `Site`: a cluster's login node, or one that runs its jobs itself."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import UnavailableError
from upstreamer.cluster import snapshot
from upstreamer.cluster.job_folder import JobFolder, read_reports
from upstreamer.cluster.lay_out import hand_over, lay_out, with_tasks
from upstreamer.cluster.news import NewsReader
from upstreamer.cluster.profile import NO_SCHEDULER, SCHEDULERS, Profile, interpreter, shared_folder
from upstreamer.cluster.scheduler import Queued
from upstreamer.cluster.site import Cluster, JobStatus, News
from upstreamer.evidence.jobs import JobStore, PendingJob
from upstreamer.evidence.run import JOB, Cause, Run
from upstreamer.evidence.wording import counted
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.validate.build_run import conclude
from upstreamer.validate.collector import Collector
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.context import Context
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.paths import Workspace


class Here:
    silence_seconds = 600.0  # a scheduler's controller comes back from a restart

    def __init__(self, root: Path) -> None:
        """A profile's relative paths start at `root`, which is usually the workspace."""
        self._root = root
        self._readers: dict[str, NewsReader] = {}

    def open(self, profile: Profile) -> Cluster:
        key = profile.choose_scheduler()
        scheduler = SCHEDULERS[key]
        name = scheduler.cluster_name()
        if not (profile.ranks_per_node or profile.gpus_per_node):
            cpus = scheduler.cpus_per_node(profile.partition)
            room = cpus and max(1, cpus // profile.cpus_per_rank)
            profile = structs.replace(profile, ranks_per_node=room)
        shared = shared_folder(self._root, profile)
        return Cluster(profile, key, name, str(shared), interpreter(self._root, profile))

    def options_for(self, on: Cluster, options: RunOptions, needs: Needs) -> list[RunOptions]:
        return replace(options, python=options.python or on.python).for_each_python(needs)

    def submit(
        self, context: Context, on: Cluster, job: PendingJob, recorders: Sequence[Recorder]
    ) -> PendingJob:
        workspace, folder = context.workspace, JobFolder(Path(job.folder))
        store, cache = JobStore(workspace), Cache(context.say, Path(on.shared))
        cache.wheels = context.cache.wheels  # what `fetch` got serves a login node with no network
        others = [workspace.state, context.cache.root, cache.root, folder.path.parent]
        with cache.in_use():
            folder.path.mkdir(mode=0o700, parents=True)
            try:
                validations = [recorder.validation for recorder in recorders]
                snapshot.take(workspace.root, folder.workspace, validations, others)
                in_copy = replace(context, workspace=Workspace(folder.workspace), cache=cache)
                recorders = [replace(one, context=in_copy, home=context) for one in recorders]
                job = with_tasks(job, recorders, folder.workspace)
                job, request = lay_out(on, job, recorders, workspace.root, others)
                with store.lock(job.series, context.say):
                    job = hand_over(job, request, store.write)
            except BaseException:
                store.remove(job)
                files.remove(folder.path)
                raise
        if request:
            context.say(f"{job.series}: submitted {job.label}; its logs are in {job.folder}")
        return job

    def look(self, jobs: Sequence[PendingJob]) -> list[JobStatus]:
        launched = [job for job in jobs if any(task.trees for task in job.tasks)]
        try:
            queue: dict[str, Queued] = {}
            for key in {job.scheduler for job in launched}:
                folders = [Path(job.folder) for job in launched if job.scheduler == key]
                queue |= SCHEDULERS[key].queue(folders)
            return [_status(job, queue.get(job.name)) for job in jobs]
        except UnavailableError as error:
            return [
                JobStatus(job, True) if _is_whole(job) else JobStatus(job, False, error=error)
                for job in jobs
            ]

    def news(self, job: PendingJob, logs: bool) -> News:
        if job.name not in self._readers:
            self._readers[job.name] = NewsReader(job)
        return self._readers[job.name].read(logs)

    def cancel(self, job: PendingJob) -> None:
        SCHEDULERS[job.scheduler].cancel(Path(job.folder))

    def has_folder(self, job: PendingJob) -> bool:
        return Path(job.folder).is_dir()

    def read(self, status: JobStatus, task: int, logs: Path) -> tuple[Run, list[Fingerprint]]:
        job, folder = status.job, JobFolder(Path(status.job.folder))
        if not (staged := job.tasks[task]).trees:
            return staged.run, list(staged.secrets)
        reports = list(read_reports(folder.reports(task)))
        collector = Collector(staged, logs)
        for report in reports:
            collector.add(report)
        scheduler = SCHEDULERS[job.scheduler]
        why = folder.why_unfinished(task, scheduler, status.state, reports)
        if not folder.path.is_dir():
            why = "lost its folder"
        ending = status.hopeless or why or "left damaged reports"
        cause = Cause(JOB, (), f"the {scheduler.name} job {ending}")
        if broke_off := bool(why) or not collector.is_whole:
            collector.void(cause)
        (logs / "job.log").write_text(folder.output(task))
        run = conclude(staged, collector, cause, Workspace(folder.workspace), self._root)
        places = dict.fromkeys(folder.stages().get("hosts", "").split(), "<node>")
        notes = list(run.notes)
        if not broke_off and job.scheduler != NO_SCHEDULER:
            notes.append(f"ran through {scheduler.name}, on {counted(run.nodes, 'node')}")
        run = structs.replace(
            run, job=job.id or status.id, places={**places, **run.places}, notes=tuple(notes)
        )
        on_nodes = [secret for node in collector.nodes for secret in node.secrets]
        return run, [*staged.secrets, *on_nodes, *folder.secrets()]

    def remove_folder(self, job: PendingJob) -> None:
        JobFolder(Path(job.folder)).remove()


def _is_whole(job: PendingJob) -> bool:
    stages = JobFolder(Path(job.folder)).stages()
    return all(stages.get(f"task-{n}") == "0" for n, task in enumerate(job.tasks) if task.trees)


def _status(job: PendingJob, queued: Queued | None) -> JobStatus:
    scheduler = SCHEDULERS[job.scheduler]
    if queued is None:
        if _is_whole(job) or (here := scheduler.cluster_name()) == job.site:
            return JobStatus(job, True)
        there = f"the {scheduler.name} cluster {job.site}"
        message = f"{job.label} went to {there}, and this is {here}"
        return JobStatus(job, False, error=UnavailableError(message, "Collect it there."))
    if why := scheduler.why_never_starts(queued):
        scheduler.cancel(Path(job.folder))
        hopeless = f"can never start: {why}"
        return JobStatus(job, True, "CANCELLED", queued.reason, queued.id, hopeless)
    if queued.succeeded and _is_on_its_way(job):
        return JobStatus(job, False, queued.state, "its files have not arrived yet", queued.id)
    return JobStatus(job, queued.has_ended, queued.state, queued.reason, queued.id)


def _is_on_its_way(job: PendingJob) -> bool:
    stages = JobFolder(Path(job.folder)).stages()
    return Path(job.folder).exists() and not ("ended" in stages or _is_whole(job))
