from functools import partial
from typing import Any

import click

from upstreamer.cli.shared.cluster_options import cluster_options
from upstreamer.cli.shared.each_series import jobs_option, report_each
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.results import report_run
from upstreamer.cli.shared.run_options import parse_run_options, run_options
from upstreamer.cli.shared.session import Session
from upstreamer.describe.run import run
from upstreamer.validate.validate import Source


@command
@several_series
@run_options
@click.option(
    "--use",
    type=click.Choice(["patches"]),
    help="Run the patch files, and leave a checkout with unexported changes alone.",
)
@jobs_option
@cluster_options
def run_command(
    session: Session,
    names: tuple[str, ...],
    use: Source | None,
    jobs: int | None,
    on: str | None,
    detach: bool,
    logs: bool,
    **given: Any,
) -> None:
    """The main job: apply, validate, describe.

    No series means every active one, and an upstream's name means its active ones.
    """
    options = parse_run_options(several_pythons=True, **given)
    if jobs and on is not None:
        raise click.UsageError("--jobs does not go with --on")
    if on is not None or detach or logs:
        from upstreamer.cli.shared.jobs import run_on_cluster  # slow to load

        run_on_cluster(session, names, options, use, on, detach=detach, logs=logs, as_run=True)
        return
    work = partial(run, ignore_checkout=use == "patches")
    report_each(session, names, options, work, report_run, jobs)
