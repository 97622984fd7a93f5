from functools import partial
from typing import Any

import click

from upstreamer.base.errors import Exit
from upstreamer.cli.shared.cluster_options import cluster_options
from upstreamer.cli.shared.each_series import jobs_option, report_each
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.results import report_validated
from upstreamer.cli.shared.run_options import parse_run_options, run_options
from upstreamer.cli.shared.session import Session
from upstreamer.cli.shared.terminal import bold, printable, table
from upstreamer.validate.preflight import Preflight, preflight
from upstreamer.validate.validate import Source, Validated, validate

_EXITS = {"failed": Exit.NEGATIVE, "passed": Exit.GOOD, "skipped": Exit.UNAVAILABLE}
_COLOURS = {"failed": "red", "passed": "green", "skipped": "yellow"}


@command
@several_series
@run_options
@click.option(
    "--use",
    type=click.Choice(["patches", "checkout"]),
    help="Which to run when the checkout has unexported changes.",
)
@click.option(
    "--validation",
    "only",
    metavar="NAME",
    multiple=True,
    help="Run only this validation.",
)
@click.option("--each", is_flag=True, help="Also run the guards after every patch.")
@click.option(
    "--preflight",
    "only_preflight",
    is_flag=True,
    help="Run nothing, and check all that needs no device: the environment, the imports, "
    "pytest's collection, and the files in `needs`.",
)
@jobs_option
@cluster_options
def validate_command(
    session: Session,
    names: tuple[str, ...],
    use: Source | None,
    only: tuple[str, ...],
    each: bool,
    only_preflight: bool,
    jobs: int | None,
    on: str | None,
    detach: bool,
    logs: bool,
    **given: Any,
) -> None:
    """Run the validations before and after; store evidence.

    No series means every active one, and an upstream's name means its active ones.
    """
    options = parse_run_options(several_pythons=True, **given)
    if only_preflight and on is not None:
        raise click.UsageError(
            "--preflight does not go with --on: every job gets a preflight anyway"
        )
    if only_preflight and each:
        raise click.UsageError("--preflight runs nothing, so it does not go with --each")
    if on is not None and (each or use == "checkout"):
        raise click.UsageError(f"{'--each' if each else '--use checkout'} does not go with --on")
    if jobs and on is not None:
        raise click.UsageError("--jobs does not go with --on")
    if each and only:
        raise click.UsageError("--each runs every guard, so it does not go with --validation")
    if on is not None or detach or logs:
        from upstreamer.cli.shared.jobs import run_on_cluster  # slow to load

        run_on_cluster(
            session, names, options, use, on, detach=detach, logs=logs, as_run=False, only=only
        )
        return
    if only_preflight:
        check = partial(preflight, use=use, only=only)
        report_each(session, names, options, check, _report_preflight, jobs=1)
        return

    def report(session: Session, name: str, validated: Validated) -> None:
        report_validated(session, name, validated)
        if use == "checkout":
            session.say("note: this ran the checkout's commits, not the patch files")

    work = partial(validate, use=use, each=each, only=only)
    # The tests that decide whether a series is independent are read from its patch files.
    report_each(session, names, options, work, report, 1 if use == "checkout" else jobs, only)


def _report_preflight(session: Session, name: str, checks: list[Preflight]) -> None:
    outcomes = {check.outcome for check in checks}
    overall = "failed" if "failed" in outcomes else "passed" if "passed" in outcomes else "skipped"
    validations = [
        {
            "name": check.validation.name,
            "role": check.validation.role,
            "device": check.validation.device,
            "preflight": check.outcome,
            "torch": check.torch,
            "skipped": check.skipped,
            "failures": check.failures,
            "checked": check.checked,
            "unchecked": check.unchecked,
            "notes": check.notes,
        }
        for check in checks
    ]
    session.add_row(name, {"preflight": overall, "validations": validations}, _EXITS[overall])

    rows = []
    for check in checks:
        outcome = click.style(check.outcome, fg=_COLOURS[check.outcome])
        in_part = (
            ", as far as it was checked" if check.outcome == "passed" and check.unchecked else ""
        )
        rows.append((check.validation.name, outcome + in_part))
        for label, texts in (
            ("failed", check.failures),
            ("skipped", [check.skipped] if check.skipped else []),
            ("checked", check.checked),
            ("unchecked", check.unchecked),
            ("note", check.notes),
        ):
            for text in texts:
                first, *more = printable(text).splitlines()
                rows += [
                    ("", f"  {label + ':':10} {first}"),
                    *(("", f"{'':13}{line}") for line in more),
                ]
    headline = click.style(overall, fg=_COLOURS[overall])
    session.show(f"{bold(name)}: preflight {headline}; no validation was run")
    session.show(*(table(rows, indent="  ") if rows else ["  It has no validation."]))
