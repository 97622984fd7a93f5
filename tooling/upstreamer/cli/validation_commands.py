"""validate and run."""

from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.cluster_commands import cluster_options, on_cluster
from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.run_options import live_context, report, report_run, run_options, where
from upstreamer.cli.session import Session

if TYPE_CHECKING:
    from upstreamer.ops.validate import Source


@click.command()
@series_argument
@run_options
@click.option(
    "--use",
    type=click.Choice(["patches", "checkout"]),
    help="Which to run when the checkout has unexported changes.",
)
@click.option("--each", is_flag=True, help="Also run the guards after every patch.")
@cluster_options
@common_options
@click.pass_obj
def validate(
    session: Session,
    /,
    names: tuple[str, ...],
    use: "Source | None",
    each: bool,
    on: str | None,
    detach: bool,
    logs: bool,
    **options: Any,
) -> None:
    """Run the validations before and after; store evidence.

    No series means every active one, and an upstream's name means its active ones.
    """
    from upstreamer.ops.validate import validate

    chosen = where(several=True, **options)
    if on is not None and (each or use == "checkout"):
        raise click.UsageError(f"{'--each' if each else '--use checkout'} does not go with --on")
    if on is not None or detach or logs:
        on_cluster(session, names, chosen, use, on, detach=detach, logs=logs, as_run=False)
        return
    context = live_context(session)

    def handle(name: str) -> None:
        report(session, context, name, validate(context, name, chosen, use, each=each))
        if use == "checkout":
            session.say("note: this ran the checkout's commits, not the patch files")

    session.for_each(session.active(context, names), handle)


@click.command()
@series_argument
@run_options
@click.option(
    "--use",
    type=click.Choice(["patches"]),
    help="Run the patch files, and leave a checkout with unexported changes alone.",
)
@cluster_options
@common_options
@click.pass_obj
def run(
    session: Session,
    /,
    names: tuple[str, ...],
    use: "Source | None",
    on: str | None,
    detach: bool,
    logs: bool,
    **options: Any,
) -> None:
    """The main job: apply, validate, describe.

    No series means every active one, and an upstream's name means its active ones.
    """
    from upstreamer.ops.run import run

    chosen = where(several=True, **options)
    if on is not None or detach or logs:
        on_cluster(session, names, chosen, use, on, detach=detach, logs=logs, as_run=True)
        return
    context = live_context(session)

    def handle(name: str) -> None:
        report_run(
            session, context, name, run(context, name, chosen, ignore_checkout=use == "patches")
        )

    session.for_each(session.active(context, names), handle)
