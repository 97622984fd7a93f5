import os

import click

from upstreamer.base.errors import UsageError
from upstreamer.cli.shared.options import command
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable, short_path
from upstreamer.upkeep.init import init


@command
@click.option("--examples", is_flag=True, help="Also copy in the series that upstreamer ships.")
@click.option(
    "--github-actions",
    is_flag=True,
    help="Also write a nightly workflow that checks, validates and uploads the report.",
)
@click.option(
    "--install-from",
    "source",
    metavar="SOURCE",
    help="Where that workflow gets upstreamer: a URL for pip, or a path that starts with ./",
)
def init_command(
    session: Session, examples: bool, github_actions: bool, source: str | None
) -> None:
    """Make a workspace in this folder."""
    if source is not None and not github_actions:
        raise UsageError("--install-from goes only with --github-actions")
    result = init(
        session.start, session.say, examples=examples, github_actions=github_actions, source=source
    )
    workflow = result.workflow
    session.fields.update(
        workspace=result.workspace, kept=result.kept, workflow=workflow and workflow.path
    )
    session.show(f"workspace: {printable(str(result.workspace))}")
    session.show(*(f"kept your version of {path}" for path in result.kept))
    if workflow:
        session.show(f"workflow: {short_path(workflow.path)}")
        if workflow.note and os.path.relpath(workflow.path, result.workspace) not in result.kept:
            session.say(f"note: {workflow.note}")
    for name in result.series:
        session.add_row(name, {})
        session.show(f"series: {name}")
    if not result.series:
        session.show("next: upstreamer add UPSTREAM --git URL")
