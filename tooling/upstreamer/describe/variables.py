"""The variables of the description's templates. Workspaces' own templates rely on their names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from upstreamer.base import markdown
from upstreamer.base.errors import InputError
from upstreamer.describe import commit_prose, facts, quoted_files
from upstreamer.evidence import revisions
from upstreamer.evidence.store import EvidenceStore
from upstreamer.evidence.verdicts import Judgement, Result, headline, result_of
from upstreamer.patches import file_kinds
from upstreamer.redaction.redactor import Redactor
from upstreamer.workspace import load
from upstreamer.workspace.context import Context
from upstreamer.workspace.conventions import Conventions, ai_trailers
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import Workspace

StackPlace = Literal["below", "this", "above"]


@dataclass(frozen=True)
class StackEntry:
    name: str
    title: str
    pull_request: str | None
    place: StackPlace
    state: str
    ai_assisted: bool


@dataclass(frozen=True)
class TemplateVariables:
    title: str
    prose: str  # the author's, or else what the commit messages say
    is_own_prose: bool
    excerpt: str  # of commit messages that are too long to lead with
    test_notes: str  # what the commit messages say of testing, if the prose is theirs
    series: StoredSeries
    result: Result
    headline: str  # the result, with the proofs that it lacks
    changed: Sequence[str]  # the changed files; tests only if nothing else is changed
    untested: Sequence[str]  # changed source files that no validation built or loaded
    validations: Sequence[facts.ValidationFacts]
    sources: dict[str, str]  # the text of the scripts that are quoted, by path
    left_out: dict[str, str]  # the other files that the runs read, and why each is not quoted
    stack: Sequence[StackEntry]  # lowest first; empty for a series that stands alone
    ai_trailers: Sequence[str]
    changes: Sequence[revisions.RevisionChange] = ()  # since the revision that was last published


def gather(
    context: Context,
    series: StoredSeries,
    judgements: list[Judgement],
    conventions: Conventions,
    redactor: Redactor,
) -> TemplateVariables:
    workspace = context.workspace
    read_log = EvidenceStore(workspace, series.name).read_log
    runs = [run for judgement in judgements for run in judgement.runs]
    validations = [
        facts.gather(series, judgement, read_log, redactor, runs) for judgement in judgements
    ]
    prose = load.load_prose(workspace, series)
    sources, left_out = quoted_files.select(workspace.root, judgements)
    commands = "\n".join(line for told in validations for line in (*told.install, told.command))
    cleaned = {path: quoted_files.cleaned(path, text, redactor) for path, text in sources.items()}
    for what, text in {"your prose": prose, "the commands": commands, **sources}.items():
        if redactor.written(cleaned.get(what, text)) != text:
            context.say(f"note: local paths or credentials were cut from {what}")

    below = dict.fromkeys("/".join(file.split("/")[:2]) for file in series.below)
    stack = [
        *(_stack_entry(workspace, load.load_series(workspace, name), "below") for name in below),
        _stack_entry(workspace, series, "this"),
        *(_stack_entry(workspace, child, "above") for child in _active_above(workspace, series)),
    ]
    title, _ = load.title_and_prose(series, prose)
    prose = markdown.split_title(prose)[1]
    is_own_prose = bool(markdown.COMMENT.sub("", prose).strip())
    commits = commit_prose.from_commits([] if is_own_prose else list(series.patches.values()))
    changed = series.changed_paths
    return TemplateVariables(
        title=redactor.written(conventions.titled(title, len(below) + 1, len(stack))),
        prose=markdown.with_code_closed(prose) if is_own_prose else commits.text,
        is_own_prose=is_own_prose,
        excerpt=commits.excerpt,
        test_notes=commits.test_notes,
        series=series,
        result=result_of(judgements),
        headline=headline(judgements),
        changed=[path for path in changed if not file_kinds.is_test(path)] or changed,
        untested=_untested(series, judgements),
        validations=_with_distinct_labels(validations),
        sources=cleaned,
        left_out=left_out,
        stack=stack if len(stack) > 1 else [],
        ai_trailers=ai_trailers(patch.message for patch in series.patches.values()),
    )


def _with_distinct_labels(validations: list[facts.ValidationFacts]) -> list[facts.ValidationFacts]:
    """A label that repeats among the validations of one device gets a number."""
    seen, labelled = Counter[tuple[str, str]](), []
    for told in validations:
        seen[key := (told.label, told.validation.device)] += 1
        labelled.append(
            replace(told, label=f"{told.label} ({seen[key]})") if seen[key] > 1 else told
        )
    return labelled


def _untested(series: StoredSeries, judgements: list[Judgement]) -> list[str]:
    """The changed source files that no validation built or loaded. Old runs did not record that."""
    pools = [judgement.runs for judgement in judgements if judgement.verdict != "skipped"]
    if not pools or any(all(run.rules < 2 for run in runs) for runs in pools):
        return []
    changed: set[str] = set()
    for file in (file for patch in series.patches.values() for file in patch.diff.files):
        changed.discard(file.old_path)
        changed.update([] if file.deletes else [file.new_path])
    loaded = {path for runs in pools for run in runs for path in run.loaded}
    return sorted(filter(file_kinds.is_code, changed - loaded))


def _active_above(workspace: Workspace, series: StoredSeries) -> Iterator[StoredSeries]:
    for name in load.children_of(workspace, series.name):
        try:
            child = load.load_series(workspace, name)
        except InputError:  # a command on that series reports it
            continue
        if child.settings.state == "active":
            yield child
            yield from _active_above(workspace, child)


def _stack_entry(workspace: Workspace, series: StoredSeries, place: StackPlace) -> StackEntry:
    settings = series.settings
    title, _ = load.title_and_prose(series, load.load_prose(workspace, series))
    link = str(settings.pull_request or "")
    shown = f"#{link}" if link.isdecimal() else link or None
    helped = settings.ai_assisted or ai_trailers(patch.message for patch in series.patches.values())
    return StackEntry(series.name, title, shown, place, settings.state, bool(helped))
