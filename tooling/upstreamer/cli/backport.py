import click

from upstreamer.base.errors import Exit
from upstreamer.cli.rebase import HOW_TO_RESOLVE, row_of
from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable, short_path
from upstreamer.evidence.rebase_report import RebaseReport, details, summary
from upstreamer.rebase.backport import Winner, backport


@command
@one_series
@click.option("--onto", metavar="REV", help="A branch, tag, commit or release.")
@click.option("--as", "new", metavar="NEW", required=True, help="The copy's name.")
@click.option(
    "--use",
    type=click.Choice(["original", "copy"]),
    help="If both have changed: replace the copy's patches, or count them as up to date.",
)
@click.option("--reapply", is_flag=True, help="Copy it although REV has an edited version of it.")
def backport_command(
    session: Session, series: str, onto: str | None, new: str, use: Winner | None, reapply: bool
) -> None:
    """Make a linked copy of a series on another branch or release.

    The copy has the same validations. It tracks that branch or release line, and its pull request
    goes to that branch. If NEW is a copy of SERIES already, it gets SERIES' present patches.
    """
    context, new = session.context, new.rstrip("/")
    context.workspace.require_series(series)
    name = new if "/" in new else f"{series.partition('/')[0]}/{new}"
    with session.errors_on_row(name):
        report = backport(context, series, name, onto, use, reapply=reapply)
        checkout = context.workspace.checkouts / name if report.conflicts else None
        code = Exit.CONFLICT if report.outcome in ("conflict", "edited") else Exit.GOOD
        session.add_row(name, {**row_of(report, checkout), "retired": False}, code)
        lines = [_headline(name, report), *(f"  {line}" for line in details(report))]
        session.show(*map(printable, lines))
        if checkout:
            session.show(HOW_TO_RESOLVE.format(checkout=short_path(checkout), name=name))
        elif not report.landed_in:
            session.say(f"next: `upstreamer run {name}` proves the copy there")


def _headline(name: str, report: RebaseReport) -> str:
    onto = report.onto.label
    if report.landed_in:
        way = "; --reapply copies it even so" if report.edited_in else ""
        return f"nothing was copied: {onto} has {report.backport_of} ({summary(report)}){way}"
    tracks = f", tracking {report.tracks}" if report.tracks else ""
    return f"{name}: {report.outcome}, a backport of {report.backport_of} on {onto}{tracks}"
