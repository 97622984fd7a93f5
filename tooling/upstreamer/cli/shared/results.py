"""The row and the text of a series that `validate`, `run` or `collect` has just validated."""

from typing import TYPE_CHECKING

from upstreamer.base.errors import Exit
from upstreamer.cli.shared import verdicts
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import bold, printable, short_path
from upstreamer.evidence.verdicts import RESULT_EXIT, headline
from upstreamer.validate.validate import Validated

if TYPE_CHECKING:  # `validate` need not load the templates
    from upstreamer.describe.run import Ran


def report_validated(session: Session, name: str, validated: Validated, **more: object) -> None:
    evidence = session.context.workspace.evidence / name
    validations = [
        {**verdicts.fields(judgement, evidence), "evidence": evidence / run.id}
        for judgement, run in zip(validated.judgements, validated.runs, strict=True)
    ]
    result = validated.series_result
    fields: Fields = {"result": result, "validations": validations}
    others = {name: stored and stored.verdict for name, stored in validated.others.items()}
    if others:
        fields["others"] = [{"name": name, "verdict": verdict} for name, verdict in others.items()]
    if validated.each is not None:
        fields["each"] = [
            {
                "patch": step.patch,
                "validations": [verdicts.fields(guard, step.logs) for guard in step.judgements],
            }
            for step in validated.each
        ]
    session.add_row(name, {**fields, **more}, _exit_code(validated))

    in_words = headline(validated.known) if result == "proven" else result or "partly validated"
    session.show(f"{bold(name)}: {verdicts.coloured(result or 'not validated', in_words)}")
    if not validated.judgements:
        session.show("  It has no validation: add a [[validation]] table to its series.toml.")
        return
    session.show(*verdicts.lines(validated.judgements, evidence, validated.runs))
    for other, verdict in others.items():
        earlier = f"{verdicts.coloured(verdict)} earlier" if verdict else "no current evidence"
        session.show(f"  {other} was not run: {earlier}")
    for step in validated.each or ():
        guards = step.judgements
        named = (f"{guard.validation.name} {verdicts.coloured(guard.verdict)}" for guard in guards)
        session.show(f"  after {printable(step.patch)}: {', '.join(named)}")
        broken = [guard for guard in guards if verdicts.is_bad(guard.verdict)]
        session.show(*(f"  {line}" for line in verdicts.lines(broken, step.logs)))


def _exit_code(validated: Validated) -> Exit:
    """Where only some validations were asked for, it answers for those: a guard can be good."""
    ran_all = all(judgement.verdict != "skipped" for judgement in validated.judgements)
    if validated.others and validated.result == "unproven" and ran_all:
        return Exit.GOOD
    return RESULT_EXIT[validated.result]


def report_run(session: Session, name: str, ran: "Ran", **more: object) -> None:
    paths = {"checkout": ran.checkout, "description": ran.description}
    report_validated(session, name, ran.validated, **paths, **more)
    if ran.description:
        session.show(f"description: {short_path(ran.description)}")
    if ran.error:
        raise ran.error
