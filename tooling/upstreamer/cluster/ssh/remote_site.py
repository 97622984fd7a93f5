"""Another machine as a `Site`. Each method is a call to the `Server` there."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import IntegrityError, UnavailableError, UpstreamerError
from upstreamer.base.names import leaves_tree
from upstreamer.cluster import snapshot
from upstreamer.cluster.lay_out import with_tasks
from upstreamer.cluster.profile import Profile
from upstreamer.cluster.site import Cluster, JobStatus, News, NotQueuedError
from upstreamer.cluster.ssh import order, sent_files
from upstreamer.cluster.ssh.connection import Connection, DisconnectedError
from upstreamer.cluster.ssh.order import Order, SentRecorder
from upstreamer.cluster.ssh.wire import FarRun, FarStatus
from upstreamer.evidence.jobs import JobStore, PendingJob, StagedRun
from upstreamer.evidence.run import JOB, Pair, Run
from upstreamer.git.ignored import ignored_paths
from upstreamer.harness.shared.credentials import Fingerprint
from upstreamer.validate.job import withheld_notes
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.sides import unusable
from upstreamer.workspace.context import Context
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.paths import Workspace


class RemoteSite:
    silence_seconds = 20.0

    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._call, self._host, self._workspace = connection.call, connection.host, workspace

    def open(self, profile: Profile) -> Cluster:
        order.refuse_tokens(profile, f"the profile {profile.name}")
        cluster: Cluster = self._call("open", Cluster, profile)
        return cluster

    def options_for(self, on: Cluster, options: RunOptions, needs: Needs) -> list[RunOptions]:
        order.refuse_tokens([options, needs], "the series' requirements or the options")
        chosen: list[RunOptions] = self._call("options_for", list[RunOptions], on, options, needs)
        return chosen

    def submit(
        self, context: Context, on: Cluster, job: PendingJob, recorders: Sequence[Recorder]
    ) -> PendingJob:
        workspace, store = context.workspace, JobStore(context.workspace)
        validations = [recorder.validation for recorder in recorders]
        with files.scratch(context.cache.scratch) as scratch:
            copy, others = scratch / "workspace", [workspace.state, context.cache.root]
            snapshot.take(workspace.root, copy, validations, others)
            job = with_tasks(job, recorders, copy)
            content = sent_files.gather(context, copy, validations, others)
        sent = list(map(SentRecorder.of, recorders))
        repository = self._send_trees(on, recorders, sent) if recorders else ""
        # The record comes first, so that `collect` finds a job whose arrival we never heard of.
        with store.lock(job.series, context.say):
            store.write(job)
            try:
                self._call(
                    "receive", None, Order(on, order.as_sent(job), sent, repository), content
                )
            except DisconnectedError as error:
                hint = "`upstreamer collect` finds the job, if it arrived."
                raise UnavailableError(error.message, hint) from None
            except UpstreamerError:
                store.remove(job)
                raise
        context.say(f"{job.series}: sent {job.label}; its logs are in {self._host}:{job.folder}")
        return job

    def _send_trees(
        self, on: Cluster, recorders: Sequence[Recorder], sent: Sequence[SentRecorder]
    ) -> str:
        """Returns the path of the repository that has them at the far end."""
        repository, upstream = recorders[0].built.repository, recorders[0].series.upstream_name
        where = on.shared, upstream, repository.object_format
        path, there = self._call("open_repository", tuple[str, set[str]], *where)
        if wanted := {commit for recorder in sent for commit in recorder.commits} - there:
            self._call("add_commits", None, path, wanted, order.pack(repository, wanted, there))
        return str(path)

    def look(self, jobs: Sequence[PendingJob]) -> list[JobStatus]:
        try:
            answers = self._call("look", list[FarStatus], [job.folder for job in jobs])
        except UnavailableError as error:
            return [JobStatus(job, False, error=error) for job in jobs]
        return [self._status(job, far) for job, far in zip(jobs, answers, strict=True)]

    def _status(self, job: PendingJob, far: FarStatus) -> JobStatus:
        error = not_queued = None
        if far.failure:
            error = UnavailableError(f"on {self._host}: {far.failure.message}", far.failure.hint)
        if refusal := far.refusal:
            task = job.tasks[refusal.task]
            places = {**task.run.places, **refusal.places, self._host: "<host>"}
            task = structs.replace(
                task,
                run=structs.replace(task.run, places=places),
                secrets=(*task.secrets, *refusal.secrets),
            )
            not_queued = NotQueuedError(task, refusal.failure.as_error(self._host))
        told = far.over, far.state, far.reason, far.id, far.hopeless
        return JobStatus(job, *told, error, not_queued)

    def news(self, job: PendingJob, logs: bool) -> News:
        news: News = self._call("news", News, job.folder, logs)
        return news

    def cancel(self, job: PendingJob) -> None:
        self._call("cancel", None, job.folder)

    def has_folder(self, job: PendingJob) -> bool:
        return bool(self._call("has_folder", bool, job.folder))

    def read(self, status: JobStatus, task: int, logs: Path) -> tuple[Run, list[Fingerprint]]:
        begun = status.job.tasks[task]
        told = FarStatus.of(status)
        far: FarRun | None = self._call("read", FarRun | None, status.job.folder, told, task)
        if far is None:
            side = unusable(JOB, f"the job {status.hopeless or 'lost its folder'}")
            return structs.replace(begun.run, pairs=(Pair(side, side),)), list(begun.secrets)
        for name, data in far.logs.items():
            if leaves_tree(name):
                raise IntegrityError(f"{self._host} sent a log with the unsafe name {name!r}")
            (logs / name).parent.mkdir(parents=True, exist_ok=True)
            (logs / name).write_bytes(data)
        return self._with_what_stayed_here(far.run, begun), [*begun.secrets, *far.secrets]

    def _with_what_stayed_here(self, run: Run, begun: StagedRun) -> Run:
        read = run.inputs.files
        ignored = ignored_paths(self._workspace.root, (path for path in read if read[path]))
        inputs = structs.replace(begun.run.inputs, files=read, ignored=tuple(sorted(ignored)))
        notes = (*run.notes, *withheld_notes(begun.validation.env))
        return structs.replace(run, inputs=inputs, notes=notes)

    def remove_folder(self, job: PendingJob) -> None:
        self._call("remove_folder", None, job.folder)
