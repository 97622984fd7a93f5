import click

from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import printable
from upstreamer.evidence.wording import counted
from upstreamer.upkeep.fetch import fetch


@command
@several_series
@click.option(
    "--python",
    metavar="PATH",
    help="An interpreter like the one that will validate. Default: the one running upstreamer.",
)
@click.option(
    "--no-torch", is_flag=True, help="Leave out torch, unless a requirement depends on it."
)
def fetch_command(
    session: Session, names: tuple[str, ...], python: str | None, no_torch: bool
) -> None:
    """Download all that validating needs, for use offline.

    Puts pins and wheels in the cache, also for validations that this machine would skip. No series
    means every active one.
    """
    session.fields["cache"] = cache = session.context.cache.root.parent
    for name in session.active_series(names):
        with session.errors_on_row(name):
            fetched = fetch(session.context, name, python, torch=not no_torch)
            session.add_row(name, vars(fetched))
            wheels = counted(len(fetched.wheels), "wheel")
            session.show(f"{name}: has {fetched.pin.label} and {wheels}")
            session.show_notes(fetched.notes)
    session.show(f"cache: {printable(str(cache))}")
