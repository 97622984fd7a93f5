"""import."""

import sys
from pathlib import Path
from typing import BinaryIO

import click

from upstreamer.cli.options import common_options
from upstreamer.cli.session import Session, short_path


@click.command("import")
@click.argument("series")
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
@common_options
@click.pass_obj
def import_(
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
    from upstreamer.ops.import_ import import_patches, import_range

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
    context = session.context()

    def handle(name: str) -> None:
        if pull is not None:
            from upstreamer.ops.import_pull import import_pull

            imported = import_pull(context, name, pull, setup=setup)
        elif clone is not None and revisions is not None:
            imported = import_range(context, name, Path(clone), revisions, setup=setup)
        else:
            sources = [_source(each) for each in files or ["-"]]
            imported = import_patches(context, name, sources, strip=strip, setup=setup)
        session.add_row(name, {"imported": imported.files, "notes": imported.notes})
        session.show(*(f"wrote {short_path(path)}" for path in imported.files))
        session.show_notes(imported.notes)

    session.for_each([series.rstrip("/")], handle)


def _source(argument: str) -> Path | BinaryIO:
    if argument != "-":
        return Path(argument)
    if sys.stdin is None:
        raise click.UsageError("Standard input is closed.")
    return sys.stdin.buffer
