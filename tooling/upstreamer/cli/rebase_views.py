"""The table of a rebase, and the details below it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from upstreamer.cli.session import printable, short_path
from upstreamer.model.pin import COMMIT_ID
from upstreamer.model.rebase import Culprit, Report, short

_COLOURS = {"clean": "green", "landed": "cyan", "partly-landed": "cyan"}
_MOST_COMMITS = 5


def lines(reports: Mapping[str, Report], failed: Sequence[str]) -> list[str]:
    if not reports:
        return []
    rows = [
        ("SERIES", "PIN", "ONTO", "OUTCOME", ""),
        *((n, r.pin.label, r.onto.label, r.outcome, summary(r)) for n, r in reports.items()),
        *((name, "", "", "error", "") for name in failed if name not in reports),
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    table = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=False)]
        if row is not rows[0]:
            cells[3] = click.style(row[3], fg=_COLOURS.get(row[3], "red")) + cells[3][len(row[3]) :]
        table.append("  ".join([*cells, printable(row[4])]).rstrip())
    for name, report in reports.items():
        if details := _details(report):
            table += ["", click.style(name, bold=True), *(f"  {printable(d)}" for d in details)]
    return table


def summary(report: Report) -> str:
    files = [conflict.path for conflict in report.conflicts]
    parts = [
        report.landed_in and f"in {short(report.landed_in)}",
        files and files[0] + (f" and {len(files) - 1} more" if files[1:] else ""),
        report.blocked_by and f"waits for {report.blocked_by}",
        report.dropped and f"{len(report.dropped)} dropped",
        report.taken_back_in and "taken back",
        report.probably_landed_in and "probably landed, altered",
    ]
    return "; ".join(str(part) for part in parts if part)


def how_to_resolve(name: str, checkout: Path) -> list[str]:
    return [
        "",
        f"Resolve the conflict in {short_path(checkout)} and `git add` the files. Then run",
        f"`upstreamer rebase {name} --continue`, or give up with --abort.",
    ]


def _name(commit: Culprit) -> str:
    is_commit = COMMIT_ID.fullmatch(commit.id)
    return f"{short(commit.id)} {commit.subject}" if is_commit else f"release {commit.id}"


def _details(report: Report) -> list[str]:
    found = [f"{each.patch} landed in {short(each.landed_in)}" for each in report.dropped]
    for conflict in report.conflicts:
        gone = ", which is gone" * conflict.gone
        found.append(f"{conflict.patch} conflicts in {conflict.path}{gone}")
        shown = conflict.commits[:_MOST_COMMITS]
        found += [f"  changed by {_name(commit)}" for commit in shown]
        if more := len(conflict.commits) - len(shown):
            found.append(f"  and by {more} more")
        for move in conflict.moved:
            renamed = f", in {move.now}" * (move.now != move.function)
            found.append(f"  {move.function} moved to {move.path}:{move.line}{renamed}")
    return [*found, *(f"note: {note}" for note in report.notes)]
