"""The options with which `validate` and `run` depart from a series."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.options import F, as_is_option, python_option

if TYPE_CHECKING:
    from upstreamer.cli.session import Session
    from upstreamer.ops.context import Context
    from upstreamer.ops.record import Where

_SECONDS = click.FloatRange(0, 1e9, min_open=True)
_OPTIONS = (
    python_option,
    as_is_option,
    click.option(
        "--repeat",
        metavar="N",
        type=click.IntRange(1, 100_000),
        help="Run N pairs, each with a seed of its own.",
    ),
    click.option(
        "--seed",
        metavar="N",
        type=click.IntRange(0, 2**31),
        help="Replay the pair that had this seed; with --repeat, also those after it.",
    ),
    click.option(
        "--launcher",
        type=click.Choice(["fork", "torchrun"]),
        help="How ranks start. Default: fork on the CPU, torchrun on accelerators.",
    ),
    click.option(
        "--ranks", metavar="N", type=click.IntRange(1, 65536), help="Run on N ranks instead."
    ),
    click.option(
        "--env", metavar="NAME=VALUE", multiple=True, help="Set a variable for the ranks."
    ),
    click.option("--timeout", metavar="SECONDS", type=_SECONDS, help="Limit each side to this."),
    click.option(
        "--stall", metavar="SECONDS", type=_SECONDS, help="End a side that is still for this long."
    ),
)


def run_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def where(python: str | None, as_is: bool, env: tuple[str, ...], **given: Any) -> "Where":
    from upstreamer.adapters.launch.tokens import without_tokens
    from upstreamer.model.overrides import Overrides
    from upstreamer.model.series import check_env
    from upstreamer.ops.record import Where

    variables = dict(each.partition("=")[::2] for each in env)
    try:
        if not all("=" in each for each in env):
            raise ValueError("write NAME=VALUE")
        check_env(variables)
        "".join(env).encode()
        if withheld := {*variables} - {*without_tokens(variables)}:
            raise ValueError(f"{min(withheld)} holds a forge token, which no validation is given")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--env") from None
    for name in ("timeout", "stall"):
        if given[name] != given[name]:
            raise click.BadParameter("nan is not a number of seconds", param_hint=f"--{name}")
    return Where(python, as_is, Overrides(env=variables, **given))


def live_context(session: "Session") -> "Context":
    from upstreamer.cli.progress import RankDisplay

    return replace(session.context(), show_ranks=RankDisplay(session.say))
