from pathlib import Path

import click

from upstreamer.base.errors import Exit, UsageError
from upstreamer.cli.shared.options import command
from upstreamer.cli.shared.session import Fields, Session, error_fields
from upstreamer.cli.shared.terminal import printable, table
from upstreamer.evidence.wording import counted, name_suspects
from upstreamer.harness.shared.devices import DEVICES, DeviceName, count_models
from upstreamer.upkeep.doctor import Diagnosis, doctor
from upstreamer.upkeep.selftest.assess import Answer, assess
from upstreamer.upkeep.selftest.faults import FAULTS
from upstreamer.upkeep.selftest.run import SelfTest, record

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}
_MOST_RANKS = 64


@command
@click.option(
    "--python",
    metavar="PATH",
    help="The interpreter whose torch is reused if it fits. Default: the one running upstreamer.",
)
@click.option(
    "--ranks",
    type=click.IntRange(2, _MOST_RANKS),
    metavar="N",
    help="Run the self-test instead: known faults on N ranks, to check verdicts and blame here.",
)
@click.option("--device", type=click.Choice(list(FAULTS)), help="For the self-test. Default: cpu.")
@click.option(
    "--launcher",
    type=click.Choice(["fork", "torchrun"]),
    help="How the self-test's ranks start. Default: fork on the CPU, torchrun on GPUs.",
)
@click.option(
    "--fault", "only", multiple=True, metavar="NAME", help="Run only this fault. Repeatable."
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Keep what the self-test's ranks recorded, without secrets, hosts or local paths.",
)
def doctor_command(
    session: Session,
    python: str | None,
    ranks: int | None,
    device: DeviceName | None,
    launcher: str | None,
    only: tuple[str, ...],
    save: Path | None,
) -> None:
    """Check this machine and the workspace's files, offline."""
    if ranks:
        _self_test(session, SelfTest(ranks, device or "cpu", python, launcher, only, save))
    elif device or launcher or only or save:
        raise UsageError(
            "--device, --launcher, --fault and --save are for the self-test", "Add --ranks N."
        )
    else:
        _check_up(session, python)


def _check_up(session: Session, python: str | None) -> None:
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


def _self_test(session: Session, test: SelfTest) -> None:
    recording = record(test, session.say)
    assessment = assess(recording)
    session.add_exit_code(Exit.GOOD if assessment.is_right else Exit.NEGATIVE)
    session.fields["self_test"] = {
        "right": assessment.is_right,
        "ranks": recording.ranks,
        "device": recording.device,
        "launcher": recording.launcher,
        "accelerators": recording.hardware.accelerators,
        "versions": recording.versions,
        "verdict": assessment.verdict,
        "reason": assessment.reason,
        "faults": list(map(_answer_fields, assessment.answers)),
        "saved": test.save_to and test.save_to.resolve(),
    }
    session.show(*table([row for answer in assessment.answers for row in _answer_rows(answer)]))
    right = sum(not answer.objection for answer in assessment.answers)
    on = count_models(recording.hardware.accelerators) or DEVICES[test.device].label
    session.show(
        "",
        f"{counted(test.ranks, 'rank')} on {on}, with torch {recording.versions['torch']}",
        f"blame: right for {right} of {len(recording.faults)} faults",
        "verdict: fixed, which is right"
        if assessment.verdict == "fixed"
        else printable(f"verdict: {assessment.verdict}, and should be fixed: {assessment.reason}"),
    )
    if test.save_to:
        session.show(f"saved: {printable(str(test.save_to))}")
    elif not assessment.is_right:
        session.show("To report this, run it again with --save FILE, and send that file.")


def _answer_fields(answer: Answer) -> Fields:
    return {
        "name": answer.name,
        "culprit": answer.culprit,
        "right": answer.objection is None,
        "objection": answer.objection,
        "seconds": answer.pair.before.seconds,
        "cause": answer.pair.before.cause,
    }


def _answer_rows(answer: Answer) -> list[tuple[str, ...]]:
    status = (
        click.style("wrong", fg="red") if answer.objection else click.style("right", fg="green")
    )
    rows: list[tuple[str, ...]] = [
        (status, answer.name, f"rank {answer.culprit} {answer.fault.culprit}")
    ]
    if answer.objection:
        cause = answer.pair.before.cause
        said = (
            [f"{cause.kind} on {name_suspects(cause) or 'no rank'}: {cause.message}"]
            if cause
            else []
        )
        texts = [answer.objection, *said, cause.detail if cause else ""]
        rows += [("", "", printable(line)) for text in texts for line in text.splitlines()[:3]]
    return rows
