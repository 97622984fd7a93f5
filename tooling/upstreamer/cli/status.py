from pathlib import Path

import click
import msgspec

from upstreamer.cli.shared import verdicts
from upstreamer.cli.shared.options import command, several_series
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import bold, printable, short_path, table
from upstreamer.evidence.current import Standing
from upstreamer.evidence.rebase_report import short, summary
from upstreamer.evidence.store import local_folder
from upstreamer.evidence.wording import counted, in_utc
from upstreamer.report.next_step import NextStep, next_step
from upstreamer.report.status import SeriesStatus, series_status


@command
@several_series
@click.option("--sync", is_flag=True, help="First ask the forge about each pull request.")
def status_command(session: Session, names: tuple[str, ...], sync: bool) -> None:
    """Show each series' pin, state, last verdicts and pull request.

    Says which verdicts are stale and why, and gives each series' next step as a command. The
    workspace's files alone decide that, and verdicts do not change the exit code.
    """
    workspace = session.context.workspace
    if not (chosen := session.context.select(names, every_state=True)):
        session.say("there is no series yet: start one with `upstreamer new`")
    for name in chosen:
        with session.errors_on_row(name):
            try:
                if sync:
                    _sync(session, name)
            finally:  # what was last recorded is worth seeing, also when the forge does not answer
                status = series_status(workspace, name)
                step = next_step(workspace, status)
                session.add_row(name, _fields(status, step, workspace.evidence / name))
                session.show(*_lines(status, step, workspace.evidence / name))


def _sync(session: Session, name: str) -> None:
    from upstreamer.publish.sync import sync  # slower to load than a plain status is to run

    sync(session.context, name)


def _fields(status: SeriesStatus, step: NextStep, evidence: Path) -> Fields:
    settings, check, pull = status.series.settings, status.check, status.pull
    return {
        "pin": settings.pin,
        "state": settings.state,
        "reason": settings.reason or None,
        "landed_in": settings.landed_in,
        "released_in": status.released_in,
        "taken_back_in": check and check.report.taken_back_in,
        "tracks": settings.tracks,
        "backport_of": status.link and status.link.original,
        "original": status.link and status.link.state,
        "depends_on": status.series.parent,
        "patches": settings.patches,
        "rebasing": status.rebasing,
        "last_check": check
        and {
            "checked": check.checked.isoformat(),
            **msgspec.structs.asdict(check.report),
            "finding": check.finding,
            "reason": check.reason,
        },
        "pull_request": pull and {**msgspec.to_builtins(pull), "summary": pull.summary},
        "jobs": [
            {"id": job.id, "cluster": job.cluster, "submitted": job.submitted.isoformat()}
            for job in status.jobs
        ],
        "checkout": status.checkout,
        "result": status.result,
        "stale": status.is_stale,
        "validations": [_validation_fields(standing, evidence) for standing in status.standings],
        "next": step.command,
        "next_reason": step.why,
    }


def _validation_fields(standing: Standing, evidence: Path) -> Fields:
    if standing.judgement:
        fields = verdicts.fields(standing.judgement, evidence)
    else:
        unknown = dict.fromkeys(("verdict", "before", "after", "control"))
        fields = {"name": standing.validation.name, **unknown}
    return {**fields, "stale": bool(standing.changed), "changed": standing.changed}


def _lines(status: SeriesStatus, step: NextStep, evidence: Path) -> list[str]:
    series, settings = status.series, status.series.settings
    result = status.result or ("stale" if status.is_stale else "not validated")
    facts = [
        settings.state + (f" in {short(settings.landed_in)}" if settings.landed_in else ""),
        settings.released_in and f"released in {settings.released_in}",
        f"{counted(len(settings.patches), 'patch', 'patches')} on {settings.pin.label}",
        settings.tracks and f"tracks {settings.tracks}",
        series.parent and f"stacked on {series.parent}",
    ]
    about = printable(", ".join(filter(None, facts)))
    details = [f"reason: {settings.reason}"] if settings.reason else []
    if status.link:
        details.append(status.link.summary)
    undone = status.check and status.check.report.taken_back_in
    if undone and settings.state in ("active", "landed"):
        details.append(f"TAKEN BACK: upstream undid it in {short(undone)}, so keep the patch")
    if status.rebasing:
        details.append("a rebase is waiting for --continue or --abort")
    details += [f"{job.label} is waiting for `collect`" for job in status.jobs]
    if check := status.check:
        finding = ", ".join(
            filter(None, [check.report.outcome, summary(check.report), check.reason])
        )
        details.append(f"on {check.report.onto.label}: {finding} ({in_utc(check.checked)})")
    if pull := status.pull:
        details.append(f"{pull.url}: {pull.summary} ({in_utc(pull.at)})")
        details += [f"  {note}" for note in pull.notes]
    rows = [row for standing in status.standings for row in _validation_rows(standing, evidence)]
    return [
        f"{bold(series.name)}: {verdicts.coloured(result, status.headline)} ({about})",
        *(f"  {printable(detail)}" for detail in details),
        *table(rows, indent="  "),
        f"  next: {bold(step.command or 'nothing')}  # {printable(step.why)}",
    ]


def _validation_rows(standing: Standing, evidence: Path) -> list[tuple[str, str]]:
    name, judgement = standing.validation.name, standing.judgement
    if judgement is None:
        return [(name, verdicts.coloured("not run"))]
    if standing.changed:
        changes = printable("; ".join(standing.changed))
        return [(name, f"{verdicts.coloured('stale')}, was {judgement.verdict}: {changes}")]
    verdict = f"{verdicts.coloured(judgement.verdict)} ({in_utc(judgement.runs[-1].finished)})"
    remarks = [*judgement.deviations, *judgement.notes]
    if judgement.environment_fault and (log := judgement.after.side.log):
        folder = local_folder(evidence, judgement.after.run.id)  # a clone has no whole logs
        where = [f"log: {short_path(folder / log.name)}"] if folder else []
        remarks = [*judgement.reason.splitlines(), *where, *remarks]
    return [(name, verdict), *(("", f"  {printable(remark)}") for remark in remarks)]
