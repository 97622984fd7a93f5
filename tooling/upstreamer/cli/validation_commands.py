"""validate and run."""

from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.run_options import live_context, run_options, where
from upstreamer.cli.session import Session, short_path

if TYPE_CHECKING:
    from upstreamer.ops.context import Context
    from upstreamer.ops.validate import Source, Validated


def _report(
    session: Session, context: "Context", name: str, validated: "Validated", **more: object
) -> None:
    from upstreamer.cli import views
    from upstreamer.model.verdicts import RESULT_EXIT

    evidence = context.workspace.evidence / name
    fields = {**views.validated_fields(validated, evidence), **more}
    session.add_row(name, fields, RESULT_EXIT[validated.result])
    session.show(*views.validated_lines(name, validated, evidence))


@click.command()
@series_argument
@run_options
@click.option(
    "--use",
    type=click.Choice(["patches", "checkout"]),
    help="Which to run when the checkout has unexported changes.",
)
@click.option("--each", is_flag=True, help="Also run the guards after every patch.")
@common_options
@click.pass_obj
def validate(
    session: Session, /, names: tuple[str, ...], use: "Source | None", each: bool, **options: Any
) -> None:
    """Run the validations before and after; store evidence.

    No series means every active one, and an upstream's name means its active ones.
    """
    from upstreamer.ops.validate import validate

    chosen, context = where(several=True, **options), live_context(session)

    def handle(name: str) -> None:
        _report(session, context, name, validate(context, name, chosen, use, each=each))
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
@common_options
@click.pass_obj
def run(session: Session, /, names: tuple[str, ...], use: str | None, **options: Any) -> None:
    """The main job: apply, validate, describe.

    No series means every active one, and an upstream's name means its active ones.
    """
    from upstreamer.ops.run import run

    chosen, context = where(several=True, **options), live_context(session)

    def handle(name: str) -> None:
        ran = run(context, name, chosen, ignore_checkout=use == "patches")
        _report(
            session,
            context,
            name,
            ran.validated,
            checkout=ran.checkout,
            description=ran.description,
        )
        if ran.description:
            session.show(f"description: {short_path(ran.description)}")
        if ran.error:
            raise ran.error

    session.for_each(session.active(context, names), handle)
