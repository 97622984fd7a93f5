"""status."""

import click

from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.session import Session


@click.command()
@series_argument
@common_options
@click.pass_obj
def status(session: Session, names: tuple[str, ...]) -> None:
    """Show each series' pin, state and last verdicts.

    Says which verdicts are stale, and why. Reads only the workspace's files.
    """
    from upstreamer.cli import views
    from upstreamer.ops.status import status

    context = session.context()

    def handle(name: str) -> None:
        found = status(context, name)
        session.add_row(name, views.status_fields(found, context.workspace.evidence / name))
        session.show(*views.status_lines(found))

    if not (chosen := context.select(names, every_state=True)):
        session.say("there is no series yet: start one with `upstreamer new`")
    session.for_each(chosen, handle)
