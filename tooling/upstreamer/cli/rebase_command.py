"""rebase and retire."""

from typing import TYPE_CHECKING

import click

from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.session import Session
from upstreamer.model.errors import Exit, InputError, UsageError

if TYPE_CHECKING:
    from upstreamer.model.rebase import Report
    from upstreamer.model.series import State
    from upstreamer.ops.context import Context


@click.command()
@series_argument
@click.option(
    "--onto", metavar="REV", help="nightly (the default), a branch, tag, commit or release."
)
@click.option("--check", is_flag=True, help="Only say what would happen. Needs no checkout.")
@click.option("--continue", "resume", is_flag=True, help="Go on after resolving a conflict.")
@click.option("--abort", is_flag=True, help="Give up a stopped rebase. Your work on it is kept.")
@common_options
@click.pass_obj
def rebase(
    session: Session,
    names: tuple[str, ...],
    onto: str | None,
    check: bool,
    resume: bool,
    abort: bool,
) -> None:
    """Move the pin, and retire what upstream has taken.

    No series means every active one, and an upstream's name means its active ones. A series that
    one is stacked on is rebased first.
    """
    if (onto is not None or check) + resume + abort > 1:
        raise UsageError("--continue and --abort each go with no other option of rebase")
    from upstreamer.cli import rebase_views

    context = session.context()
    reports: dict[str, Report] = {}
    try:
        if abort:
            _abort(session, context, _stopped(context, names))
        elif resume:
            for name in _stopped(context, names):
                _resume(session, context, name, reports)
        else:
            _start(session, context, names, "nightly" if onto is None else onto, check, reports)
    finally:
        session.show(*rebase_views.lines(reports, session.failed))
    for name, report in reports.items():
        if report.conflicts and not check:
            session.show(*rebase_views.how_to_resolve(name, context.workspace.checkouts / name))


def _start(
    session: Session,
    context: "Context",
    names: tuple[str, ...],
    onto: str,
    check: bool,
    reports: dict[str, "Report"],
) -> None:
    from upstreamer.ops.rebase import run

    with run.rebasing(context, onto, check=check) as rebasing:
        session.for_each(
            run.in_order(context, session.active(context, names)),
            lambda name: _add(session, context, name, rebasing.rebase(name), reports, check),
        )


def _resume(session: Session, context: "Context", name: str, reports: dict[str, "Report"]) -> None:
    from upstreamer.ops.rebase import run, stopped

    def handle(name: str) -> None:
        context.workspace.require_series(name)
        pending = stopped.pending_of(context, name)
        with run.rebasing(context, pending.report.onto) as rebasing:
            _add(session, context, name, rebasing.resume(name), reports)
            if reports[name].outcome != "conflict":
                session.for_each(
                    (each for each in run.in_order(context, pending.waiting) if each != name),
                    lambda each: _add(session, context, each, rebasing.rebase(each), reports),
                )

    session.for_each([name], handle)


def _abort(session: Session, context: "Context", names: list[str]) -> None:
    from upstreamer.ops.rebase import stopped

    def handle(name: str) -> None:
        context.workspace.require_series(name)
        notes = stopped.abort(context, name)
        checkout = context.workspace.checkouts / name
        session.add_row(name, {"aborted": True, "checkout": checkout, "notes": notes})
        session.show(f"{name}: the rebase is aborted, and the series is as it was")
        session.show_notes(notes)

    session.for_each(names, handle)


def _stopped(context: "Context", names: tuple[str, ...]) -> list[str]:
    from upstreamer.ops.rebase import run

    stopped = run.in_progress(context)
    chosen = context.select(names, every_state=True)
    if found := [name for name in chosen if name in stopped or name in names]:
        return found
    raise InputError("no rebase is in progress")


def _add(
    session: Session,
    context: "Context",
    name: str,
    report: "Report",
    reports: dict[str, "Report"],
    check: bool = False,
) -> None:
    from upstreamer.cli.views import rebase_fields

    reports[name] = report
    fields = rebase_fields(report)
    in_checkout = report.conflicts and not check
    fields["checkout"] = context.workspace.checkouts / name if in_checkout else None
    session.add_row(name, fields, Exit.CONFLICT if report.outcome == "conflict" else Exit.GOOD)


@click.command()
@click.argument("series")
@click.option(
    "--as",
    "state",
    type=click.Choice(["landed", "superseded", "withdrawn", "active"]),
    required=True,
    help="Its new state. `active` puts it back.",
)
@click.option("--reason", metavar="TEXT", help="Why, for series.toml and `status`.")
@common_options
@click.pass_obj
def retire(session: Session, series: str, state: "State", reason: str | None) -> None:
    """Take a series out of the active set. Its files stay."""
    from upstreamer.ops.retire import retire

    context = session.context()

    def handle(name: str) -> None:
        notes = retire(context, name, state, reason)
        session.add_row(name, {"state": state, "reason": reason, "notes": notes})
        session.show(f"{name}: {state}")
        session.show_notes(notes)

    session.for_each([series.rstrip("/")], handle)
