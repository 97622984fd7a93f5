"""new, apply, export and diff."""

import click

from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.session import Session, printable, short_path
from upstreamer.model.errors import Exit, UsageError


@click.command()
@click.argument("series")
@click.option(
    "--pin",
    "revision",
    metavar="REV",
    help="A branch, tag, commit or released version. git:REV or pypi:VERSION says which.",
)
@click.option("--depends-on", "parent", metavar="SERIES", help="Stack it on SERIES, with that pin.")
@common_options
@click.pass_obj
def new(session: Session, series: str, revision: str | None, parent: str | None) -> None:
    """Start the series UPSTREAM/NAME on an exact pin."""
    if (revision is None) == (parent is None):
        raise UsageError("new needs one of --pin REV and --depends-on SERIES")
    from upstreamer.cli.views import pin_fields
    from upstreamer.ops.new import new

    context = session.context()

    def handle(name: str) -> None:
        pin = new(context, name, revision, parent)
        path = context.workspace.series_file(name)
        session.add_row(name, {"pin": pin_fields(pin), "file": path})
        session.show(f"{name}: pinned to {pin.file or pin.commit}", f"wrote {short_path(path)}")
        session.show(f"next: upstreamer apply {name}, and commit there; or import {name} FILE...")

    session.for_each([series], handle)


@click.command()
@click.argument("series")
@click.option(
    "--set-aside", is_flag=True, help="Keep unexported commits on a branch, and apply anyway."
)
@common_options
@click.pass_obj
def apply(session: Session, series: str, set_aside: bool) -> None:
    """Give a git checkout with one commit per patch.

    The tag `pin` marks the upstream's state. Work in the checkout is never discarded.
    """
    from upstreamer.ops.apply import apply

    context = session.context()

    def handle(name: str) -> None:
        applied = apply(context, name, set_aside=set_aside)
        fields = {"checkout": applied.checkout, "head": applied.head, "notes": applied.notes}
        session.add_row(name, fields)
        for note in applied.notes:
            session.say(f"note: {note}")
        session.say(f"{name}: applied {applied.patches} patch{'es' * (applied.patches != 1)}")
        if not applied.patches:
            session.say("next: commit your fix in this checkout, and run `upstreamer export`")
        session.show(printable(str(applied.checkout)))

    session.for_each([series.rstrip("/")], handle)


@click.command()
@series_argument
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if anything would change.")
@common_options
@click.pass_obj
def export(session: Session, names: tuple[str, ...], check: bool) -> None:
    """Write the checkout's commits back as patch files.

    No series means every active one that has a checkout. --check needs no checkout: it then
    checks that the files apply, and are as `export` would write them.
    """
    from upstreamer.ops import export

    context = session.context()

    def handle(name: str) -> None:
        done = (export.check if check else export.export)(context, name)
        session.add_row(name, vars(done), Exit.NEGATIVE if check and done.changed else Exit.GOOD)
        write, remove = ("would write", "would remove") if check else ("wrote", "removed")
        changed = "not current" if check else "exported"
        session.show(f"{name}: {changed if done.changed else 'the patch files are current'}")
        session.show(*(f"{write} {short_path(path)}" for path in done.written))
        session.show(*(f"{remove} {short_path(path)}" for path in done.removed))
        session.show_notes(done.notes)

    named = [name.rstrip("/") for name in names]
    chosen = [
        name
        for name in session.active(context, names)
        if check or name in named or (context.workspace.checkouts / name).is_dir()
    ]
    if not chosen:
        session.say("there is nothing to export")
    session.for_each(chosen, handle)


@click.command()
@click.argument("series")
@click.argument("revision", metavar="[REV]", default="HEAD")
@common_options
@click.pass_obj
def diff(session: Session, series: str, revision: str) -> None:
    """Show a range-diff against the last committed version.

    REV is another revision of the git repository that holds the workspace.
    """
    from upstreamer.cli.views import pin_fields
    from upstreamer.ops.diff import diff

    context = session.context()

    def handle(name: str) -> None:
        found = diff(context, name, revision)
        old, new = found.old_pin, found.pin
        pins = {"old_pin": old and pin_fields(old), "pin": pin_fields(new)}
        session.add_row(name, {**vars(found), **pins})
        if old and old.identity != new.identity:
            session.show(f"pin: {old.label} -> {new.label}")
        session.show(*map(printable, found.range_diff.split("\n")[:-1]))
        session.show_notes(found.notes)
        if not found.changed:
            session.say(f"{name}: the same as at {revision}")

    session.for_each([series.rstrip("/")], handle)
