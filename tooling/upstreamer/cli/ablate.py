from itertools import groupby
from typing import Any

import click

from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.run_options import parse_run_options, run_options, showing_ranks
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable, short_path
from upstreamer.search.ablate import Ablated, ablate


@command
@one_series
@click.option("--validation", metavar="NAME", help="The proof to run. Default: all that can.")
@click.option(
    "--budget",
    metavar="N",
    type=click.IntRange(0),
    default=30,
    show_default=True,
    help="Once no single hunk can be dropped, try up to this many smaller sets of hunks.",
)
@run_options
def ablate_command(
    session: Session, series: str, validation: str | None, budget: int, **given: Any
) -> None:
    """Find which hunks the proof needs, and which it does not."""
    options, context = parse_run_options(**given), showing_ranks(session)
    with session.errors_on_row(series):
        result = ablate(context, series, options, validation, budget)
        hunks = [
            {
                **{key: getattr(hunk.part, key) for key in ("patch", "path", "line", "heading")},
                "needed": hunk.needed,
                "why": hunk.why,
            }
            for hunk in result.hunks
        ]
        keys = ("validations", "smallest", "sets_tried", "logs", "notes")
        session.add_row(series, {"hunks": hunks, **{key: getattr(result, key) for key in keys}})
        session.show(*map(printable, _lines(series, result)))
        session.show_notes(result.notes)


def _lines(series: str, result: Ablated) -> list[str]:
    needed, proofs = sum(hunk.needed for hunk in result.hunks), ", ".join(result.validations)
    lines = [f"{series}: {needed} of {len(result.hunks)} hunks keep {proofs} fixed"]
    width = max(len(hunk.why) for hunk in result.hunks)
    for patch, hunks in groupby(result.hunks, lambda hunk: hunk.part.patch):
        lines.append(f"  {patch}")
        for hunk in hunks:
            place = hunk.part.path + (f":{hunk.part.line}" if hunk.part.line else "")
            lines.append(f"    {hunk.why:{width}}  {place}  {hunk.part.heading}".rstrip())
    if not result.smallest:
        lines.append("No one of them can be left out, but a smaller set may exist: raise --budget.")
    return [*lines, f"logs: {short_path(result.logs)}"]
