"""Describes a series from current evidence only, and writes the text to the workspace."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from upstreamer.base import markdown
from upstreamer.base.errors import NoEvidenceError, StaleError
from upstreamer.describe import checkboxes, form, render
from upstreamer.describe.conventions import conventions_of
from upstreamer.describe.reproduce import Pushed, Reproducer
from upstreamer.describe.variables import TemplateVariables, gather
from upstreamer.editing import prose
from upstreamer.evidence import published, revisions
from upstreamer.evidence.current import standings
from upstreamer.evidence.jobs import JobStore
from upstreamer.evidence.revisions import Revision
from upstreamer.evidence.verdicts import Judgement
from upstreamer.redaction.redactor import redactor_for
from upstreamer.sharing.share import share
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.paths import Workspace


class Description:
    """All that a description rests on, read from one state of a series that the caller has locked.

    Raises StaleError unless every validation has current evidence.
    """

    def __init__(self, context: Context, series: StoredSeries) -> None:
        self._context, self.series = context, series
        workspace, settings, patches = context.workspace, series.settings, series.patches.values()
        try:
            self.judgements = judgements = _current_judgements(workspace, series)
        except StaleError:
            workspace.set_description_aside(series.name)
            raise
        runs = [run for judgement in judgements for run in judgement.runs]
        # Portable records read the same on every machine, whatever its user and host are called.
        is_local = not all(run.is_portable for run in runs)
        self.redactor = redactor_for(context, series, runs, is_local=is_local)
        self.conventions = conventions_of(workspace, series.upstream_name)
        self.variables = gather(context, series, judgements, self.conventions, self.redactor)
        self._reproducer = Reproducer(
            workspace, self.variables, judgements, self.conventions, self.redactor
        )
        self._form = render.find_form(context, self.conventions.template, self.variables)
        self.states_ai_help = render.states_ai_help(workspace.templates, self.variables)
        verdicts = {judgement.validation.name: judgement.verdict for judgement in judgements}
        self.revision = Revision.of(settings.pin.label, patches, series.below.values(), verdicts)

        labels = form.labels(self._form or "")
        self._ticked, complaints = checkboxes.ticked_by_author(labels, settings.ticked)
        self._ticked |= checkboxes.ticked_by_evidence(
            labels, patches, judgements, self.states_ai_help
        )
        complaints += [
            f"description.md ticks {key!r}, which counts only in `ticked` of series.toml"
            for key, box in markdown.boxes(self.variables.prose).items()
            if box.is_ticked and key in labels and key not in self._ticked
        ]
        self.warnings = _warnings(workspace, series, complaints)

    def text(
        self,
        history: Sequence[Revision] = (),
        room: int = render.BODY_LIMIT,
        pushed: Pushed | None = None,
    ) -> str:
        """`history` holds the revisions that were published before."""
        *earlier, now = revisions.continued(history, self.revision)
        changes = revisions.changes(earlier[0], now) if earlier else []
        variables, templates = (
            replace(self.variables, changes=changes),
            self._context.workspace.templates,
        )
        scripts = self._reproducer.choices(pushed)
        return render.render(
            templates, variables, self._form, self._ticked, self.redactor, scripts, room
        )

    def write(self) -> Path:
        workspace = self._context.workspace
        text = self.text(published.read(workspace, self.series.name).revisions)
        if (excess := len(text) - render.BODY_LIMIT) > 0:
            self._context.say(
                f"note: even without logs, this is {excess} characters over GitHub's limit"
            )
        return workspace.write_description(self.series.name, text)


def describe(context: Context, name: str) -> tuple[Path, TemplateVariables]:
    """Write the description, and return its file and what it says."""
    workspace = context.workspace
    workspace.require_series(name)
    with workspace.in_use(context.say), workspace.lock(name, context.say):
        share(context, name)
        description = Description(context, load_series(workspace, name))
        for warning in description.warnings.values():
            context.say(f"note: {warning}")
        return description.write(), description.variables


def _warnings(workspace: Workspace, series: StoredSeries, on_boxes: list[str]) -> dict[str, str]:
    """The warnings by the name of their check."""
    warnings = {"boxes": "; ".join(on_boxes)} if on_boxes else {}
    if prose.is_behind(workspace, series):
        warnings["prose"] = "the diff has changed since description.md did: see that it still fits"
    if jobs := ", ".join(job.label for job in JobStore(workspace).pending(series.name)):
        warnings["jobs"] = f"{jobs} may change the verdict, once `upstreamer collect` has it"
    return warnings


def _current_judgements(workspace: Workspace, series: StoredSeries) -> list[Judgement]:
    if not (every := standings(workspace, series)):
        file = workspace.label(workspace.series_file(series.name))
        hint = f"Add a [[validation]] table to {file}."
        raise NoEvidenceError(f"{series.name} has no validation, and so no evidence", hint)
    hint = f"Run `upstreamer validate {series.name}`."
    if stale := [standing for standing in every if standing.changed]:
        names = ", ".join(standing.validation.name for standing in stale)
        changed = dict.fromkeys(change for standing in stale for change in standing.changed)
        raise StaleError(f"the evidence of {names} is stale: {'; '.join(changed)}", hint)
    if missing := [standing.validation.name for standing in every if standing.judgement is None]:
        partly = "the evidence is stale: " if len(missing) < len(every) else ""
        raise NoEvidenceError(f"{partly}there is no evidence yet of {', '.join(missing)}", hint)
    return [standing.judgement for standing in every if standing.judgement]
