import click

from upstreamer.base.errors import UsageError
from upstreamer.cli.shared.options import command, not_cited_option, several_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable, short_path
from upstreamer.upkeep.clean import clean, remove_runs


@command
@several_series
@click.option("--cache", is_flag=True, help="Also empty the cache, which all workspaces share.")
@click.option("--run", "runs", metavar="ID", multiple=True, help="Remove only this run's evidence.")
@not_cited_option
@click.option("--dry-run", is_flag=True, help="Say what would be removed.")
def clean_command(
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
    if runs and (names or cache):
        raise UsageError("--run goes with neither a series nor --cache")
    if not_cited and not runs:
        raise UsageError("--not-cited goes only with --run")
    if runs:
        cleaned = remove_runs(session.context, runs, dry_run=dry_run, not_cited=not_cited)
    else:
        cleaned = clean(session.context, names, cache=cache, dry_run=dry_run)
    kept = [{"path": path, "reason": reason} for path, reason in cleaned.kept.items()]
    session.fields.update(removed=cleaned.removed, kept=kept, dry_run=dry_run)
    for path in cleaned.removed:
        session.show(f"{'would remove' if dry_run else 'removed'} {short_path(path)}")
    for path, reason in cleaned.kept.items():
        session.show(f"kept {short_path(path)}: {printable(reason)}")
    if not cleaned.removed:
        session.show("nothing to remove")
