"""collect, and what validate and run do with --on."""

import signal
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from upstreamer.cli.options import F, common_options, series_argument
from upstreamer.cli.run_options import report, report_run
from upstreamer.cli.session import Fields, Interrupted, Session
from upstreamer.model.errors import Exit, UnavailableError

if TYPE_CHECKING:
    from upstreamer.model.pending import Pending
    from upstreamer.ops.record import Where
    from upstreamer.ops.validate import Source
    from upstreamer.ops.watching import Seen

_CANCEL_SECONDS = 15.0  # for Slurm to end a job, so that this command can still record that


_logs_option = click.option(
    "--logs", is_flag=True, help="While following a job, print every line of every rank."
)


def cluster_options(command: F) -> F:
    command = _logs_option(command)
    command = click.option(
        "--detach", is_flag=True, help="With --on: submit and return. `collect` gets the result."
    )(command)
    return click.option(
        "--on", metavar="NAME", help="Run through Slurm, with this profile of clusters.toml."
    )(command)


class Jobs:
    """The jobs that one command is to report on."""

    def __init__(self, session: Session, *, logs: bool, give_up: bool = False) -> None:
        self._session, self._logs, self._give_up = session, logs, give_up
        self.context = session.context()
        self.open: list[Pending] = []

    def follow(self, patience: float = float("inf")) -> None:
        from upstreamer.cli.progress import RankDisplay
        from upstreamer.ops.watching import watch

        display = RankDisplay(self._session.say)
        try:
            jobs = list(self.open)
            self.report(watch(jobs, display.say, display.of_jobs, patience, logs=self._logs))
        finally:
            display(())

    def report(self, found: Iterable["Seen"], unfinished: Exit = Exit.UNAVAILABLE) -> None:
        for seen in found:
            self._report(seen, unfinished)
            self.open.remove(seen.job)

    def _report(self, seen: "Seen", unfinished: Exit) -> None:
        from upstreamer.ops.collect import collect

        session, job = self._session, seen.job
        fields: Fields = {
            "id": job.id or seen.id,
            "cluster": job.cluster,
            "state": seen.state,
            "reason": seen.reason,
            "collected": seen.over,
        }

        def handle(name: str) -> None:
            if seen.over:
                ran = collect(self.context, seen, give_up=self._give_up)
                if job.describe:
                    report_run(session, self.context, name, ran, job=fields)
                else:
                    report(session, self.context, name, ran.validated, job=fields)
                return
            session.add_row(name, {"result": None, "validations": [], "job": fields}, unfinished)
            if seen.error:
                raise seen.error
            session.show(f"{click.style(name, bold=True)}: {seen.summary}")

        session.for_each([job.series], handle)

    def cancel(self, patience: float = _CANCEL_SECONDS) -> None:
        from upstreamer.ops.collect import cancel

        for job in list(self.open):
            self._session.say(f"{job.series}: cancelling {job.label}")
            try:
                cancel(job)
            except UnavailableError as error:
                self._session.fail(error, job.series)
                self.open.remove(job)
        self._logs = False  # they would begin again
        self.follow(patience)

    def say_what_is_left(self) -> None:
        if self.open:
            self._session.say("the jobs are not cancelled: get them with `upstreamer collect`")


def on_cluster(
    session: Session,
    names: tuple[str, ...],
    where: "Where",
    use: "Source | None",
    on: str | None,
    *,
    detach: bool,
    logs: bool,
    as_run: bool,
) -> None:
    from upstreamer.ops.submit import Cluster, submit
    from upstreamer.ops.watching import look

    if on is None:
        raise click.UsageError(f"{'--detach' if detach else '--logs'} goes only with --on")
    if detach and logs:
        raise click.UsageError("--logs does not go with --detach: use `collect --wait --logs`")
    jobs = Jobs(session, logs=logs)
    cluster = Cluster.find(jobs.context, on)
    try:
        session.for_each(
            session.active(jobs.context, names),
            lambda name: jobs.open.append(
                submit(jobs.context, name, where, use, cluster, as_run=as_run)
            ),
        )
        if not detach:
            jobs.follow()
            return
        # However fast a job was, a script that detaches expects to find it with `collect`.
        found = [replace(each, over=bool(each.hopeless)) for each in look(jobs.open)]
        jobs.report(found, Exit.GOOD)
        if not all(each.over for each in found):
            session.say("get the results with `upstreamer collect`")
    except Interrupted as interrupted:
        if interrupted.number == signal.SIGINT:
            jobs.cancel()
        jobs.say_what_is_left()  # a lost terminal must not cost the place in the queue
        raise


@click.command()
@series_argument
@click.option("--wait", is_flag=True, help="Follow the jobs to their end. Ctrl-C leaves them.")
@click.option("--cancel", is_flag=True, help="Cancel the jobs that have not ended.")
@_logs_option
@common_options
@click.pass_obj
def collect(session: Session, names: tuple[str, ...], wait: bool, cancel: bool, logs: bool) -> None:
    """Store and judge the results of jobs on a cluster.

    No series means every one with a job. A job that has not ended is shown, and exits 4.
    """
    from upstreamer.ops.collect import pending, with_jobs
    from upstreamer.ops.watching import look

    if logs and (cancel or not wait):
        raise click.UsageError("--logs goes only with --wait, and not with --cancel")
    jobs = Jobs(session, logs=logs, give_up=cancel)
    if not (chosen := with_jobs(jobs.context, names)):
        session.say("there is no job to collect")
    session.for_each(chosen, lambda name: jobs.open.extend(pending(jobs.context, name)))
    try:
        if cancel:
            jobs.cancel(float("inf") if wait else _CANCEL_SECONDS)
        elif wait:
            jobs.follow()
        else:
            jobs.report(look(jobs.open))
    except Interrupted:
        if not cancel:
            jobs.say_what_is_left()
        raise
