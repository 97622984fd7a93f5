"""bisect and ablate."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.options import common_options
from upstreamer.cli.run_options import live_context, run_options, where
from upstreamer.cli.session import Session, printable, short_path
from upstreamer.model.errors import Exit, UsageError

if TYPE_CHECKING:
    from upstreamer.ops.ablate import Ablated
    from upstreamer.ops.bisect import Bisected, Edge


@click.command()
@click.argument("series")
@click.option("--to", metavar="REV", help="Find where the failure ends, between the pin and REV.")
@click.option(
    "--from", "since", metavar="REV", help="Find where it began, between REV and the pin."
)
@click.option("--validation", metavar="NAME", help="The proof to run. Default: the first that can.")
@run_options
@common_options
@click.pass_obj
def bisect(
    session: Session,
    /,
    series: str,
    to: str | None,
    since: str | None,
    validation: str | None,
    **options: Any,
) -> None:
    """Find the upstream change that ended or began the failure.

    Runs the proof without the patches, and steps over states where it cannot run.
    """
    if to is None and since is None:
        raise UsageError("bisect needs --to REV, --from REV, or both")
    from upstreamer.ops.bisect import bisect

    chosen, context = where(**options), live_context(session)

    def handle(name: str) -> None:
        found = bisect(context, name, chosen, to, since, validation)
        edges = [each for each in (found.end, found.beginning) if each]
        fields = {
            "validation": found.validation,
            "fixed_in": found.end and found.end.found,
            "fixed_among": list(found.end.candidates) if found.end else [],
            "began_in": found.beginning and found.beginning.found,
            "began_among": list(found.beginning.candidates) if found.beginning else [],
            "steps": list(map(asdict, found.steps)),
            "notes": found.notes,
        }
        session.add_row(name, fields, Exit.GOOD if all(e.found for e in edges) else Exit.NEGATIVE)
        session.show(*map(printable, _bisect_lines(name, found)))
        session.show_notes(found.notes)

    session.for_each([series.rstrip("/")], handle)


def _bisect_lines(name: str, found: "Bisected") -> list[str]:
    from upstreamer.model.rebase import short

    def conclusion(edge: "Edge", verb: str, limit: str) -> str:
        if edge.found:
            return f"{verb} in {short(edge.found)}" + (f" {edge.subject}" if edge.subject else "")
        if edge.candidates:
            among = f"{short(edge.candidates[0])} to {short(edge.candidates[-1])}"
            return f"{verb} in one of {len(edge.candidates)} states, {among}; some cannot run"
        return f"still fails in {short(edge.last_failing)}, the {limit} state that could run"

    about = f"{name}: {found.validation}"
    lines = [
        f"  {short(step.state):12}  {step.outcome:10}  {step.detail}".rstrip()
        for step in found.steps
    ]
    if found.beginning:
        lines.append(f"{about} {conclusion(found.beginning, 'begins to fail', 'earliest')}")
    if found.end:
        lines.append(f"{about} {conclusion(found.end, 'stops failing', 'latest')}")
    return lines


@click.command()
@click.argument("series")
@click.option("--validation", metavar="NAME", help="The proof to run. Default: all that can.")
@click.option(
    "--budget",
    metavar="N",
    type=click.IntRange(0),
    default=30,
    show_default=True,
    help="How many more sets to try once no single hunk can be left out.",
)
@run_options
@common_options
@click.pass_obj
def ablate(
    session: Session, /, series: str, validation: str | None, budget: int, **options: Any
) -> None:
    """Find which hunks the proof needs, and which it does not."""
    from upstreamer.ops.ablate import ablate

    chosen, context = where(**options), live_context(session)

    def handle(name: str) -> None:
        found = ablate(context, name, chosen, validation, budget)
        hunks = [
            {
                **{key: getattr(each.part, key) for key in ("patch", "path", "line", "heading")},
                "needed": each.needed,
                "why": each.why,
            }
            for each in found.hunks
        ]
        keys = ("validations", "smallest", "sets_tried", "logs", "notes")
        session.add_row(name, {"hunks": hunks, **{key: getattr(found, key) for key in keys}})
        session.show(*map(printable, _ablate_lines(name, found)))
        session.show_notes(found.notes)

    session.for_each([series.rstrip("/")], handle)


def _ablate_lines(name: str, found: "Ablated") -> list[str]:
    needed, width = sum(each.needed for each in found.hunks), max(len(h.why) for h in found.hunks)
    lines = [
        f"{name}: {needed} of {len(found.hunks)} hunks keep {', '.join(found.validations)} fixed"
    ]
    for patch in dict.fromkeys(each.part.patch for each in found.hunks):
        lines.append(f"  {patch}")
        for each in (each for each in found.hunks if each.part.patch == patch):
            place = each.part.path + (f":{each.part.line}" if each.part.line else "")
            lines.append(f"    {each.why:{width}}  {place}  {each.part.heading}".rstrip())
    if not found.smallest:
        lines.append("No one of them can be left out, but a smaller set may exist: raise --budget.")
    return [*lines, f"logs: {short_path(found.logs)}"]
