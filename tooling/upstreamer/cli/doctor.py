import click

from upstreamer.cli.shared.options import command
from upstreamer.cli.shared.session import Fields, Session, error_fields
from upstreamer.cli.shared.terminal import printable, table
from upstreamer.upkeep.doctor import Diagnosis, doctor

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@command
@click.option(
    "--python",
    metavar="PATH",
    help="The interpreter whose torch is reused if it fits. Default: the one running upstreamer.",
)
def doctor_command(session: Session, python: str | None) -> None:
    """Check this machine and the workspace's files, offline."""
    of_machine, of_series = doctor(session.start, python, session.say)
    session.fields["checks"] = [{"name": check.name, **_fields(check)} for check in of_machine]
    if errors := [check.error for check in of_machine if check.error]:
        session.fields["error"] = error_fields(errors[0])
    for check in of_series:
        session.add_row(check.name, _fields(check))
    rows = []
    for check in of_machine + of_series:
        status = click.style(f"{check.status:7}", fg=_COLOURS[check.status])
        rows.append((status, check.name, printable(check.detail)))
        if check.error:
            session.add_exit_code(check.error.exit_code)
            if check.error.hint:
                rows.append(("", "", printable(check.error.hint)))
    session.show(*table(rows))


def _fields(check: Diagnosis) -> Fields:
    error = {"error": error_fields(check.error)} if check.error else {}
    return {"status": check.status, "detail": check.detail, **error}
