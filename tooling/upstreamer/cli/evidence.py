from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from upstreamer.cli.shared.group import Group
from upstreamer.cli.shared.options import COMMON_OPTIONS, command, not_cited_option, several_series
from upstreamer.cli.shared.session import Fields, Session
from upstreamer.cli.shared.terminal import printable, short_path, table
from upstreamer.evidence.overrides import flags
from upstreamer.evidence.transfer.export import export
from upstreamer.evidence.transfer.import_ import import_
from upstreamer.evidence.transfer.listing import Listed, list_runs
from upstreamer.evidence.transfer.prune import prune
from upstreamer.evidence.wording import counted
from upstreamer.sharing.share import share

_USUAL_DAYS = 30


@command
@several_series
def list_command(session: Session, names: tuple[str, ...]) -> None:
    """Show each run and whether it is current.

    A verdict here is that of one run alone. `status` gives those of the pools.
    """
    for name in session.context.select(names, every_state=True):
        with session.errors_on_row(name):
            runs = list_runs(session.context, name)
            session.add_row(name, {"runs": list(map(_fields, runs))})
            session.show(f"{name}: {counted(len(runs), 'run')}", *_lines(runs))


@command
@several_series
@click.option("-o", "--output", metavar="FILE", required=True, help="The bundle to write.")
def export_command(session: Session, names: tuple[str, ...], output: str) -> None:
    """Write all runs of the series to one file.

    No series means every active one. The bundle holds the logs, with this machine's paths.
    """
    context = session.context
    for name, runs in export(context, context.select(names), Path(output)).items():
        session.add_row(name, {"runs": runs})
        session.show(f"{name}: {counted(len(runs), 'run')}")
    session.fields["bundle"] = path = Path(output).absolute()
    session.show(f"wrote {short_path(path)}")
    session.say("note: the bundle holds local paths and whole logs, so do not publish it unread")


@command
@click.argument("file", metavar="FILE")
def import_command(session: Session, file: str) -> None:
    """Add the runs of a bundle to this workspace.

    Safe to repeat. A bundle that is damaged, too large or of a newer format changes nothing.
    """
    for name, imported in import_(session.context, Path(file)).items():
        with session.context.workspace.in_use(session.context.say):
            share(session.context, name)
        new = imported.new
        runs = [{**_fields(listed), "new": listed.run.id in new} for listed in imported.runs]
        session.add_row(name, {"result": imported.result, "imported": new, "runs": runs})
        known = f", {len(runs) - len(new)} here already" if len(runs) > len(new) else ""
        session.show(f"{name}: imported {counted(len(new), 'run')}{known}", *_lines(imported.runs))
        session.show(f"  result: {imported.headline or 'none, until all evidence is current'}")


@command
@several_series
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    type=click.IntRange(0, 100_000),
    help=f"Keep runs younger than this. Default: {_USUAL_DAYS}, or 0 with --keep.",
)
@click.option("--keep", metavar="N", type=click.IntRange(0), help="Keep each series' last N runs.")
@not_cited_option
@click.option("--dry-run", is_flag=True, help="Say what would be removed.")
def prune_command(
    session: Session,
    names: tuple[str, ...],
    days: int | None,
    keep: int | None,
    not_cited: bool,
    dry_run: bool,
) -> None:
    """Remove runs that are old and stale.

    Runs that a verdict rests on or a published pull request cites always stay, with their pools.
    No series means every one.
    """
    context, verb = session.context, "would remove" if dry_run else "removed"
    session.fields["dry_run"] = dry_run
    if days is None:
        days = _USUAL_DAYS if keep is None else 0
    for name in context.select(names, every_state=True):
        with session.errors_on_row(name):
            pruned = prune(
                context, name, days=days, keep=keep or 0, dry_run=dry_run, not_cited=not_cited
            )
            kept = [{"id": run_id, "reason": reason} for run_id, reason in pruned.kept.items()]
            session.add_row(name, {"removed": pruned.removed, "kept": kept, "notes": pruned.notes})
            reasons = ", ".join(f"{n} {why}" for why, n in Counter(pruned.kept.values()).items())
            removed = f"{verb} {counted(len(pruned.removed), 'run')}"
            session.show(f"{name}: {removed}" + (f"; kept {reasons}" if kept else ""))
            session.show(*(f"  {printable(run_id)}" for run_id in pruned.removed))
            session.show_notes(pruned.notes)


evidence_command = Group(
    name="evidence",
    help="List, move and prune recorded runs.",
    commands=[list_command, export_command, import_command, prune_command],
    params=list(COMMON_OPTIONS),
)


def _fields(listed: Listed) -> Fields:
    run = listed.run
    return {
        "id": run.id,
        "validation": run.validation,
        "finished": run.finished.isoformat(),
        "verdict": listed.verdict,
        "accelerators": run.hardware.accelerators if run.pairs else (),
        "overrides": run.overrides,
        "stale": bool(listed.changed),
        "changed": listed.changed,
        "cited": listed.cited,
        "evidence": listed.place,
    }


def _lines(runs: Sequence[Listed]) -> list[str]:
    rows = []
    for listed in runs:
        run = listed.run
        name = f"{run.validation} [{flags(run.overrides)}]" if run.overrides else run.validation
        state = f"stale: {'; '.join(listed.changed)}" if listed.changed else "current"
        rows.append((run.id, name, listed.verdict, f"cited, {state}" if listed.cited else state))
    return table([list(map(printable, row)) for row in rows], indent="  ")
