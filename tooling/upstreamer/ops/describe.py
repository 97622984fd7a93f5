"""Render a series' pull request description, from current evidence only."""

import os
from dataclasses import dataclass
from pathlib import Path

from upstreamer.adapters.render import description, facts
from upstreamer.adapters.render.redact import without_local_paths
from upstreamer.adapters.store.evidence import EvidenceStore
from upstreamer.adapters.store.series import StoredSeries, load_prose, load_series, title_and_prose
from upstreamer.adapters.store.workspace import Workspace, is_local_path
from upstreamer.base.text import MIB
from upstreamer.harness.protocol import ABSENT
from upstreamer.model.environment import Needs
from upstreamer.model.errors import NoEvidenceError, StaleError
from upstreamer.model.verdicts import Judgement, Result, result_of
from upstreamer.ops.context import Context
from upstreamer.ops.standing import standings


@dataclass(frozen=True)
class Described:
    path: Path
    title: str
    result: Result


def describe(context: Context, name: str) -> Described:
    workspace = context.workspace
    workspace.require_series(name)
    with workspace.in_use(context.say), workspace.lock(name, context.say):
        series = load_series(workspace, name)
        try:
            judgements = _current_judgements(workspace, series)
        except StaleError:
            workspace.set_description_aside(name)
            raise
        places = _places(context, series, judgements)
        read_log = EvidenceStore(workspace, name).read_log
        import_path = series.upstream.import_path
        validations = [
            facts.gather(each, _needs(series, each), import_path, read_log, places)
            for each in judgements
        ]
        prose, result = load_prose(workspace, series), result_of(judgements)
        sources = _sources(workspace, judgements)
        commands = "\n".join(line for each in validations for line in (*each.install, each.command))
        for what, text in {"your prose": prose, "the commands": commands, **sources}.items():
            if without_local_paths(text, places) != text:
                context.say(f"note: local paths or credentials were cut from {what}")
        body = description.render(
            workspace.templates, series, prose, result, validations, sources, places
        )
        if (excess := len(body) - description.BODY_LIMIT) > 0:
            context.say(f"note: even without logs, this is {excess} characters over GitHub's limit")
        path = workspace.write_description(name, body)
    return Described(path, title_and_prose(series, prose)[0], result)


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


def _places(context: Context, series: StoredSeries, judgements: list[Judgement]) -> dict[str, str]:
    """The local folders of this machine, and of those that ran the validations."""
    places = {
        os.path.expanduser("~"): "~",
        str(context.cache.root.parent): "<cache>",
        str(context.workspace.root): "",
    }
    if (url := context.workspace.git_url(series.upstream)) and is_local_path(url):
        places[url] = f"<{series.upstream_name}>"
    for judgement in judgements:
        for run in judgement.runs:
            places.update(run.places)
    return places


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
