"""The row and the text of a series that `validate`, `run` or `collect` has just validated."""

from upstreamer.cli.shared import verdicts
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import bold, printable, short_path
from upstreamer.describe.run import Ran
from upstreamer.evidence.verdicts import RESULT_EXIT, headline
from upstreamer.validate.validate import Validated


def report_validated(session: Session, name: str, validated: Validated, **more: object) -> None:
    evidence = session.context.workspace.evidence / name
    validations = [
        {**verdicts.fields(judgement, evidence), "evidence": evidence / run.id}
        for judgement, run in zip(validated.judgements, validated.runs, strict=True)
    ]
    fields: Fields = {"result": validated.result, "validations": validations}
    if validated.each is not None:
        fields["each"] = [
            {
                "patch": step.patch,
                "validations": [verdicts.fields(guard, step.logs) for guard in step.judgements],
            }
            for step in validated.each
        ]
    session.add_row(name, {**fields, **more}, RESULT_EXIT[validated.result])

    in_words = headline(validated.judgements) if validated.result == "proven" else None
    session.show(f"{bold(name)}: {verdicts.coloured(validated.result, in_words)}")
    if not validated.judgements:
        session.show("  It has no validation: add a [[validation]] table to its series.toml.")
        return
    session.show(*verdicts.lines(validated.judgements, evidence, validated.runs))
    for step in validated.each or ():
        guards = step.judgements
        named = (f"{guard.validation.name} {verdicts.coloured(guard.verdict)}" for guard in guards)
        session.show(f"  after {printable(step.patch)}: {', '.join(named)}")
        broken = [guard for guard in guards if verdicts.is_bad(guard.verdict)]
        session.show(*(f"  {line}" for line in verdicts.lines(broken, step.logs)))


def report_run(session: Session, name: str, ran: Ran, **more: object) -> None:
    paths = {"checkout": ran.checkout, "description": ran.description}
    report_validated(session, name, ran.validated, **paths, **more)
    if ran.description:
        session.show(f"description: {short_path(ran.description)}")
    if ran.error:
        raise ran.error
