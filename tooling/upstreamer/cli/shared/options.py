"""The decorator that makes a command, and the arguments that several commands take."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from upstreamer.harness.shared import trace

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _set_start(context: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.obj.start = Path(value)


def _start_trace(context: click.Context, _option: click.Parameter, value: bool) -> None:
    if value:
        # Imported here, since most commands and `--help` do without them.
        from upstreamer.harness.shared.credentials import values_in_variables
        from upstreamer.redaction.cleaner import Cleaner

        cleaner = Cleaner(values_in_variables(os.environ))
        log = trace.Log(context.obj.say, cleaner.arguments)
        context.find_root().with_resource(trace.logging_to(log))


# These are accepted both before and after a command's name.
COMMON_OPTIONS: tuple[click.Parameter, ...] = (
    click.Option(
        ["-C", "start"],
        metavar="DIR",
        expose_value=False,
        callback=_set_start,
        help="Look for the workspace from DIR upward. Other paths do not start at DIR.",
    ),
    click.Option(
        ["--json"],
        is_flag=True,
        expose_value=False,
        help="Print one JSON object on standard output.",
    ),
    click.Option(
        ["-v", "--verbose"],
        is_flag=True,
        expose_value=False,
        callback=_start_trace,
        help="Log every program started and every request, with its time, on standard error.",
    ),
)


def command(function: Callable[..., None]) -> click.Command:
    """Make `NAME_command` the command NAME. Its first argument is the Session."""
    click_command = click.command(click.pass_obj(function))
    click_command.params += COMMON_OPTIONS
    return click_command


def combined(*options: Decorator) -> Decorator:
    """One decorator that adds all these options, in this order."""

    def add(function: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            function = option(function)
        return function

    return add


def _without_slash(_context: click.Context, _argument: click.Parameter, name: Any) -> Any:
    return name and name.rstrip("/")  # a shell adds one when it completes the series' folder


one_series = click.argument("series", callback=_without_slash)
several_series = click.argument("names", metavar="[SERIES]...", nargs=-1)
not_cited_option = click.option(
    "--not-cited",
    is_flag=True,
    help="Remove runs even if the series has a pull request whose cited runs are not known here.",
)
