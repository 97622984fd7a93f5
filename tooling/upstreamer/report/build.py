"""Write where every series stands. Like `status`, this reads only the workspace's files."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from upstreamer import __version__
from upstreamer.base import files
from upstreamer.base.errors import EXPECTED_ERRORS, InputError, UpstreamerError, explained
from upstreamer.evidence.current import inputs_now
from upstreamer.evidence.rebase_report import short
from upstreamer.evidence.run import SIDES, Run
from upstreamer.evidence.store import EvidenceStore
from upstreamer.evidence.transfer.listing import changed_since
from upstreamer.evidence.verdicts import verdict_of
from upstreamer.redaction.redactor import Redactor, redactor_for
from upstreamer.report import junit, pages, parts
from upstreamer.report.next_step import next_step
from upstreamer.report.scrub import excerpt, scrubbed
from upstreamer.report.status import SeriesStatus, series_status
from upstreamer.report.view import Overview, PastRun, SeriesView
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_prose, title_and_prose

Format = Literal["html", "markdown", "junit"]
FILE_NAMES: dict[Format, str] = {
    "html": "report.html",
    "markdown": "report.md",
    "junit": "report.xml",
}
_ROOM, _SERIES_ROOM = 5_000_000, 600_000  # characters of diffs and logs, in all and in one series
_PROSE_LIMIT = 6000
_MOST_RUNS = 20


def targets(
    context: Context, folder: Path | None, named: Mapping[Format, Path]
) -> dict[Format, Path]:
    """Files that are named are the only ones, unless a folder is named too."""
    chosen = dict(named)
    if folder or not named:
        folder = folder or context.workspace.rendered
        chosen = {kind: named.get(kind, folder / name) for kind, name in FILE_NAMES.items()}
    for path in chosen.values():
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
    resolved = {kind: path.resolve() for kind, path in chosen.items()}
    if len(set(resolved.values())) < len(resolved):
        raise InputError("two formats cannot go in one file")
    return resolved


def report(
    context: Context, names: Sequence[str], paths: Mapping[Format, Path]
) -> list[tuple[SeriesView, UpstreamerError | None]]:
    """A series that cannot be read has a row that says so, and does not stop the others."""
    workspace = context.workspace
    room = min(_ROOM // max(len(names), 1), _SERIES_ROOM)
    with workspace.in_use(context.say):
        made = datetime.now(UTC)
        unsorted = [_entry_or_error(context, name, room) for name in names]
        entries = sorted((entry for entry, _ in unsorted), key=lambda entry: entry.urgency)
        left_out = len(set(workspace.series_names()) - set(names))
        overview = Overview(entries, left_out, made, __version__)
        # All are rendered first, so that a broken template leaves no mix of old and new files.
        texts = {path: _render(workspace.templates, kind, overview) for kind, path in paths.items()}
        for path, text in texts.items():
            files.write_atomic(path, text.encode(errors="replace"))
    return unsorted


def _render(templates: Path, kind: Format, overview: Overview) -> str:
    if kind == "junit":
        return junit.render(overview)
    return (pages.html if kind == "html" else pages.markdown)(templates, overview)


def _entry_or_error(
    context: Context, name: str, room: int
) -> tuple[SeriesView, UpstreamerError | None]:
    try:
        return _entry(context, name, room), None
    except EXPECTED_ERRORS as raised:
        error = explained(raised)
    redactor = redactor_for(context)
    said = redactor.printed("\n".join(filter(None, [error.message, error.hint])))
    entry = SeriesView(
        name,
        error=excerpt(said, _PROSE_LIMIT),
        next_command=f"upstreamer status {name}",
        next_reason="first mend what the error names",
    )
    return scrubbed(entry, redactor), error


def _entry(context: Context, name: str, room: int) -> SeriesView:
    status = series_status(context.workspace, name)
    series, settings = status.series, status.series.settings
    store, runs = EvidenceStore(context.workspace, name), status.runs
    redactor = _redactor(context, status)
    title, prose = title_and_prose(series, load_prose(context.workspace, series))
    log_room = room // 2 // max(len(status.standings), 1)
    checks = (
        parts.check(
            series,
            standing.validation,
            standing.judgement,
            standing.changed,
            store.read_log,
            redactor,
            log_room,
        )
        for standing in status.standings
    )
    landed = settings.landed_in and f"in {short(settings.landed_in)}"
    released = settings.released_in and f"released in {settings.released_in}"
    step = next_step(context.workspace, status)
    entry = SeriesView(
        name=name,
        title=title,
        prose=excerpt(prose, _PROSE_LIMIT),
        state=settings.state,
        reason="; ".join(filter(None, [landed, released, settings.reason])),
        pin=settings.pin.label,
        parent=series.parent,
        links=(*settings.issues, *settings.related),
        rebasing=status.rebasing,
        result=status.result,
        result_in_full=status.headline,
        checks=tuple(checks),
        nightly=parts.nightly(status.check, status.setbacks, redactor) if status.check else None,
        pull=parts.pull(series, status.pull),
        patches=parts.patches(series, room // 2),
        history=_history(context, series, runs[-_MOST_RUNS:], redactor),
        runs=len(runs),
        backport=status.link.summary if status.link else "",
        next_command=step.command,
        next_reason=step.why,
    )
    return scrubbed(entry, redactor)


def _redactor(context: Context, status: SeriesStatus) -> Redactor:
    judgements = [standing.judgement for standing in status.standings if standing.judgement]
    quoted = [judgement.tally(side).run for judgement in judgements for side in SIDES]
    return redactor_for(context, status.series, status.runs, quoted)


def _history(
    context: Context, series: StoredSeries, runs: Sequence[Run], redactor: Redactor
) -> tuple[PastRun, ...]:
    now, past_runs = inputs_now(context.workspace, series, (run.inputs for run in runs)), []
    for run in reversed(runs):
        notes = ["ran for a rebase", *run.deviations] if run.checking else run.deviations
        past_runs.append(
            PastRun(
                id=run.id,
                validation=run.validation,
                finished=run.finished,
                pin=run.inputs.pin.label,
                verdict=verdict_of(run),
                changed=tuple(changed_since(run, now, "its validation is gone")),
                note=redactor.printed("; ".join(notes)),
            )
        )
    return tuple(past_runs)
