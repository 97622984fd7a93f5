"""The options that change how validations run, for every command that runs some."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click
from packaging.requirements import Requirement

from upstreamer.cli.shared.options import combined
from upstreamer.cli.shared.session import Session
from upstreamer.evidence.overrides import Overrides
from upstreamer.harness.shared.credentials import without_forge_tokens
from upstreamer.workspace.context import Context
from upstreamer.workspace.needs import Needs, is_nightly, package_name
from upstreamer.workspace.settings import check_env

if TYPE_CHECKING:
    from upstreamer.validate.runner import RunOptions

_SECONDS = click.FloatRange(0, 1e9, min_open=True)
environment_options = combined(
    click.option(
        "--python",
        metavar="PATH",
        multiple=True,
        help="The interpreter whose torch is reused if it fits. Default: the one running "
        "upstreamer. Only validate and run take several, and use each with its own torch.",
    ),
    click.option(
        "--with",
        "packages",
        metavar="REQUIREMENT",
        multiple=True,
        help="Use this in place of the series' own, such as torch==2.14.0 or torch==nightly.",
    ),
    click.option(
        "--as-is", is_flag=True, help="Install nothing: run in that interpreter as it is."
    ),
)
run_options = combined(
    environment_options,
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
        "--stall",
        metavar="SECONDS",
        type=_SECONDS,
        help="End a side that shows no progress for this long.",
    ),
)


def parse_run_options(
    python: tuple[str, ...],
    as_is: bool,
    env: tuple[str, ...] = (),
    several_pythons: bool = False,
    **overrides: Any,
) -> "RunOptions":
    from upstreamer.validate.runner import RunOptions  # slow to load, and `rebase` may need none

    with _checking("--env"):
        variables = _parse_variables(env)
    for name in ("timeout", "stall"):
        if math.isnan(overrides.get(name) or 0):
            raise click.BadParameter("nan is not a number of seconds", param_hint=f"--{name}")
    if python[1:] and not several_pythons:
        raise click.BadParameter("only validate and run take several", param_hint="--python")
    if as_is and overrides["packages"]:
        raise click.UsageError("--with installs something, and --as-is nothing")
    with _checking("--with"):
        _check_packages(overrides["packages"])
    first_python = python[0] if python else None
    return RunOptions(first_python, as_is, Overrides(env=variables, **overrides), python[1:])


def showing_ranks(session: Session) -> Context:
    """The session's context, with a display of what the ranks are doing."""
    from upstreamer.cli.shared.progress import RankDisplay  # slow to load, and `try` has none

    return replace(session.context, show_ranks=RankDisplay(session.say))


@contextmanager
def _checking(flag: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.BadParameter(str(error).partition("\n")[0], param_hint=flag) from None


def _parse_variables(assignments: tuple[str, ...]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for assignment in assignments:
        assignment.encode()  # raises for bytes that are not UTF-8, which no record could hold
        name, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError("write NAME=VALUE")
        if variables.setdefault(name, value) != value:
            raise ValueError(f"{name} was given two values")
    check_env(variables)
    if withheld := {*variables} - {*without_forge_tokens(variables)}:
        raise ValueError(f"{min(withheld)} holds a forge token, which no validation is given")
    return variables


def _check_packages(requirements: tuple[str, ...]) -> None:
    Needs().with_packages(requirements)
    by_name: dict[str, Requirement | None] = {}
    for text in requirements:
        name, requirement = package_name(text), None if is_nightly(text) else Requirement(text)
        if by_name.setdefault(name, requirement) != requirement:
            raise ValueError(f"{name} was given twice, and a run can have only one version of it")
