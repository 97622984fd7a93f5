"""rebase and retire."""

from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.run_options import live_context, run_options, where
from upstreamer.cli.session import Session
from upstreamer.model.errors import Exit, InputError, UsageError

if TYPE_CHECKING:
    from upstreamer.model.rebase import Report
    from upstreamer.model.series import State
    from upstreamer.ops.context import Context
    from upstreamer.ops.rebase.prove import Proof
    from upstreamer.ops.rebase.run import Rebase
    from upstreamer.ops.record import Where


@click.command()
@series_argument
@click.option(
    "--onto", metavar="REV", help="nightly (the default), a branch, tag, commit or release."
)
@click.option("--check", is_flag=True, help="Only say what would happen. Needs no checkout.")
@click.option("--continue", "resume", is_flag=True, help="Go on after resolving a conflict.")
@click.option("--abort", is_flag=True, help="Give up a stopped rebase. Your work on it is kept.")
@click.option(
    "--validate",
    is_flag=True,
    help="Run the validations there: is the fix still needed? The pin moves only if it is proven.",
)
@run_options
@common_options
@click.pass_obj
def rebase(
    session: Session,
    /,
    names: tuple[str, ...],
    onto: str | None,
    check: bool,
    resume: bool,
    abort: bool,
    validate: bool,
    **options: Any,
) -> None:
    """Move the pin, and retire what upstream has taken.

    No series means every active one, and an upstream's name means its active ones. A series that
    one is stacked on is rebased first.
    """
    if (onto is not None or check) + resume + abort > 1 or (abort and validate):
        raise UsageError("--continue and --abort each go with no other option of rebase")
    given = [each for each in options.values() if each not in (None, ()) and each is not False]
    if given and not (validate or resume):
        raise UsageError("the options for running validations go only with --validate")
    chosen = where(**options)
    rows = _Rows(session, live_context(session), check)
    try:
        if abort:
            _abort(session, rows.context, _stopped(rows.context, names))
        elif resume:
            for name in _stopped(rows.context, names):
                _resume(rows, name, chosen, validate)
        else:
            _start(rows, names, "nightly" if onto is None else onto, chosen if validate else None)
    finally:
        rows.show()


class _Rows:
    def __init__(self, session: Session, context: "Context", check: bool) -> None:
        self.session, self.context, self.check = session, context, check
        self.reports: dict[str, Report] = {}
        self._proofs: dict[str, Proof] = {}

    def add(self, name: str, report: "Report", rebasing: "Rebase") -> None:
        from upstreamer.cli import views

        self.reports[name] = report
        in_checkout = report.conflicts and not self.check
        fields = views.rebase_fields(report)
        fields["checkout"] = self.context.workspace.checkouts / name if in_checkout else None
        if proof := rebasing.proof(name):
            self._proofs[name] = proof
            fields.update(
                views.proof_fields(proof), moved=proof.result == "proven" and not self.check
            )
            self.session.conclude(proof.exit_code)
        code = Exit.CONFLICT if report.outcome == "conflict" else Exit.GOOD
        self.session.add_row(name, fields, code)

    def show(self) -> None:
        from upstreamer.cli import rebase_views, views

        session = self.session
        session.show(*rebase_views.lines(self.reports, session.failed))
        for name, report in self.reports.items():
            if name in self._proofs:
                session.show(*views.proof_lines(name, report.onto, self._proofs[name]))
            if report.conflicts and not self.check:
                checkout = self.context.workspace.checkouts / name
                session.show(*rebase_views.how_to_resolve(name, checkout))
        if not self.check and not self._proofs and any(map(_has_moved, self.reports.values())):
            session.say("next: `upstreamer run` proves the series again, on the new pin")


def _has_moved(report: "Report") -> bool:
    return report.outcome in ("clean", "partly-landed") and report.pin != report.onto


def _start(rows: _Rows, names: tuple[str, ...], onto: str, chosen: "Where | None") -> None:
    from upstreamer.ops.rebase import run

    session, context = rows.session, rows.context
    with run.rebasing(context, onto, check=rows.check, where=chosen) as rebasing:
        session.for_each(
            run.in_order(context, session.active(context, names)),
            lambda name: rows.add(name, rebasing.rebase(name), rebasing),
        )


def _resume(rows: _Rows, name: str, chosen: "Where", validate: bool) -> None:
    from upstreamer.ops.rebase import run, stopped

    session, context = rows.session, rows.context

    def handle(name: str) -> None:
        context.workspace.require_series(name)
        pending = stopped.pending_of(context, name)
        wanted = chosen if validate or pending.validate else None
        with run.rebasing(context, pending.report.onto, where=wanted) as rebasing:
            rows.add(name, rebasing.resume(name), rebasing)
            if name not in run.in_progress(context):
                session.for_each(
                    (each for each in run.in_order(context, pending.waiting) if each != name),
                    lambda each: rows.add(each, rebasing.rebase(each), rebasing),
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
