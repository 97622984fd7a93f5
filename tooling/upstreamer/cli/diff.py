import click

from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable
from upstreamer.editing.diff import diff


@command
@one_series
@click.argument("revision", metavar="[REV]", default="HEAD")
def diff_command(session: Session, series: str, revision: str) -> None:
    """Show a range-diff against the last committed version.

    REV is another revision of the git repository that holds the workspace.
    """
    context = session.context
    with session.errors_on_row(series):
        result = diff(context, series, revision)
        session.add_row(series, vars(result))
        if result.old_pin and result.old_pin.identity != result.pin.identity:
            session.show(f"pin: {result.old_pin.label} -> {result.pin.label}")
        session.show(*map(printable, result.range_diff.split("\n")[:-1]))
        session.show_notes(result.notes)
        if not result.changed:
            session.say(f"{series}: the same as at {revision}")
