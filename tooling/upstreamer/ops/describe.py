"""Render a series' pull request description, from current evidence only."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from upstreamer.adapters.render import description, facts, form
from upstreamer.adapters.render.description import Subject
from upstreamer.adapters.render.redact import public, without_local_paths
from upstreamer.adapters.store import prose, published
from upstreamer.adapters.store.conventions import conventions_of
from upstreamer.adapters.store.evidence import EvidenceStore
from upstreamer.adapters.store.jobs import JobStore
from upstreamer.adapters.store.series import StoredSeries, load_prose, load_series, title_and_prose
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base.text import MIB
from upstreamer.harness.protocol import ABSENT
from upstreamer.model import boxes, revisions
from upstreamer.model.conventions import Conventions, ai_trailers
from upstreamer.model.environment import Needs
from upstreamer.model.errors import NoEvidenceError, StaleError
from upstreamer.model.revisions import Revision
from upstreamer.model.verdicts import Judgement, Result, result_of
from upstreamer.ops.context import Context
from upstreamer.ops.forms import blank_form
from upstreamer.ops.neighbours import stack_of
from upstreamer.ops.places import local_places
from upstreamer.ops.standing import standings


@dataclass(frozen=True)
class Draft:
    """All that a description rests on, read from one state of the series."""

    subject: Subject
    conventions: Conventions
    judgements: list[Judgement]
    revision: Revision
    places: dict[str, str]
    blank: str | None  # the upstream's template
    ticked: set[str]
    states_ai_help: bool
    warnings: dict[str, str]  # by the name of their check

    def text(self, workspace: Workspace, history: Sequence[Revision], room: int) -> str:
        """`history` holds the revisions that were published before."""
        *earlier, now = revisions.continued(history, self.revision)
        changes = revisions.changes(earlier[0], now) if earlier else []
        subject = replace(self.subject, changes=changes)
        return description.render(
            workspace.templates, subject, self.blank, self.ticked, self.places, room
        )


@dataclass(frozen=True)
class Described:
    path: Path
    title: str
    result: Result


def describe(context: Context, name: str) -> Described:
    workspace = context.workspace
    workspace.require_series(name)
    with workspace.in_use(context.say), workspace.lock(name, context.say):
        made = draft(context, load_series(workspace, name))
        for warning in made.warnings.values():
            context.say(f"note: {warning}")
        return write(context, made)


def write(context: Context, made: Draft) -> Described:
    workspace, subject = context.workspace, made.subject
    history = published.read(workspace, subject.series.name).revisions
    body = made.text(workspace, history, description.BODY_LIMIT)
    if (excess := len(body) - description.BODY_LIMIT) > 0:
        context.say(f"note: even without logs, this is {excess} characters over GitHub's limit")
    path = workspace.write_description(subject.series.name, body)
    return Described(path, subject.title, subject.result)


def draft(context: Context, series: StoredSeries) -> Draft:
    workspace, patches = context.workspace, series.patches.values()
    try:
        judgements = _current_judgements(workspace, series)
    except StaleError:
        workspace.set_description_aside(series.name)
        raise
    places = local_places(context, series, [run for each in judgements for run in each.runs])
    conventions = conventions_of(workspace, series.upstream_name)
    subject = _subject(context, series, judgements, conventions, places)
    blank = blank_form(context, conventions, subject)
    states_ai_help = description.states_ai_help(workspace.templates, subject)
    labels = form.labels(blank or "")
    ticked, faults = boxes.choose(
        labels,
        boxes.shown(patches, judgements, states_ai_help=states_ai_help),
        series.settings.ticked,
    )
    faults += [
        f"description.md ticks {label!r}, which counts only in `ticked` of series.toml"
        for label, is_ticked in form.boxes(subject.prose).items()
        if is_ticked and label in labels and label not in ticked
    ]
    warnings = {"boxes": "; ".join(faults)} if faults else {}
    if prose.is_behind(workspace, series):
        warnings["prose"] = "the diff has changed since description.md did: see that it still fits"
    if jobs := ", ".join(job.label for job in JobStore(workspace).pending(series.name)):
        warnings["jobs"] = f"{jobs} may change the verdict, once `upstreamer collect` has it"
    verdicts = {each.validation.name: each.verdict for each in judgements}
    revision = Revision.of(series.settings.pin.label, patches, series.below.values(), verdicts)
    return Draft(
        subject, conventions, judgements, revision, places, blank, ticked, states_ai_help, warnings
    )


def _subject(
    context: Context,
    series: StoredSeries,
    judgements: list[Judgement],
    conventions: Conventions,
    places: dict[str, str],
) -> Subject:
    workspace = context.workspace
    read_log = EvidenceStore(workspace, series.name).read_log
    validations = [
        facts.gather(each, _needs(series, each), series.upstream.import_path, read_log, places)
        for each in judgements
    ]
    # An override's value is a path or a host of the machine that ran it, which may be another.
    validations = [
        replace(
            each,
            command=public(each.command, places),
            install=[public(line, places) for line in each.install],
        )
        if {"env", "with"} & set(judgement.runs[-1].overrides)
        else each
        for each, judgement in zip(validations, judgements, strict=True)
    ]
    own, sources = load_prose(workspace, series), _sources(workspace, judgements)
    commands = "\n".join(line for each in validations for line in (*each.install, each.command))
    for what, text in {"your prose": own, "the commands": commands, **sources}.items():
        if without_local_paths(text, places) != text:
            context.say(f"note: local paths or credentials were cut from {what}")
    title, own = title_and_prose(series, own)
    stack = stack_of(workspace, series)
    position = 1 + sum(each.place == "below" for each in stack)
    return Subject(
        title=without_local_paths(conventions.titled(title, position, len(stack)), places),
        prose=form.closed(own),
        series=series,
        result=result_of(judgements),
        validations=validations,
        sources=sources,
        stack=stack,
        changes=(),
        ai_trailers=ai_trailers(patch.message for patch in series.patches.values()),
    )


def _needs(series: StoredSeries, judgement: Judgement) -> Needs:
    packages = judgement.runs[-1].overrides.get("with", ())
    return series.settings.needs(judgement.validation).with_packages(packages)


def _current_judgements(workspace: Workspace, series: StoredSeries) -> list[Judgement]:
    found = standings(workspace, series)
    hint = f"Run `upstreamer validate {series.name}`."
    if stale := [each for each in found if each.changed]:
        names = ", ".join(each.validation.name for each in stale)
        changed = dict.fromkeys(change for each in stale for change in each.changed)
        raise StaleError(f"the evidence of {names} is stale: {'; '.join(changed)}", hint)
    if not found:
        hint = (
            f"Add a [[validation]] table to {workspace.label(workspace.series_file(series.name))}."
        )
        raise NoEvidenceError(f"{series.name} has no validation, and so no evidence", hint)
    if missing := [each.validation.name for each in found if each.judgement is None]:
        partly = "the evidence is stale: " if len(missing) < len(found) else ""
        raise NoEvidenceError(f"{partly}there is no evidence yet of {', '.join(missing)}", hint)
    return [each.judgement for each in found if each.judgement]


def _sources(workspace: Workspace, judgements: list[Judgement]) -> dict[str, str]:
    """The scripts and helpers, which a reviewer needs in order to repeat a run."""
    recorded = (run.inputs.files for each in judgements for run in each.runs)
    files = {
        path: workspace.root / path for each in recorded for path in each if each[path] != ABSENT
    }
    # A command may also name a folder, or a file of data.
    small = (path for path, file in files.items() if file.is_file() and file.stat().st_size < MIB)
    texts = {path: files[path].read_text("utf-8-sig", errors="replace") for path in small}
    return {path: text for path, text in texts.items() if "\0" not in text}
