import click

from upstreamer.cli.shared.cluster_options import logs_option
from upstreamer.cli.shared.jobs import Jobs
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.session import Interrupted, Session
from upstreamer.cluster.collect import pending, with_jobs


@command
@several_series
@click.option("--wait", is_flag=True, help="Follow the jobs to their end. Ctrl-C leaves them.")
@click.option("--cancel", is_flag=True, help="Cancel the jobs that have not ended.")
@logs_option
def collect_command(
    session: Session, names: tuple[str, ...], wait: bool, cancel: bool, logs: bool
) -> None:
    """Store and judge the results of jobs sent with --on.

    No series means every one with a job. A job that has not ended is shown, and exits 4.
    """
    if logs and (cancel or not wait):
        raise click.UsageError("--logs goes only with --wait, and not with --cancel")
    context, jobs = session.context, Jobs(session, logs=logs, give_up=cancel)
    if not (chosen := with_jobs(context, names)):
        session.say("there is no job to collect")
    for name in chosen:
        with session.errors_on_row(name):
            jobs.open += pending(context, name)
    try:
        if cancel:
            jobs.cancel(wait=wait)
        elif wait:
            jobs.follow()
        else:
            jobs.report(jobs.sites.look(jobs.open))
    except Interrupted:
        if not cancel:
            jobs.say_what_is_left()
        raise
