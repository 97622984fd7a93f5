"""Jobs on a cluster: submitting them for `--on`, and following them there and for `collect`."""

import math
import signal
from collections.abc import Iterable
from dataclasses import replace

import click

from upstreamer.base.errors import Exit, UnavailableError
from upstreamer.cli.shared.options import combined
from upstreamer.cli.shared.progress import RankDisplay
from upstreamer.cli.shared.results import report_run, report_validated
from upstreamer.cli.shared.session import Interrupted, Session
from upstreamer.cli.shared.terminal import bold
from upstreamer.cluster.collect import cancel, collect
from upstreamer.cluster.follow import JobStatus, look, watch
from upstreamer.cluster.submit import Cluster, submit
from upstreamer.evidence.jobs import PendingJob
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.validate import Source

_CANCEL_SECONDS = 15.0  # for the scheduler to end a job, so that this command can record that

logs_option = click.option(
    "--logs", is_flag=True, help="While following a job, print every line of every rank."
)
cluster_options = combined(
    click.option(
        "--on", metavar="NAME", help="Run through Slurm, with this profile of clusters.toml."
    ),
    click.option(
        "--detach", is_flag=True, help="With --on: submit and return. `collect` gets the result."
    ),
    logs_option,
)


class Jobs:
    """The jobs that one command has yet to report on."""

    def __init__(self, session: Session, *, logs: bool, give_up: bool = False) -> None:
        self._session, self._logs, self._give_up = session, logs, give_up
        self.open: list[PendingJob] = []

    def follow(self, patience: float = math.inf) -> None:
        display = RankDisplay(self._session.say)
        try:
            jobs = list(self.open)
            self.report(watch(jobs, display.say, display.of_jobs, patience, logs=self._logs))
        finally:
            display(())

    def report(self, statuses: Iterable[JobStatus], if_unfinished: Exit = Exit.UNAVAILABLE) -> None:
        for status in statuses:
            with self._session.errors_on_row(status.job.series):
                self._report(status, if_unfinished)
            self.open.remove(status.job)

    def _report(self, status: JobStatus, if_unfinished: Exit) -> None:
        session, job, name = self._session, status.job, status.job.series
        fields = {
            "id": job.id or status.id,
            "cluster": job.cluster,
            "state": status.state,
            "reason": status.reason,
            "collected": status.over,
        }
        if not status.over:
            session.add_row(name, {"result": None, "validations": [], "job": fields}, if_unfinished)
            if status.error:
                raise status.error
            session.show(f"{bold(name)}: {status.summary}")
            return
        ran = collect(session.context, status, give_up=self._give_up)
        if job.describe:
            report_run(session, name, ran, job=fields)
        else:
            report_validated(session, name, ran.validated, job=fields)

    def cancel(self, *, wait: bool = False) -> None:
        for job in list(self.open):
            self._session.say(f"{job.series}: cancelling {job.label}")
            try:
                cancel(job)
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
    if on is None:
        raise click.UsageError(f"{'--detach' if detach else '--logs'} goes only with --on")
    if detach and logs:
        raise click.UsageError("--logs does not go with --detach: use `collect --wait --logs`")
    context, jobs = session.context, Jobs(session, logs=logs)
    cluster = Cluster.find(context, on)
    try:
        for name in session.active_series(names):
            with session.errors_on_row(name):
                job = submit(context, name, options, use, cluster, as_run=as_run, only=only)
                jobs.open.append(job)
        if not detach:
            jobs.follow()
            return
        # However fast a job was, a script that detaches expects to find it with `collect`.
        statuses = [replace(status, over=bool(status.hopeless)) for status in look(jobs.open)]
        jobs.report(statuses, Exit.GOOD)
        if not all(status.over for status in statuses):
            session.say("get the results with `upstreamer collect`")
    except Interrupted as interrupted:
        if (
            interrupted.number == signal.SIGINT
        ):  # a lost terminal must not cost a place in the queue
            jobs.cancel()
        jobs.say_what_is_left()
        raise
