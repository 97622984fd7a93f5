import click

from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable
from upstreamer.editing.apply import apply
from upstreamer.evidence.wording import counted


@command
@one_series
@click.option(
    "--set-aside", is_flag=True, help="Keep unexported commits on a branch, and apply anyway."
)
def apply_command(session: Session, series: str, set_aside: bool) -> None:
    """Give a git checkout with one commit per patch.

    The tag `pin` marks the upstream's state. Work in the checkout is never discarded.
    """
    context = session.context
    with session.errors_on_row(series):
        applied = apply(context, series, set_aside=set_aside)
        fields = {"checkout": applied.checkout, "head": applied.head, "notes": applied.notes}
        session.add_row(series, fields)
        for note in applied.notes:
            session.say(f"note: {note}")
        session.say(f"{series}: applied {counted(applied.patches, 'patch', 'patches')}")
        if not applied.patches:
            session.say("next: commit your fix in this checkout, and run `upstreamer export`")
        session.show(printable(str(applied.checkout)))
