from typing import Any

import click

from upstreamer.cli.shared.jobs import cluster_options, run_on_cluster
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.results import report_validated
from upstreamer.cli.shared.run_options import parse_run_options, run_options, showing_ranks
from upstreamer.cli.shared.session import Session
from upstreamer.validate.validate import Source, validate


@command
@several_series
@run_options
@click.option(
    "--use",
    type=click.Choice(["patches", "checkout"]),
    help="Which to run when the checkout has unexported changes.",
)
@click.option(
    "--validation",
    "only",
    metavar="NAME",
    multiple=True,
    help="Run only this validation.",
)
@click.option("--each", is_flag=True, help="Also run the guards after every patch.")
@cluster_options
def validate_command(
    session: Session,
    names: tuple[str, ...],
    use: Source | None,
    only: tuple[str, ...],
    each: bool,
    on: str | None,
    detach: bool,
    logs: bool,
    **given: Any,
) -> None:
    """Run the validations before and after; store evidence.

    No series means every active one, and an upstream's name means its active ones.
    """
    options = parse_run_options(several_pythons=True, **given)
    if on is not None and (each or use == "checkout"):
        raise click.UsageError(f"{'--each' if each else '--use checkout'} does not go with --on")
    if each and only:
        raise click.UsageError("--each runs every guard, so it does not go with --validation")
    if on is not None or detach or logs:
        run_on_cluster(
            session, names, options, use, on, detach=detach, logs=logs, as_run=False, only=only
        )
        return
    context = showing_ranks(session)
    for name in session.active_series(names):
        with session.errors_on_row(name):
            validated = validate(context, name, options, use, each=each, only=only)
            report_validated(session, name, validated)
            if use == "checkout":
                session.say("note: this ran the checkout's commits, not the patch files")
