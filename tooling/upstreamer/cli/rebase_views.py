"""The table of a rebase, and the details below it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from upstreamer.cli.session import printable, short_path
from upstreamer.model.rebase import Report, details, summary

_COLOURS = {"clean": "green", "landed": "cyan", "partly-landed": "cyan"}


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
        if said := details(report):
            table += ["", click.style(name, bold=True), *(f"  {printable(d)}" for d in said)]
    return table


def how_to_resolve(name: str, checkout: Path) -> list[str]:
    return [
        "",
        f"Resolve the conflict in {short_path(checkout)} and `git add` the files. Then run",
        f"`upstreamer rebase {name} --continue`, or give up with --abort.",
    ]
