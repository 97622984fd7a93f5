"""status."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.session import Session, encoded

if TYPE_CHECKING:
    from upstreamer.adapters.store.answers import Sources
    from upstreamer.ops.context import Context


@click.command()
@series_argument
@click.option("--sync", is_flag=True, help="First ask the forge about each pull request.")
@common_options
@click.pass_obj
def status(session: Session, names: tuple[str, ...], sync: bool) -> None:
    """Show each series' pin, state, last verdicts and pull request.

    Says which verdicts are stale, and why. The workspace's files alone decide that, and
    verdicts do not change the exit code.
    """
    from upstreamer.adapters.store.answers import Answers

    context = session.context()
    answers = Answers(context.cache.answers, context.workspace.root)

    def show(name: str) -> None:
        context.workspace.require_series(name)
        text, row = answers.recall(name, lambda: _work_out(context, name))
        session.add_encoded_row(row)
        session.show(text)

    if not (chosen := context.select(names, every_state=True)):
        session.say("there is no series yet: start one with `upstreamer new`")
    session.for_each(chosen, _syncing(context, show) if sync else show)


def _syncing(context: "Context", show: Callable[[str], None]) -> Callable[[str], None]:
    from upstreamer.ops.sync import Syncer

    syncer = Syncer(context)

    def handle(name: str) -> None:
        try:
            syncer.sync(name)
        finally:  # what was last recorded is worth seeing, also when the forge does not answer
            show(name)

    return handle


def _work_out(context: "Context", name: str) -> tuple[list[str], "Sources"]:
    """The text and the JSON row. Both are remembered, so neither may use the time or the cwd."""
    from upstreamer.cli import views
    from upstreamer.ops.status import status

    found = status(context, name)
    row = {"name": name, **views.status_fields(found, context.workspace.evidence / name)}
    return ["\n".join(views.status_lines(found)), encoded(row)], found.sources
