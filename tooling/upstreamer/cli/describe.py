from dataclasses import asdict

import click

from upstreamer.base.errors import UsageError
from upstreamer.cli.shared.options import command, one_series
from upstreamer.cli.shared.readiness import say_checks, waiver_options
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import short_path
from upstreamer.describe.describe import describe
from upstreamer.publish import readiness


@command
@one_series
@click.option("--check", is_flag=True, help="Also check the proof, the upstream's rules and lint.")
@waiver_options
def describe_command(
    session: Session,
    series: str,
    check: bool,
    allow_unproven: bool,
    allow_secrets: bool,
    signoff: bool,
) -> None:
    """Render the PR description from current evidence.

    Stale evidence is refused, with what changed.
    """
    if (allow_unproven or allow_secrets or signoff) and not check:
        raise UsageError("--allow-unproven, --allow-secrets and --signoff go with --check")
    context, waivers = session.context, readiness.Waivers(allow_unproven, signoff, allow_secrets)
    with session.errors_on_row(series):
        if check:
            path, text, checks = readiness.describe_and_check(context, series, waivers)
        else:
            (path, text), checks = describe(context, series), []
        fields = {"description": path, "title": text.title, "result": text.result}
        row = session.add_row(series, fields)
        if check:
            row["checks"] = list(map(asdict, checks))
        session.say(f"{series}: {text.headline}")
        say_checks(checks)
        session.show(short_path(path))
        if error := readiness.refusal(checks):
            raise error
