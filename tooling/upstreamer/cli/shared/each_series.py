"""Runs `validate` or `run` for each series, and reports on them in order."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import click

from upstreamer.cli.shared.progress import RankDisplay
from upstreamer.cli.shared.session import Session
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.side_by_side import Work, each_series

T = TypeVar("T")
jobs_option = click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(min=1),
    help="Run at most N independent series at the same time. "
    "Default: as many as have a core, and any GPU, for each rank.",
)


def report_each(
    session: Session,
    names: Sequence[str],
    options: RunOptions,
    work: Work[T],
    report: Callable[[Session, str, T], None],
    jobs: int | None,
    only: Collection[str] = (),
) -> None:
    display = RankDisplay(session.say)
    context = replace(session.context, say=display.say, show_ranks=display)
    chosen = session.active_series(names)
    outcomes = each_series(context, chosen, options, work, display.of_jobs, jobs, only)
    with closing(outcomes):
        for name, outcome in outcomes:
            with session.errors_on_row(name):
                report(session, name, outcome())
