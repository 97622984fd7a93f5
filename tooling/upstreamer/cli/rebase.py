from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from upstreamer.base.errors import Exit, InputError, UsageError
from upstreamer.cli.shared import verdicts
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.run_options import parse_run_options, run_options, showing_ranks
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import bold, printable, short_path, table
from upstreamer.evidence.rebase_report import RebaseReport, details, short, summary
from upstreamer.rebase import backport, run, stopped
from upstreamer.upstream.resolve import NIGHTLY

if TYPE_CHECKING:  # slow to load, and most rebases run no validation
    from upstreamer.rebase.recheck import Recheck
    from upstreamer.validate.runner import RunOptions

_COLOURS = {"clean": "green", "landed": "cyan", "partly-landed": "cyan", "edited": "yellow"}
HOW_TO_RESOLVE = """
Resolve the conflict in {checkout} and `git add` the files. Then run
`upstreamer rebase {name} --continue`, or give up with --abort."""
_HOW_TO_DECIDE = """
Upstream edited the change after it took it, so the series stays as it is. Choose one:
  upstreamer rebase {name} --validate    # retires it if it is no longer needed
  upstreamer retire {name} --as landed
  upstreamer rebase {name} --reapply     # merges it again"""


@command
@several_series
@click.option(
    "--onto",
    metavar="REV",
    help="nightly, a branch, tag, commit or release. By default, what the series tracks.",
)
@click.option("--check", is_flag=True, help="Only say what would happen. Needs no checkout.")
@click.option("--continue", "resume", is_flag=True, help="Go on after resolving a conflict.")
@click.option("--abort", is_flag=True, help="Give up a stopped rebase. Your work on it is kept.")
@click.option(
    "--validate",
    is_flag=True,
    help="Run the validations there: is the fix still needed? The pin moves only if it is proven.",
)
@click.option(
    "--reapply", is_flag=True, help="Merge a series again that upstream took and then edited."
)
@run_options
def rebase_command(
    session: Session,
    names: tuple[str, ...],
    onto: str | None,
    check: bool,
    resume: bool,
    abort: bool,
    validate: bool,
    reapply: bool,
    **given: Any,
) -> None:
    """Move the pin, and retire what upstream has taken.

    No series means every active one, and an upstream's name means its active ones. A series'
    parents are rebased before it. Landed series are watched too, until a release holds them.
    """
    if (onto is not None or check or reapply) + resume + abort > 1 or (abort and validate):
        raise UsageError(
            "--abort takes no other option, and --continue no --onto, --check or --reapply"
        )
    has_run_options = given["seed"] is not None or any(given.values())
    if has_run_options and not (validate or resume):
        raise UsageError("the options for running validations go only with --validate")
    options = parse_run_options(**given) if validate or resume else None
    rebases = _Rebases(session, check, validate)
    try:
        if abort or resume:
            for name in rebases.stopped_among(names):
                with session.errors_on_row(name):
                    if abort:
                        rebases.abort(name)
                    else:
                        rebases.resume(name, options, validate)
        else:
            rebases.start(names, onto, options, reapply)
    finally:
        rebases.show()


class _Rebases:
    """Rebases one series after another, and keeps their results for one table at the end."""

    def __init__(self, session: Session, check: bool, validate: bool) -> None:
        self._session, self._check = session, check
        self._context = session.context if check and not validate else showing_ranks(session)
        self._checkouts = self._context.workspace.checkouts
        self._reports: dict[str, RebaseReport] = {}
        self._proofs: dict[str, Recheck] = {}
        self._undecided: list[str] = []  # edited upstream, and not retired
        self._named: tuple[str, ...] = ()
        self._taken_back: list[str] = []

    def stopped_among(self, names: tuple[str, ...]) -> list[str]:
        in_progress = run.in_progress(self._context)
        chosen = self._context.select(names, every_state=True)
        if not (waiting := [name for name in chosen if name in in_progress or name in names]):
            raise InputError("no rebase is in progress")
        return waiting

    def start(
        self, names: tuple[str, ...], onto: str | None, options: "RunOptions | None", reapply: bool
    ) -> None:
        context, check = self._context, self._check
        watched = run.watched(context, names) if onto in (None, NIGHTLY) else []
        chosen = context.select(names) if watched else self._session.active_series(names)
        moving = run.to_move(context, chosen, watched if onto is None else [])
        self._named = names
        with run.rebasing(context, onto, check=check, options=options, reapply=reapply) as rebasing:
            self._rebase_all(moving, rebasing)
            for name in (name for name in run.in_order(context, watched) if name not in moving):
                with self._session.errors_on_row(name):
                    if report := rebasing.watch(name):
                        self._add(name, report, rebasing)

    def resume(self, name: str, options: "RunOptions | None", validate: bool) -> None:
        context = self._context
        pending = stopped.pending_of(context, name)
        wanted = options if validate or pending.validate else None
        with run.rebasing(context, pending.report, options=wanted) as rebasing:
            self._add(name, rebasing.resume(name), rebasing)
            if name not in run.in_progress(context):
                stack = run.in_order(context, pending.waiting)
                self._rebase_all([other for other in stack if other != name], rebasing)

    def abort(self, name: str) -> None:
        context, checkout = self._context, self._checkouts / name
        is_backport = stopped.pending_of(context, name).report.backport_of
        notes = (backport.abort if is_backport else stopped.abort)(context, name)
        fields = {"aborted": True, "checkout": checkout if checkout.exists() else None}
        self._session.add_row(name, {**fields, "notes": notes})
        if context.workspace.series_file(name).exists():
            self._session.show(f"{name}: the rebase is aborted, and the series is as it was")
        else:
            self._session.show(f"{name}: the backport is aborted, and there is no such series")
        self._session.show_notes(notes)

    def _rebase_all(self, names: list[str], rebasing: run.Rebase) -> None:
        for name in names:
            with self._session.errors_on_row(name):
                self._add(name, rebasing.rebase(name), rebasing)

    def _add(self, name: str, report: RebaseReport, rebasing: run.Rebase) -> None:
        self._reports[name] = report
        is_stopped = report.conflicts and not self._check
        fields = row_of(report, self._checkouts / name if is_stopped else None)
        if proof := rebasing.proof(name):
            self._proofs[name] = proof
            fields.update(
                finding=proof.finding,
                reason=proof.reason,
                result=proof.result,
                validations=[verdicts.fields(judged, proof.logs) for judged in proof.judgements],
                moved=proof.result == "proven" and not self._check,
            )
        self._session.add_row(name, {**fields, "retired": rebasing.has_retired(name)})
        if rebasing.is_taken_back(name):
            self._taken_back.append(name)
            if self._check or name not in self._named:  # else the user came to put it back
                self._session.add_exit_code(Exit.NEGATIVE)
        for code in rebasing.exit_codes(name, report):
            self._session.add_exit_code(code)
            if report.outcome == "edited" and code == Exit.CONFLICT:
                self._undecided.append(name)

    def show(self) -> None:
        session, reports = self._session, self._reports
        if not reports:
            return
        session.show(*self._table())
        for name, report in reports.items():
            if lines := details(report):
                session.show("", bold(name), *(f"  {printable(line)}" for line in lines))
        for name, report in reports.items():
            if proof := self._proofs.get(name):
                session.show("", f"{bold(name)} on {report.onto.label}: {printable(proof.reason)}")
                session.show(*verdicts.lines(proof.judgements, proof.logs))
            if report.conflicts and not self._check:
                checkout = short_path(self._checkouts / name)
                session.show(HOW_TO_RESOLVE.format(checkout=checkout, name=name))
        if undecided := set(self._undecided):
            name = "SERIES" if len(undecided) > 1 else undecided.pop()
            session.show(_HOW_TO_DECIDE.format(name=name))
        for name, report in reports.items():
            if report.released_in:
                session.show(
                    f"{name} is in the release {report.released_in}: from there on, drop it"
                )
        for name in self._taken_back:
            commit = short(str(reports[name].taken_back_in))
            session.say(f"TAKEN BACK: upstream undid {name} in {commit}, so keep the patch")
        not_proven = [report for name, report in reports.items() if name not in self._proofs]
        if not self._check and any(map(_has_moved, not_proven)):
            session.say("next: `upstreamer run` proves the series again, on the new pin")

    def _table(self) -> list[str]:
        rows = [("SERIES", "PIN", "ONTO", "OUTCOME", "")]
        for name, report in self._reports.items():
            outcome = click.style(report.outcome, fg=_COLOURS.get(report.outcome, "red"))
            pins = report.pin.label, report.onto.label
            rows.append((name, *pins, outcome, printable(summary(report))))
        for name in self._session.series_with_errors:
            if name not in self._reports:
                rows.append((name, "", "", click.style("error", fg="red"), ""))
        return table(rows)


def row_of(report: RebaseReport, checkout: Path | None) -> Fields:
    pins = {"pin": report.pin, "onto": report.onto}
    return {**msgspec.to_builtins(report), **pins, "checkout": checkout}


def _has_moved(report: RebaseReport) -> bool:
    return report.outcome in ("clean", "partly-landed") and report.pin != report.onto
