import sys
from pathlib import Path
from typing import BinaryIO

import click

from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import short_path
from upstreamer.importing.append import import_patches, import_range
from upstreamer.publish.import_pull import import_pull


@command
@one_series
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--from", "clone", metavar="REPO", help="Take commits from this clone of yours.")
@click.option("--range", "revisions", metavar="A..B", help="The commits to take, with --from.")
@click.option("--pr", "pull", metavar="URL", help="Take a pull request's commits and prose.")
@click.option(
    "-p",
    "--strip",
    metavar="N",
    type=click.IntRange(min=0),
    help="Strip N leading folders from the paths. By default the tree decides.",
)
@click.option("--setup", metavar="VALIDATION", help="Add them as this validation's setup patches.")
def import_command(
    session: Session,
    series: str,
    files: tuple[str, ...],
    clone: str | None,
    revisions: str | None,
    pull: str | None,
    strip: int | None,
    setup: str | None,
) -> None:
    """Append patches to a series.

    A FILE is a patch, a diff, a mailbox, or a quilt `series` file. With `-` or no FILE,
    standard input is read. All are imported, or none. None of their code runs.
    """
    if (clone is None) != (revisions is None):
        raise click.UsageError("--from and --range go together.")
    if clone is not None and (files or strip is not None):
        raise click.UsageError("--from takes no FILE and no --strip.")
    if pull is not None and (files or strip is not None or clone is not None):
        raise click.UsageError("--pr takes no FILE, no --strip and no --from.")
    if files.count("-") > 1:
        raise click.UsageError("Standard input can be read only once.")
    if clone is pull is None and not files and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Name a FILE, pipe a patch in, or give --pr or --from and --range.")
    context = session.context
    with session.errors_on_row(series):
        if pull is not None:
            imported = import_pull(context, series, pull, setup=setup)
        elif clone is not None and revisions is not None:
            imported = import_range(context, series, Path(clone), revisions, setup=setup)
        else:
            sources = [_source(file) for file in files or ["-"]]
            imported = import_patches(context, series, sources, strip=strip, setup=setup)
        session.add_row(series, {"imported": imported.files, "notes": imported.notes})
        session.show(*(f"wrote {short_path(path)}" for path in imported.files))
        session.show_notes(imported.notes)


def _source(argument: str) -> Path | BinaryIO:
    if argument != "-":
        return Path(argument)
    if sys.stdin is None:
        raise click.UsageError("Standard input is closed.")
    return sys.stdin.buffer
