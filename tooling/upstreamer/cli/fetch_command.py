"""fetch."""

import click

from upstreamer.cli.options import common_options, series_argument
from upstreamer.cli.session import Session, printable


@click.command()
@series_argument
@click.option(
    "--python",
    metavar="PATH",
    help="An interpreter like the one that will validate. Default: the one running upstreamer.",
)
@click.option(
    "--no-torch", is_flag=True, help="Leave out torch, unless a requirement depends on it."
)
@common_options
@click.pass_obj
def fetch(session: Session, names: tuple[str, ...], python: str | None, no_torch: bool) -> None:
    """Download all that validating needs, for use offline.

    Puts pins and wheels in the cache, also for validations that this machine would skip. No series
    means every active one.
    """
    from upstreamer.cli.views import pin_fields
    from upstreamer.model.wording import counted
    from upstreamer.ops.fetch import fetch

    context = session.context()
    session.fields["cache"] = context.cache.root.parent

    def handle(name: str) -> None:
        got = fetch(context, name, python, torch=not no_torch)
        session.add_row(
            name, {"pin": pin_fields(got.pin), "wheels": got.wheels, "notes": got.notes}
        )
        session.show(f"{name}: has {got.pin.label} and {counted(len(got.wheels), 'wheel')}")
        session.show_notes(got.notes)

    session.for_each(session.active(context, names), handle)
    session.show(f"cache: {printable(str(context.cache.root.parent))}")
