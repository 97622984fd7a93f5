"""The options and the output of the checks that `describe --check` and `publish` share."""

import click

from upstreamer.cli.shared.options import combined
from upstreamer.cli.shared.terminal import printable
from upstreamer.publish.readiness import ReadinessCheck

_COLOURS = {"ok": "green", "warning": "yellow"}

waiver_options = combined(
    click.option(
        "--allow-unproven",
        is_flag=True,
        help="Accept a series whose proof could not run. The pull request starts with a warning.",
    ),
    click.option(
        "--allow-secrets",
        is_flag=True,
        help="Accept commits that hold what looks like a secret, such as a test's made-up token.",
    ),
    click.option(
        "--signoff", is_flag=True, help="Sign the commits off, as git's format.signOff does."
    ),
)


def say_checks(checks: list[ReadinessCheck]) -> None:
    for check in checks:
        status = click.style(f"{check.status:11}", fg=_COLOURS.get(check.status, "red"))
        detail = printable(check.detail).replace("\n", "\n" + " " * 26)
        click.echo(f"  {status}  {check.name:9}  {detail}", err=True)
