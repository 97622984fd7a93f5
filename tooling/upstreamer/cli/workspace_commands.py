"""init, add, doctor and clean.

Each command imports its operation when it runs, so that `--help` loads none of them.
"""

import os

import click

from upstreamer.cli.options import common_options, not_cited_option, python_option, series_argument
from upstreamer.cli.session import Session, error_fields, printable, short_path
from upstreamer.model.errors import UsageError


@click.command()
@click.option("--examples", is_flag=True, help="Also copy in the series that upstreamer ships.")
@click.option(
    "--github-actions",
    is_flag=True,
    help="Also write a nightly workflow that checks, validates and uploads the report.",
)
@click.option(
    "--install-from",
    metavar="SOURCE",
    help="Where that workflow gets upstreamer: a URL for pip, or a path that starts with ./",
)
@common_options
@click.pass_obj
def init(session: Session, examples: bool, github_actions: bool, install_from: str | None) -> None:
    """Make a workspace in this folder."""
    from upstreamer.ops.init import init

    if install_from is not None and not github_actions:
        raise UsageError("--install-from goes only with --github-actions")
    made = init(
        session.start,
        session.say,
        examples=examples,
        github_actions=github_actions,
        source=install_from,
    )
    workflow = made.workflow
    session.fields.update(
        workspace=made.workspace, kept=made.kept, workflow=workflow and workflow.path
    )
    session.show(f"workspace: {printable(str(made.workspace))}")
    session.show(*(f"kept your version of {path}" for path in made.kept))
    if workflow:
        session.show(f"workflow: {short_path(workflow.path)}")
        if workflow.note and os.path.relpath(workflow.path, made.workspace) not in made.kept:
            session.say(f"note: {workflow.note}")
    for name in made.series:
        session.add_row(name, {})
        session.show(f"series: {name}")
    if not made.series:
        session.show("next: upstreamer add UPSTREAM --git URL")


@click.command()
@click.argument("upstream")
@click.option("--git", metavar="URL", help="Its git repository. A local path is a URL.")
@click.option("--pypi", metavar="NAME", help="The name under which pip finds its releases.")
@common_options
@click.pass_obj
def add(session: Session, upstream: str, git: str | None, pypi: str | None) -> None:
    """Register an upstream."""
    from upstreamer.ops.add import add

    path = add(session.context(), upstream, git=git, pypi=pypi)
    session.fields["upstream"] = {"name": upstream, "file": path}
    session.show(f"wrote {short_path(path)}", f"next: upstreamer new {upstream}/NAME --pin REV")


@click.command()
@python_option
@common_options
@click.pass_obj
def doctor(session: Session, python: str | None) -> None:
    """Check this machine and the workspace's files, offline."""
    from upstreamer.ops.doctor import doctor

    general, series = doctor(session.start, python, session.say)
    session.fields["checks"] = []
    width = max(len(check.name) for check in general + series)
    for check in general + series:
        fields: dict[str, object] = {"status": check.status, "detail": check.detail}
        colour = {"ok": "green", "note": "yellow", "problem": "red"}[check.status]
        status = click.style(f"{check.status:7}", fg=colour)
        session.show(f"{status}  {check.name:{width}}  {printable(check.detail)}")
        if check.error:
            fields["error"] = error_fields(check.error)
            if check.error.hint:
                session.show(f"{'':{width + 11}}{printable(check.error.hint)}")
        if check in series:
            session.add_row(check.name, fields)
        else:
            session.fields["checks"].append({"name": check.name, **fields})
            if check.error:
                session.fields.setdefault("error", fields["error"])
        session.conclude(check.exit_code)


@click.command()
@series_argument
@click.option("--cache", is_flag=True, help="Also empty the cache, which all workspaces share.")
@click.option("--run", "runs", metavar="ID", multiple=True, help="Remove only this run's evidence.")
@not_cited_option
@click.option("--dry-run", is_flag=True, help="Say what would be removed.")
@common_options
@click.pass_obj
def clean(
    session: Session,
    names: tuple[str, ...],
    cache: bool,
    runs: tuple[str, ...],
    not_cited: bool,
    dry_run: bool,
) -> None:
    """Remove what can be rebuilt.

    That is rendered files, and checkouts that hold no work of yours. Evidence stays, unless you
    name a run; one that a published pull request cites is refused.
    """
    from upstreamer.ops.clean import clean, remove_runs

    if runs and (names or cache):
        raise UsageError("--run goes with neither a series nor --cache")
    if not_cited and not runs:
        raise UsageError("--not-cited goes only with --run")
    if runs:
        cleaned = remove_runs(session.context(), runs, dry_run=dry_run, not_cited=not_cited)
    else:
        cleaned = clean(session.context(), names, cache=cache, dry_run=dry_run)
    kept = [{"path": path, "reason": reason} for path, reason in cleaned.kept.items()]
    session.fields.update(removed=cleaned.removed, kept=kept, dry_run=dry_run)
    verb = "would remove" if dry_run else "removed"
    session.show(*(f"{verb} {short_path(path)}" for path in cleaned.removed))
    session.show(
        *(f"kept {short_path(path)}: {printable(why)}" for path, why in cleaned.kept.items())
    )
    if not cleaned.removed:
        session.show("nothing to remove")
