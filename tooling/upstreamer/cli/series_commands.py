"""new and apply."""

import click

from upstreamer.cli.options import common_options
from upstreamer.cli.session import Session, printable, short_path


@click.command()
@click.argument("series")
@click.option(
    "--pin",
    "revision",
    metavar="REV",
    required=True,
    help="A branch, tag, commit or released version. git:REV or pypi:VERSION says which.",
)
@common_options
@click.pass_obj
def new(session: Session, series: str, revision: str) -> None:
    """Start the series UPSTREAM/NAME on an exact pin."""
    from upstreamer.cli.views import pin_fields
    from upstreamer.ops.new import new

    context = session.context()

    def handle(name: str) -> None:
        pin = new(context, name, revision)
        path = context.workspace.series_file(name)
        session.add_row(name, {"pin": pin_fields(pin), "file": path})
        session.show(f"{name}: pinned to {pin.file or pin.commit}", f"wrote {short_path(path)}")
        session.show(f"next: upstreamer import {name} FILE...")

    session.for_each([series], handle)


@click.command()
@click.argument("series")
@common_options
@click.pass_obj
def apply(session: Session, series: str) -> None:
    """Give a git checkout with one commit per patch.

    The tag `pin` marks the upstream's state. Work in the checkout is never discarded.
    """
    from upstreamer.ops.apply import apply

    context = session.context()

    def handle(name: str) -> None:
        applied = apply(context, name)
        session.add_row(name, {"checkout": applied.checkout, "head": applied.head})
        session.say(f"{name}: applied {applied.patches} patch{'es' * (applied.patches != 1)}")
        session.show(printable(str(applied.checkout)))

    session.for_each([series.rstrip("/")], handle)
