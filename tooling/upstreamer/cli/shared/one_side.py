"""What `try` and `shell` share: the options that pick a side, and the words after `--`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from upstreamer.cli.shared.options import COMMON_OPTIONS, combined
from upstreamer.cli.shared.run_options import parse_run_options
from upstreamer.cli.shared.session import Session
from upstreamer.editloop.side import Choice, Request, choose, find_series
from upstreamer.evidence.run import SideName
from upstreamer.validate.runner import RunOptions


class _PassingOn(click.Command):
    """Gives all that follows `--` as `passed`. click would take the first word for the series."""

    passed_as = ""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        passed = tuple(args[end + 1 :])
        try:
            rest = super().parse_args(ctx, args[:end])
        except click.NoSuchOption as error:
            said = f"{error.format_message()} Write {self.passed_as} after `--`."
            raise click.UsageError(said, ctx) from None
        ctx.params["passed"] = passed
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), f"[-- {self.passed_as}]"]


def passing_on(what: str) -> Callable[[Callable[..., None]], click.Command]:
    """Like `options.command`, for a command that hands `what` to another program."""

    def make(function: Callable[..., None]) -> click.Command:
        command = click.command(cls=_PassingOn)(click.pass_obj(function))
        command.passed_as = what
        command.params += COMMON_OPTIONS
        return command

    return make


side_options = combined(
    click.argument("series", required=False),
    click.option("--before", is_flag=True, help="The side without the fix, with the new tests."),
    click.option(
        "--validation",
        metavar="NAME",
        help="Which validation. Default: the first proof that this machine can run.",
    ),
    click.option(
        "--from",
        "clone",
        metavar="DIR",
        help="Take the working files of your own clone, and not of the series' checkout.",
    ),
)


@contextmanager
def chosen_side(
    session: Session,
    series: str | None,
    before: bool,
    validation: str | None,
    clone: str | None,
    **given: Any,
) -> Iterator[tuple[Choice, RunOptions]]:
    options = parse_run_options(**given)
    session.clone = None if clone is None else Path(clone).expanduser()
    side: SideName = "before" if before else "after"
    name = series and series.rstrip("/")
    request = Request(name, side, validation, session.clone, session.start, options)
    context = session.context
    name, own_clone = find_series(context, request)
    session.about = name
    with context.working():
        choice = choose(context, request, name, own_clone)
        session.say(choice.label)
        yield choice, options
