from typing import Any

import click

from upstreamer.base.errors import Exit
from upstreamer.cli.shared import verdicts
from upstreamer.cli.shared.console import RankConsole
from upstreamer.cli.shared.one_side import chosen_side, passing_on, side_options
from upstreamer.cli.shared.run_options import run_options
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import bold, printable
from upstreamer.editloop.side import Choice
from upstreamer.editloop.try_side import Tried, try_side


@passing_on("ARGS")
@side_options
@click.option(
    "--rank",
    metavar="N",
    type=click.IntRange(0),
    help="Stop at breakpoints on this rank only. Default: on rank 0, or any that comes alone.",
)
@run_options
def try_command(session: Session, passed: tuple[str, ...], rank: int | None, **given: Any) -> None:
    """Run one side on the working files; store nothing.

    The files are those of your clone or of the series' checkout, with any uncommitted edits, or
    else the stored patches. ARGS go to pytest, the script or the command. breakpoint() works.
    Exits with 0 if the side passes, and with 1 if not.
    """
    console = RankConsole(as_json=session.as_json)
    with chosen_side(session, **given) as (choice, options):
        try:
            tried = try_side(session.context, choice, options, passed, rank, console)
        finally:
            console.end_line()
    side = tried.side
    fields = {
        "validation": choice.validation.name,
        "side": choice.side,
        "source": choice.source,
        "status": side.status,
        "cause": side.cause,
        "as_declared": tried.as_declared,
        "seconds": side.seconds,
        "seed": tried.seed,
        "tests": [{"name": test.name, "outcome": test.outcome} for test in side.tests],
    }
    code = Exit.GOOD if side.status == "passed" else Exit.NEGATIVE
    session.add_row(choice.series.name, fields, code)
    session.show(*_lines(choice, tried))


def _lines(choice: Choice, tried: Tried) -> list[str]:
    side = tried.side
    colour = {"passed": "green", "skipped": "yellow"}.get(side.status, "red")
    took = f" in {side.seconds:.1f} s" if side.status in ("passed", "failed") else ""
    about = f"{bold(choice.series.name)}: {choice.validation.name}: {choice.side}"
    details = verdicts.cause_lines(side.cause) if side.cause else []
    if tried.as_declared is not None and choice.side == "before":
        details.append(f"fails_with {'matches' if tried.as_declared else 'does not match'} this")
    if side.status == "failed" and choice.validation.repeat > 1:
        details.append(f"to replay it: --seed {tried.seed}")
    heading = f"{about}: {click.style(side.status, fg=colour)}{took}"
    return [heading, *(f"  {printable(detail)}" for detail in details)]
