"""Write where every series stands. Like `status`, this reads only the workspace's files."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from upstreamer import __version__
from upstreamer.adapters.render.redact import public
from upstreamer.adapters.render.report import junit, pages, parts
from upstreamer.adapters.render.report.scrub import excerpt, scrubbed
from upstreamer.adapters.render.report.view import Entry, Overview, PastRun
from upstreamer.adapters.store.evidence import EvidenceStore
from upstreamer.adapters.store.series import StoredSeries, load_prose, title_and_prose
from upstreamer.base import files
from upstreamer.model.errors import InputError, UpstreamerError, from_os_error
from upstreamer.model.evidence import SIDES, Run
from upstreamer.model.rebase import short
from upstreamer.ops.context import Context
from upstreamer.ops.evidence.listing import changed_since, verdict_of
from upstreamer.ops.places import local_places
from upstreamer.ops.standing import inputs_now
from upstreamer.ops.status import Status, status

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
) -> list[tuple[Entry, UpstreamerError | None]]:
    """A series that cannot be read has a row that says so, and does not stop the others."""
    workspace = context.workspace
    room = min(_ROOM // max(len(names), 1), _SERIES_ROOM)
    with workspace.in_use(context.say):
        made = datetime.now(UTC)
        found = [_entry_or_error(context, name, room) for name in names]
        entries = sorted((entry for entry, _ in found), key=lambda entry: entry.urgency)
        left_out = len(set(workspace.series_names()) - set(names))
        overview = Overview(entries, left_out, made, __version__)
        # All are rendered first, so that a broken template leaves no mix of old and new files.
        texts = {path: _render(workspace.templates, kind, overview) for kind, path in paths.items()}
        for path, text in texts.items():
            files.write_atomic(path, text.encode(errors="replace"))
    return found


def _render(templates: Path, kind: Format, overview: Overview) -> str:
    if kind == "junit":
        return junit.render(overview)
    return (pages.html if kind == "html" else pages.markdown)(templates, overview)


def _entry_or_error(context: Context, name: str, room: int) -> tuple[Entry, UpstreamerError | None]:
    try:
        return _entry(context, name, room), None
    except UpstreamerError as raised:
        error = raised
    except OSError as raised:
        error = from_os_error(raised)
    places = local_places(context)
    said = public("\n".join(filter(None, [error.message, error.hint])), places)
    return scrubbed(Entry(name, error=excerpt(said, _PROSE_LIMIT)), places), error


def _entry(context: Context, name: str, room: int) -> Entry:
    found = status(context, name)
    series, settings = found.series, found.series.settings
    store, runs = EvidenceStore(context.workspace, name), found.runs
    places = _places(context, found)
    title, prose = title_and_prose(series, load_prose(context.workspace, series))
    log_room = room // 2 // max(len(found.standings), 1)
    checks = (
        parts.check(
            series, each.validation, each.judgement, each.changed, store.read_log, places, log_room
        )
        for each in found.standings
    )
    landed = settings.landed_in and f"in {short(settings.landed_in)}"
    entry = Entry(
        name=name,
        title=title,
        prose=excerpt(prose, _PROSE_LIMIT),
        state=settings.state,
        reason="; ".join(filter(None, [landed, settings.reason])),
        pin=settings.pin.label,
        parent=series.parent,
        links=(*settings.issues, *settings.related),
        rebasing=found.rebasing,
        result=found.result,
        checks=tuple(checks),
        nightly=parts.nightly(found.check, found.setbacks, places) if found.check else None,
        pull=parts.pull(series, found.pull),
        patches=parts.patches(series, room // 2),
        history=_history(context, series, runs[-_MOST_RUNS:], places),
        runs=len(runs),
    )
    return scrubbed(entry, places)


def _places(context: Context, found: Status) -> dict[str, str]:
    """Each run had scratch folders of its own, and only the quoted runs' are worth a search."""
    every = local_places(context, found.series, found.runs)
    places = {key: name for key, name in every.items() if files.TEMPORARY_PREFIX not in key}
    judgements = [each.judgement for each in found.standings if each.judgement]
    quoted = [each.tally(side).run for each in judgements for side in SIDES]
    return places | local_places(context, found.series, quoted)


def _history(
    context: Context, series: StoredSeries, runs: Sequence[Run], places: Mapping[str, str]
) -> tuple[PastRun, ...]:
    now, found = inputs_now(context.workspace, series, runs), []
    for run in reversed(runs):
        notes = [*["ran for a rebase"] * run.checking, *run.deviations]
        found.append(
            PastRun(
                id=run.id,
                validation=run.validation,
                finished=run.finished,
                pin=run.inputs.pin.label,
                verdict=verdict_of(run),
                changed=tuple(changed_since(run, now, "its validation is gone")),
                note=public("; ".join(notes), places),
            )
        )
    return tuple(found)
