import click

from upstreamer.base.errors import Exit
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import short_path
from upstreamer.editing import export


@command
@several_series
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if anything would change.")
def export_command(session: Session, names: tuple[str, ...], check: bool) -> None:
    """Write the checkout's commits back as patch files.

    No series means every active one that has a checkout. --check needs no checkout: it then
    checks that the files apply, and are as `export` would write them.
    """
    context, named = session.context, [name.rstrip("/") for name in names]
    chosen = [
        name
        for name in session.active_series(names)
        if check or name in named or (context.workspace.checkouts / name).is_dir()
    ]
    if not chosen:
        session.say("there is nothing to export")
    wrote, removed = ("would write", "would remove") if check else ("wrote", "removed")
    changed = "not current" if check else "exported"
    for name in chosen:
        with session.errors_on_row(name):
            result = (export.check if check else export.export)(context, name)
            code = Exit.NEGATIVE if check and result.changed else Exit.GOOD
            session.add_row(name, vars(result), code)
            session.show(f"{name}: {changed if result.changed else 'the patch files are current'}")
            session.show(*(f"{wrote} {short_path(path)}" for path in result.written))
            session.show(*(f"{removed} {short_path(path)}" for path in result.removed))
            session.show_notes(result.notes)
