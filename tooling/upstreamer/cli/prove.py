import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from upstreamer.base.names import as_input_error, split_series
from upstreamer.cli.shared.cluster_options import check_cluster_options, logs_option, on_option
from upstreamer.cli.shared.jobs import ThroughJobs
from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.progress import RankDisplay
from upstreamer.cli.shared.results import report_run
from upstreamer.cli.shared.run_options import parse_run_options, run_options
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import printable, short_path
from upstreamer.prove.branch import Branch
from upstreamer.prove.prove import Machine, Proved, prove
from upstreamer.prove.pull import Pull
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.context import Context
from upstreamer.workspace.paths import Workspace

_MOST_SHOWN = 10


@command
@one_series
@click.option("--from", "clone", metavar="REPO", help="Your clone, with the fix checked out.")
@click.option(
    "--range",
    "revisions",
    metavar="A..B",
    help="The commits to take, with --from. Default: those that upstream's default branch lacks.",
)
@click.option("--pr", "link", metavar="URL", help="Take the fix from a pull request instead.")
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(0, 1e6),
    default=60,
    help="How long the existing tests of the changed modules may take on one side. Default: 60.",
)
@run_options
@on_option
@logs_option
def prove_command(
    session: Session,
    series: str,
    clone: str | None,
    revisions: str | None,
    link: str | None,
    budget: float,
    on: str | None,
    logs: bool,
    **given: Any,
) -> None:
    """Go from a branch or a pull request to a proven series.

    SERIES is UPSTREAM/NAME. Its pin, patches, validations and requirements are worked out, and
    written to its series.toml. Then it is run. Your clone is never changed. Run it again after
    an amend or a rebase: your edits to series.toml are kept.
    """
    if (clone is None) == (link is None):
        raise click.UsageError("Give either --from REPO or --pr URL.")
    if revisions is not None and clone is None:
        raise click.UsageError("--range goes with --from.")
    if math.isnan(budget):
        raise click.BadParameter("nan is not a number of seconds", param_hint="--budget")
    check_cluster_options(on, logs=logs)
    options = parse_run_options(**given)
    with as_input_error():
        upstream_name, _ = split_series(series)
    path = None if clone is None else Path(clone).expanduser()
    with session.errors_on_row(series):
        branch = path and Branch(path, revisions, session.say)
        workspace = Workspace.search(session.start, path) or Workspace.to_make(session.start, path)
        context = Context(workspace, Cache(session.say), session.say, RankDisplay(session.say))
        session.context = context
        source = branch or Pull(context, upstream_name, str(link))
        jobs = None if on is None else ThroughJobs(session, on, logs=logs)
        machine = Machine(jobs.trial, jobs.run) if jobs else Machine()
        proved = prove(context, series, source, options, budget, machine)
        _report(session, series, proved, {"job": jobs.last_job} if jobs else {})


def _report(session: Session, name: str, proved: Proved, job: Fields) -> None:
    workspace = session.context.workspace
    more = {
        "workspace": workspace.root,
        "left_out": [asdict(test) for test in proved.left_out],
        "starter": proved.starter,
        **job,
    }
    try:
        report_run(session, name, proved.ran, **more)
    finally:
        session.show(f"settings: {short_path(workspace.series_file(name))}")
        for test in proved.left_out[:_MOST_SHOWN]:
            session.show(printable(f"left out: {test.test} {test.why.splitlines()[0]}"))
        if rest := proved.left_out[_MOST_SHOWN:]:
            session.show(f"left out: {len(rest)} more, which --json lists")
        if proved.starter:
            session.show(
                f"No test reproduces the bug. To prove the fix, finish {short_path(proved.starter)}"
                ", and switch it on at the end of the settings."
            )
