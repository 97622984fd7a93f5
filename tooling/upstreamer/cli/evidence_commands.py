"""evidence list, export, import and prune."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from upstreamer.cli.group import Commands
from upstreamer.cli.options import common_options, not_cited_option, series_argument
from upstreamer.cli.session import Fields, Session, printable, short_path

if TYPE_CHECKING:
    from upstreamer.ops.evidence.listing import Listed

_USUAL_DAYS = 30


@click.group(cls=Commands)
@common_options
def evidence() -> None:
    """List, move and prune recorded runs."""


@evidence.command("list")
@series_argument
@common_options
@click.pass_obj
def list_(session: Session, names: tuple[str, ...]) -> None:
    """Show each run and whether it is current.

    A verdict here is that of one run alone. `status` gives those of the pools.
    """
    from upstreamer.model.wording import counted
    from upstreamer.ops.evidence.listing import list_runs

    context = session.context()

    def handle(name: str) -> None:
        runs = list_runs(context, name)
        session.add_row(name, {"runs": [_fields(each) for each in runs]})
        session.show(f"{name}: {counted(len(runs), 'run')}", *_lines(runs))

    session.for_each(context.select(names, every_state=True), handle)


@evidence.command()
@series_argument
@click.option("-o", "--output", metavar="FILE", required=True, help="The bundle to write.")
@common_options
@click.pass_obj
def export(session: Session, names: tuple[str, ...], output: str) -> None:
    """Write all runs of the series to one file.

    No series means every active one. The bundle holds the logs, with this machine's paths.
    """
    from upstreamer.model.wording import counted
    from upstreamer.ops.evidence.export import export

    context = session.context()
    for name, runs in export(context, context.select(names), Path(output)).items():
        session.add_row(name, {"runs": runs})
        session.show(f"{name}: {counted(len(runs), 'run')}")
    session.fields["bundle"] = path = Path(output).absolute()
    session.show(f"wrote {short_path(path)}")
    session.say("note: the bundle holds local paths and whole logs, so do not publish it unread")


@evidence.command("import")
@click.argument("file", metavar="FILE")
@common_options
@click.pass_obj
def import_(session: Session, file: str) -> None:
    """Add the runs of a bundle to this workspace.

    Safe to repeat. A bundle that is damaged, too large or of a newer format changes nothing.
    """
    from upstreamer.model.wording import counted
    from upstreamer.ops.evidence.import_ import import_

    for name, done in import_(session.context(), Path(file)).items():
        runs = [{**_fields(each), "new": each.run.id in done.new} for each in done.runs]
        session.add_row(name, {"result": done.result, "imported": done.new, "runs": runs})
        known = len(runs) - len(done.new)
        added = f"imported {counted(len(done.new), 'run')}" + f", {known} here already" * (
            known > 0
        )
        session.show(f"{name}: {added}", *_lines(done.runs))
        session.show(f"  result: {done.result or 'none, until all evidence is current'}")


@evidence.command()
@series_argument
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
@common_options
@click.pass_obj
def prune(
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
    from upstreamer.model.wording import counted
    from upstreamer.ops.evidence.prune import prune

    context = session.context()
    session.fields["dry_run"] = dry_run
    age = (_USUAL_DAYS if keep is None else 0) if days is None else days

    def handle(name: str) -> None:
        done = prune(context, name, days=age, keep=keep or 0, dry_run=dry_run, not_cited=not_cited)
        kept = [{"id": run_id, "reason": reason} for run_id, reason in done.kept.items()]
        session.add_row(name, {"removed": done.removed, "kept": kept, "notes": done.notes})
        why = ", ".join(f"{n} {reason}" for reason, n in Counter(done.kept.values()).items())
        removed = f"{'would remove' if dry_run else 'removed'} {counted(len(done.removed), 'run')}"
        session.show(f"{name}: {removed}" + f"; kept {why}" * bool(why))
        session.show(*(f"  {printable(run_id)}" for run_id in done.removed))
        session.show_notes(done.notes)

    session.for_each(context.select(names, every_state=True), handle)


def _fields(listed: "Listed") -> Fields:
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
        "evidence": listed.folder,
    }


def _lines(runs: Sequence["Listed"]) -> list[str]:
    from upstreamer.model.overrides import flags

    rows = [
        (
            each.run.id,
            each.run.validation + f" [{flags(each.run.overrides)}]" * bool(each.run.overrides),
            each.verdict,
            "cited, " * each.cited
            + (f"stale: {'; '.join(each.changed)}" if each.changed else "current"),
        )
        for each in runs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [printable(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip()) for row in rows]
