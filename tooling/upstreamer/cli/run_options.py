"""The options with which a command that runs validations departs from a series, and its rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from upstreamer.cli.options import F, as_is_option
from upstreamer.cli.session import Session, short_path

if TYPE_CHECKING:
    from upstreamer.ops.context import Context
    from upstreamer.ops.record import Where
    from upstreamer.ops.run import Ran
    from upstreamer.ops.validate import Validated

_SECONDS = click.FloatRange(0, 1e9, min_open=True)
_OPTIONS = (
    click.option(
        "--python",
        metavar="PATH",
        multiple=True,
        help="The interpreter whose torch is reused if it fits. Default: the one running "
        "upstreamer. With several, validate and run use each one with its own torch.",
    ),
    click.option(
        "--with",
        "packages",
        metavar="REQUIREMENT",
        multiple=True,
        help="Use this in place of the series' own, such as torch==2.14.0.",
    ),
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


def where(
    python: tuple[str, ...], as_is: bool, env: tuple[str, ...], several: bool = False, **given: Any
) -> "Where":
    from upstreamer.adapters.launch.tokens import without_tokens
    from upstreamer.model.environment import Needs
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
    if python[1:] and not several:
        raise click.BadParameter("only validate and run take several", param_hint="--python")
    if as_is and given["packages"]:
        raise click.UsageError("--with installs something, and --as-is nothing")
    try:
        Needs().with_packages(given["packages"])
    except ValueError as error:
        raise click.BadParameter(str(error).partition("\n")[0], param_hint="--with") from None
    return Where(next(iter(python), None), as_is, Overrides(env=variables, **given), python[1:])


def live_context(session: Session) -> "Context":
    from upstreamer.cli.progress import RankDisplay

    return replace(session.context(), show_ranks=RankDisplay(session.say))


def report(
    session: Session, context: "Context", name: str, validated: "Validated", **more: object
) -> None:
    from upstreamer.cli import views
    from upstreamer.model.verdicts import RESULT_EXIT

    evidence = context.workspace.evidence / name
    fields = {**views.validated_fields(validated, evidence), **more}
    session.add_row(name, fields, RESULT_EXIT[validated.result])
    session.show(*views.validated_lines(name, validated, evidence))


def report_run(session: Session, context: "Context", name: str, ran: "Ran", **more: object) -> None:
    paths = {"checkout": ran.checkout, "description": ran.description}
    report(session, context, name, ran.validated, **paths, **more)
    if ran.description:
        session.show(f"description: {short_path(ran.description)}")
    if ran.error:
        raise ran.error
