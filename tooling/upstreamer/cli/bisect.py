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
from upstreamer.search.bisect_torch import TorchRange, bisect_torch
from upstreamer.validate.runner import RunOptions
from upstreamer.workspace.needs import package_name


@command
@one_series
@click.option("--to", metavar="REV", help="Find where the failure ends, between the pin and REV.")
@click.option(
    "--from", "since", metavar="REV", help="Find where it began, between REV and the pin."
)
@click.option(
    "--torch",
    metavar="A..B",
    help="Stay on the pin, and find the version of torch that began or ended the failure. "
    "B may be nightly.",
)
@click.option("--validation", metavar="NAME", help="The proof to run. Default: the first that can.")
@run_options
def bisect_command(
    session: Session,
    series: str,
    to: str | None,
    since: str | None,
    torch: str | None,
    validation: str | None,
    **given: Any,
) -> None:
    """Find the upstream change, or the torch, that ended or began the failure.

    Runs the proof without the patches, and steps over states where it cannot run.
    """
    if (to is None and since is None) == (torch is None):
        raise UsageError("bisect needs --to REV, --from REV, or both; or else --torch A..B")
    options = parse_run_options(**given)
    versions = None if torch is None else _torch_range(torch, options)
    context = showing_ranks(session)
    with session.errors_on_row(series):
        if versions:
            result = bisect_torch(context, series, options, versions, validation)
        else:
            result = bisect(context, series, options, to, since, validation)
        end, beginning = result.end, result.beginning
        fields = {
            "validation": result.validation,
            "searched": "torch" if versions else "upstream",
            "fixed_in": end and end.found,
            "fixed_among": list(end.candidates) if end else [],
            "began_in": beginning and beginning.found,
            "began_among": list(beginning.candidates) if beginning else [],
            "steps": list(map(asdict, result.steps)),
            "notes": result.notes,
        }
        edges = [edge for edge in (end, beginning) if edge]
        is_settled = edges and all(edge.found for edge in edges)
        session.add_row(series, fields, Exit.GOOD if is_settled else Exit.NEGATIVE)
        session.show(*map(printable, _lines(series, result, "torch " if versions else "")))
        session.show_notes(result.notes)


def _torch_range(text: str, options: RunOptions) -> TorchRange:
    if options.as_is or "torch" in map(package_name, options.overrides.packages):
        raise UsageError("--torch installs each version, so it takes no --as-is or --with torch")
    try:
        return TorchRange.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--torch") from None


def _lines(series: str, result: Bisected, of: str) -> list[str]:
    """`of` goes before a state's name."""
    width = max(12, *(len(short(step.state)) for step in result.steps))
    lines = [
        f"  {short(step.state):{width}}  {step.outcome:10}  {step.detail}".rstrip()
        for step in result.steps
    ]
    subject, beginning, end = f"{series}: {result.validation}", result.beginning, result.end
    if beginning:
        lines.append(f"{subject} {_conclusion(beginning, 'begins to fail', 'earliest', of)}")
    if end:
        lines.append(f"{subject} {_conclusion(end, 'stops failing', 'latest', of)}")
    if not (beginning or end):
        lines.append(f"{subject} has the same outcome at both ends")
    return lines


def _conclusion(edge: Boundary, verb: str, limit: str, of: str) -> str:
    if edge.found:
        return f"{verb} in {of}{short(edge.found)}" + (f" {edge.subject}" if edge.subject else "")
    if edge.candidates:
        among = f"{of}{short(edge.candidates[0])} to {short(edge.candidates[-1])}"
        return f"{verb} in one of {len(edge.candidates)} states, {among}; some cannot run"
    return f"still fails in {short(edge.last_failing)}, the {limit} state that could run"
