import click

from upstreamer.base.errors import UsageError
from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import short_path
from upstreamer.editing.new import new


@command
@one_series
@click.option(
    "--pin",
    "revision",
    metavar="REV",
    help="A branch, tag, commit or released version. git:REV or pypi:VERSION says which.",
)
@click.option("--depends-on", "parent", metavar="SERIES", help="Stack it on SERIES, with that pin.")
def new_command(session: Session, series: str, revision: str | None, parent: str | None) -> None:
    """Start the series UPSTREAM/NAME on an exact pin."""
    if (revision is None) == (parent is None):
        raise UsageError("new needs one of --pin REV and --depends-on SERIES")
    context = session.context
    with session.errors_on_row(series):
        pin = new(context, series, revision, parent)
        path = context.workspace.series_file(series)
        session.add_row(series, {"pin": pin, "file": path})
        session.show(
            f"{series}: pinned to {pin.file or pin.commit}",
            f"wrote {short_path(path)}",
            f"next: upstreamer apply {series}, and commit there; or import {series} FILE...",
        )
