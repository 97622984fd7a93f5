"""import."""

from pathlib import Path

import click

from upstreamer.cli.options import common_options
from upstreamer.cli.session import Session, printable, short_path


@click.command("import")
@click.argument("series")
@click.argument("sources", metavar="FILE...", nargs=-1, required=True)
@click.option("--setup", metavar="VALIDATION", help="Add them as this validation's setup patches.")
@common_options
@click.pass_obj
def import_(session: Session, series: str, sources: tuple[str, ...], setup: str | None) -> None:
    """Append `git format-patch` files to a series.

    All are imported, or none. None of their code runs.
    """
    from upstreamer.ops.import_ import import_patches

    context = session.context()

    def handle(name: str) -> None:
        imported = import_patches(context, name, [Path(each) for each in sources], setup=setup)
        session.add_row(name, {"imported": imported.files, "notes": imported.notes})
        session.show(*(f"wrote {short_path(path)}" for path in imported.files))
        session.show(*(f"note: {printable(note)}" for note in imported.notes))

    session.for_each([series.rstrip("/")], handle)
