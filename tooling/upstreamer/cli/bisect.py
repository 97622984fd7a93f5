from dataclasses import asdict
from typing import Any

import click

from upstreamer.base.errors import Exit, UsageError
from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.run_options import parse_run_options, run_options, showing_ranks
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable
from upstreamer.evidence.rebase_report import short
from upstreamer.search.bisect import Bisected, Boundary, bisect


@command
@one_series
@click.option("--to", metavar="REV", help="Find where the failure ends, between the pin and REV.")
@click.option(
    "--from", "since", metavar="REV", help="Find where it began, between REV and the pin."
)
@click.option("--validation", metavar="NAME", help="The proof to run. Default: the first that can.")
@run_options
def bisect_command(
    session: Session,
    series: str,
    to: str | None,
    since: str | None,
    validation: str | None,
    **given: Any,
) -> None:
    """Find the upstream change that ended or began the failure.

    Runs the proof without the patches, and steps over states where it cannot run.
    """
    if to is None and since is None:
        raise UsageError("bisect needs --to REV, --from REV, or both")
    options, context = parse_run_options(**given), showing_ranks(session)
    with session.errors_on_row(series):
        result = bisect(context, series, options, to, since, validation)
        end, beginning = result.end, result.beginning
        fields = {
            "validation": result.validation,
            "fixed_in": end and end.found,
            "fixed_among": list(end.candidates) if end else [],
            "began_in": beginning and beginning.found,
            "began_among": list(beginning.candidates) if beginning else [],
            "steps": list(map(asdict, result.steps)),
            "notes": result.notes,
        }
        is_settled = all(edge.found for edge in (end, beginning) if edge)
        session.add_row(series, fields, Exit.GOOD if is_settled else Exit.NEGATIVE)
        session.show(*map(printable, _lines(series, result)))
        session.show_notes(result.notes)


def _lines(series: str, result: Bisected) -> list[str]:
    lines = [
        f"  {short(step.state):12}  {step.outcome:10}  {step.detail}".rstrip()
        for step in result.steps
    ]
    subject = f"{series}: {result.validation}"
    if result.beginning:
        lines.append(f"{subject} {_conclusion(result.beginning, 'begins to fail', 'earliest')}")
    if result.end:
        lines.append(f"{subject} {_conclusion(result.end, 'stops failing', 'latest')}")
    return lines


def _conclusion(edge: Boundary, verb: str, limit: str) -> str:
    if edge.found:
        return f"{verb} in {short(edge.found)}" + (f" {edge.subject}" if edge.subject else "")
    if edge.candidates:
        among = f"{short(edge.candidates[0])} to {short(edge.candidates[-1])}"
        return f"{verb} in one of {len(edge.candidates)} states, {among}; some cannot run"
    return f"still fails in {short(edge.last_failing)}, the {limit} state that could run"
