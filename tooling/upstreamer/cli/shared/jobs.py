"""Jobs on a cluster: submitting them for `--on`, and following them there and for `collect`."""

import math
import signal
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import click

from upstreamer.base.errors import Exit, UnavailableError
from upstreamer.cli.shared.cluster_options import check_cluster_options
from upstreamer.cli.shared.progress import RankDisplay
from upstreamer.cli.shared.results import report_run, report_validated
from upstreamer.cli.shared.session import Fields, Interrupted, Session
from upstreamer.cli.shared.terminal import bold
from upstreamer.cluster.collect import collect, collect_trial
from upstreamer.cluster.follow import watch
from upstreamer.cluster.site import JobStatus
from upstreamer.cluster.sites import Sites
from upstreamer.cluster.ssh.connection import DisconnectedError
from upstreamer.cluster.submit import Destination
from upstreamer.describe.run import Ran
from upstreamer.evidence.jobs import PendingJob
from upstreamer.evidence.run import Run
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.validate import Source
from upstreamer.workspace.context import Context

_CANCEL_SECONDS = 15.0  # for the scheduler to end a job, so that this command can record that


class Jobs:
    """The jobs that one command has yet to report on."""

    def __init__(self, session: Session, *, logs: bool, give_up: bool = False) -> None:
        self._session, self._logs, self._give_up = session, logs, give_up
        self.open: list[PendingJob] = []
        sites = Sites(session.context.workspace, session.say)
        self.sites = click.get_current_context().with_resource(sites)

    def follow(self, patience: float = math.inf) -> None:
        with closing(self._watch(patience)) as statuses:
            self.report(statuses)

    def wait_for(self, job: PendingJob) -> JobStatus:
        """Follow one job to its end, and leave the collecting to the caller."""
        self.open = [job]
        with self.cancelled_by_ctrl_c():
            (status,) = self._watch(math.inf)
        if status.error:
            raise _with_way_back(status.error)
        return status

    def _watch(self, patience: float) -> Generator[JobStatus, None, None]:
        display, jobs = RankDisplay(self._session.say), list(self.open)
        return watch(self.sites, jobs, display.say, display.of_jobs, patience, logs=self._logs)

    @contextmanager
    def cancelled_by_ctrl_c(self) -> Iterator[None]:
        """Any other signal leaves the jobs: a lost terminal must not cost a place in the queue."""
        try:
            yield
        except Interrupted as interrupted:
            if interrupted.number == signal.SIGINT:
                self.cancel()
            self.say_what_is_left()
            raise

    def report(self, statuses: Iterable[JobStatus], if_unfinished: Exit = Exit.UNAVAILABLE) -> None:
        for status in statuses:
            with self._session.errors_on_row(status.job.series):
                self._report(status, if_unfinished)
            self.open.remove(status.job)

    def _report(self, status: JobStatus, if_unfinished: Exit) -> None:
        session, job, name = self._session, status.job, status.job.series
        fields = _job_fields(status)
        if not status.over:
            session.add_row(name, {"result": None, "validations": [], "job": fields}, if_unfinished)
            if status.error:
                raise _with_way_back(status.error)
            session.show(f"{bold(name)}: {status.summary}")
            return
        try:
            ran = collect(session.context, self.sites.of(job), status, give_up=self._give_up)
        except DisconnectedError as error:
            raise _with_way_back(error) from None
        if job.describe:
            report_run(session, name, ran, job=fields)
        else:
            report_validated(session, name, ran.validated, job=fields)

    def cancel(self, *, wait: bool = False) -> None:
        for job in list(self.open):
            self._session.say(f"{job.series}: cancelling {job.label}")
            try:
                self.sites.of(job).cancel(job)
            except UnavailableError as error:
                self._session.fail(error, job.series)
                self.open.remove(job)
        self._logs = False  # following again would print them from their start
        self.follow(math.inf if wait else _CANCEL_SECONDS)

    def say_what_is_left(self) -> None:
        if self.open:
            self._session.say("the jobs are not cancelled: get them with `upstreamer collect`")


def run_on_cluster(
    session: Session,
    names: tuple[str, ...],
    options: RunOptions,
    use: Source | None,
    on: str | None,
    *,
    detach: bool,
    logs: bool,
    as_run: bool,
    only: tuple[str, ...] = (),
) -> None:
    check_cluster_options(on, detach=detach, logs=logs)
    context, jobs = session.context, Jobs(session, logs=logs)
    destination = Destination.find(context, jobs.sites, str(on))
    with jobs.cancelled_by_ctrl_c():
        for name in session.active_series(names):
            with session.errors_on_row(name):
                jobs.open.append(
                    destination.submit_series(context, name, options, use, as_run=as_run, only=only)
                )
        if not detach:
            jobs.follow()
            return
        # However fast a job was, a script that detaches expects to find it with `collect`.
        statuses = [
            replace(status, over=bool(status.hopeless)) for status in jobs.sites.look(jobs.open)
        ]
        jobs.report(statuses, Exit.GOOD)
        if not all(status.over for status in statuses):
            session.say("get the results with `upstreamer collect`")


class ThroughJobs:
    """Does the runs of `prove` as jobs, one at a time."""

    def __init__(self, session: Session, on: str, *, logs: bool) -> None:
        self._context, self._jobs = session.context, Jobs(session, logs=logs)
        self._destination = Destination.find(session.context, self._jobs.sites, on)
        self.last_job: Fields | None = None

    def trial(self, recorder: Recorder, folder: Path) -> Run:
        status = self._jobs.wait_for(self._destination.submit_trial(recorder, folder))
        return collect_trial(self._context, self._destination.site, status, folder)

    def run(self, context: Context, name: str, options: RunOptions) -> Ran:
        job = self._destination.submit_series(context, name, options, None, as_run=True)
        status = self._jobs.wait_for(job)
        self.last_job = _job_fields(status)
        return collect(context, self._destination.site, status)


def _job_fields(status: JobStatus) -> Fields:
    return {
        "id": status.job.id or status.id,
        "cluster": status.job.cluster,
        "state": status.state,
        "reason": status.reason,
        "collected": status.over,
    }


def _with_way_back(error: UnavailableError) -> UnavailableError:
    hint = error.hint or "The job is not cancelled: get it with `upstreamer collect`."
    return UnavailableError(error.message, hint)
