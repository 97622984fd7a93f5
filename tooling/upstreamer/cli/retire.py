import click

from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.session import Session
from upstreamer.editing.retire import retire
from upstreamer.workspace.settings import State


@command
@one_series
@click.option(
    "--as",
    "state",
    type=click.Choice(["landed", "superseded", "withdrawn", "active"]),
    required=True,
    help="Its new state. `active` puts it back.",
)
@click.option("--reason", metavar="TEXT", help="Why, for series.toml and `status`.")
def retire_command(session: Session, series: str, state: State, reason: str | None) -> None:
    """Take a series out of the active set. Its files stay."""
    context = session.context
    with session.errors_on_row(series):
        notes = retire(context, series, state, reason)
        session.add_row(series, {"state": state, "reason": reason, "notes": notes})
        session.show(f"{series}: {state}")
        session.show_notes(notes)
