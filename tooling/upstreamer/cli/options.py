"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

F = TypeVar("F", bound=Callable[..., object])


def _set_start(context: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.obj.start = Path(value)


def common_options(command: F) -> F:
    """Accepted both before and after the command's name."""
    command = click.option(
        "--json", is_flag=True, expose_value=False, help="Print one JSON object on standard output."
    )(command)
    return click.option(
        "-C",
        "start",
        metavar="DIR",
        expose_value=False,
        callback=_set_start,
        help="Look for the workspace from DIR upward. Other paths stay relative to this folder.",
    )(command)


series_argument = click.argument("names", metavar="[SERIES]...", nargs=-1)
python_option = click.option(
    "--python",
    metavar="PATH",
    help="The interpreter whose torch is reused if it fits. Default: the one running upstreamer.",
)
as_is_option = click.option(
    "--as-is", is_flag=True, help="Install nothing: run in that interpreter as it is."
)
not_cited_option = click.option(
    "--not-cited",
    is_flag=True,
    help="Go on where series.toml names a pull request, and no record says which runs it cites.",
)
