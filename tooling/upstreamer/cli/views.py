"""Results as JSON fields and as terminal lines. Scripts rely on the fields: add, never rename."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from upstreamer.cli import verdict_views
from upstreamer.cli.session import Fields, printable, short_path
from upstreamer.model.evidence import SIDES, Run
from upstreamer.model.pin import Pin
from upstreamer.model.publication import Synced
from upstreamer.model.rebase import Report, short, summary
from upstreamer.model.verdicts import Judgement

if TYPE_CHECKING:
    from upstreamer.ops.rebase.prove import Proof
    from upstreamer.ops.status import Status
    from upstreamer.ops.validate import Validated

_GOOD = ("proven", "fixed", "holds")
_OPEN = ("unproven", "skipped", "not run", "stale", "not validated")


def pin_fields(pin: Pin) -> Fields:
    return msgspec.structs.asdict(pin)


def pull_fields(pull: Synced) -> Fields:
    return {**msgspec.to_builtins(pull), "summary": pull.summary}


def rebase_fields(report: Report) -> Fields:
    pins = {"pin": pin_fields(report.pin), "onto": pin_fields(report.onto)}
    return {**msgspec.to_builtins(report), **pins}


def validated_fields(validated: "Validated", evidence: Path) -> Fields:
    rows = [verdict_views.fields(judgement, evidence) for judgement in validated.judgements]
    for row, run in zip(rows, validated.runs, strict=True):
        row["evidence"] = evidence / run.id
    fields: Fields = {"result": validated.result, "validations": rows}
    if validated.each is not None:
        fields["each"] = [
            {
                "patch": step.patch,
                "validations": [verdict_views.fields(each, step.logs) for each in step.judgements],
            }
            for step in validated.each
        ]
    return fields


def proof_fields(proof: "Proof") -> Fields:
    return {
        "finding": proof.finding,
        "reason": proof.reason,
        "result": proof.result,
        "validations": [verdict_views.fields(each, proof.logs) for each in proof.judgements],
    }


def proof_lines(name: str, onto: Pin, proof: "Proof") -> list[str]:
    lines = ["", f"{click.style(name, bold=True)} on {onto.label}: {printable(proof.reason)}"]
    return lines + _judgement_lines(proof.judgements, proof.logs)


def status_fields(status: "Status", evidence: Path) -> Fields:
    rows = [
        {
            **(
                verdict_views.fields(each.judgement, evidence)
                if each.judgement
                else {"name": each.validation.name, "verdict": None, "before": None, "after": None}
            ),
            "stale": bool(each.changed),
            "changed": each.changed,
        }
        for each in status.standings
    ]
    settings, check = status.series.settings, status.check
    return {
        "pin": pin_fields(settings.pin),
        "state": settings.state,
        "reason": settings.reason or None,
        "landed_in": settings.landed_in,
        "depends_on": status.series.parent,
        "patches": list(settings.patches),
        "rebasing": status.rebasing,
        "last_check": check
        and {
            "checked": check.checked.isoformat(),
            **rebase_fields(check.report),
            "finding": check.finding,
            "reason": check.reason,
        },
        "pull_request": status.pull and pull_fields(status.pull),
        "jobs": [
            {"id": job.id, "cluster": job.cluster, "submitted": job.submitted.isoformat()}
            for job in status.jobs
        ],
        "checkout": status.checkout,
        "result": status.result,
        "stale": any(each.changed for each in status.standings),
        "validations": rows,
    }


def validated_lines(name: str, validated: "Validated", evidence: Path) -> list[str]:
    lines = [f"{click.style(name, bold=True)}: {_coloured(validated.result)}"]
    if not validated.judgements:
        return [*lines, "  It has no validation: add a [[validation]] table to its series.toml."]
    lines += _judgement_lines(validated.judgements, evidence, validated.runs)
    for step in validated.each or ():
        bad = [each for each in step.judgements if each.verdict not in (*_GOOD, *_OPEN)]
        said = ", ".join(f"{j.validation.name} {_coloured(j.verdict)}" for j in step.judgements)
        lines.append(f"  after {printable(step.patch)}: {said}")
        lines += [f"  {line}" for line in _judgement_lines(bad, step.logs)]
    return lines


def _judgement_lines(
    judgements: Sequence[Judgement], evidence: Path, runs: Sequence[Run] = ()
) -> list[str]:
    lines = []
    width = max((len(each.validation.name) for each in judgements), default=0)
    for judgement, run in zip_longest(judgements, runs):
        details = verdict_views.details(judgement)
        if run and run.skipped and judgement.verdict != "skipped":
            details.append(f"from earlier runs; not run this time: {run.skipped}")
        if judgement.verdict not in (*_GOOD, *_OPEN):
            shown = dict.fromkeys(judgement.tally(side).run.id for side in SIDES)
            details += [f"logs: {short_path(evidence / run_id)}" for run_id in shown]
        reason = printable(judgement.reason.partition("\n")[0])
        lines.append(
            f"  {judgement.validation.name:{width}}  {_coloured(judgement.verdict)}: {reason}"
        )
        lines += [f"  {'':{width}}    {printable(detail)}" for detail in details]
    return lines


def status_lines(status: "Status") -> list[str]:
    series, settings = status.series, status.series.settings
    stale = any(each.changed for each in status.standings)
    result = _coloured(status.result or ("stale" if stale else "not validated"))
    patches = f"{len(settings.patches)} patch{'es' * (len(settings.patches) != 1)}"
    state = settings.state + (f" in {short(settings.landed_in)}" if settings.landed_in else "")
    about = f"{state}, {patches} on {settings.pin.label}"
    about += f", stacked on {series.parent}" if series.parent else ""
    lines = [f"{click.style(series.name, bold=True)}: {result} ({printable(about)})"]
    if settings.reason:
        lines.append(f"  reason: {printable(settings.reason)}")
    if status.rebasing:
        lines.append("  a rebase is waiting for --continue or --abort")
    lines += [f"  {printable(job.label)} is waiting for `collect`" for job in status.jobs]
    if check := status.check:
        parts = [check.report.outcome, summary(check.report), check.reason]
        found = printable(", ".join(filter(None, parts)))
        lines.append(
            f"  on {check.report.onto.label}: {found} ({check.checked:%Y-%m-%d %H:%M} UTC)"
        )
    if pull := status.pull:
        lines.append(f"  {printable(pull.url)}: {pull.summary} ({pull.at:%Y-%m-%d %H:%M} UTC)")
        lines += [f"    {printable(note)}" for note in pull.notes]
    width = max((len(each.validation.name) for each in status.standings), default=0)
    for each in status.standings:
        if each.judgement is None:
            text = _coloured("not run")
        elif each.changed:
            changed = printable("; ".join(each.changed))
            text = f"{_coloured('stale')}, was {each.judgement.verdict}: {changed}"
        else:
            when = f"{each.judgement.runs[-1].finished:%Y-%m-%d %H:%M} UTC"
            text = f"{_coloured(each.judgement.verdict)} ({when})"
        lines.append(f"  {each.validation.name:{width}}  {text}")
        for said in [*each.current.deviations, *each.current.notes] if each.current else ():
            lines.append(f"  {'':{width}}    {printable(said)}")
    return lines


def _coloured(word: str) -> str:
    return click.style(word, fg="green" if word in _GOOD else "yellow" if word in _OPEN else "red")
