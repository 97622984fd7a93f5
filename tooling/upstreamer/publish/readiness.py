"""What must hold before a series is sent: its proof, and the upstream's own rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base.errors import CheckError, UnavailableError, UpstreamerError
from upstreamer.describe.describe import Description
from upstreamer.describe.render import BODY_LIMIT
from upstreamer.describe.variables import TemplateVariables
from upstreamer.git import outgoing
from upstreamer.publish import linters
from upstreamer.publish.forge.address import repository_of
from upstreamer.publish.linters import CheckStatus
from upstreamer.workspace.context import Context
from upstreamer.workspace.conventions import LONGEST_TITLE, is_signed_off, issue_numbers
from upstreamer.workspace.load import load_series

_Finding = tuple[str, CheckStatus, str]


@dataclass(frozen=True)
class ReadinessCheck:
    name: str
    status: CheckStatus
    detail: str


@dataclass(frozen=True)
class Waivers:
    """The options of the command line that let a failing check pass."""

    unproven: bool = False
    sign_off: bool = False
    secrets: bool = False


def describe_and_check(
    context: Context, name: str, waivers: Waivers
) -> tuple[Path, TemplateVariables, list[ReadinessCheck]]:
    context.workspace.require_series(name)
    with context.working(), context.workspace.lock(name, context.say):
        description = Description(context, load_series(context.workspace, name))
        return description.write(), description.variables, check(context, description, waivers)


def check(context: Context, description: Description, waivers: Waivers) -> list[ReadinessCheck]:
    findings = [
        *_evidence(description, waivers),
        *_upstream_rules(context, description, waivers),
        *_private_content(description, waivers),
    ]
    if (excess := len(description.text()) - BODY_LIMIT) > 0:
        detail = f"even without logs, the body is {excess} characters too long"
        findings.append(("size", "failed", detail))
    findings += [(name, "warning", detail) for name, detail in description.warnings.items()]
    findings += linters.run(context, description.series, description.conventions)
    return [ReadinessCheck(*finding) for finding in findings]


def refusal(checks: list[ReadinessCheck]) -> UpstreamerError | None:
    for status, error_type in (("failed", CheckError), ("unavailable", UnavailableError)):
        if unmet := [check for check in checks if check.status == status]:
            reasons = (f"{check.name}: {check.detail.splitlines()[0]}" for check in unmet)
            return error_type(f"it is not ready to send: {'; '.join(reasons)}")
    return None


def _either(name: str, holds: object, good: str, bad: str) -> _Finding:
    return (name, "ok", good) if holds else (name, "failed", bad)


def _evidence(description: Description, waivers: Waivers) -> Iterator[_Finding]:
    variables, settings = description.variables, description.series.settings
    result, validations = variables.result, variables.validations
    verdicts = ", ".join(f"{facts.validation.name} {facts.verdict}" for facts in validations)
    if result == "unproven" and waivers.unproven:
        yield "proven", "warning", f"it is unproven, and its body says so first ({verdicts})"
    else:
        way = "; --allow-unproven sends it so" if result == "unproven" else ""
        yield _either("proven", result == "proven", verdicts, f"it is {result} ({verdicts}){way}")
    if names := [facts.validation.name for facts in validations if facts.fails_otherwise]:
        yield "overrides", "warning", f"{', '.join(names)} fails with other settings"
    if settings.state != "active":
        yield "state", "failed", f"the series is {settings.state}"
    for entry in variables.stack:
        if entry.place == "below" and entry.state != "active":
            detail = f"{entry.name} is {entry.state}, and its commits go out with this one"
            yield "state", "warning", detail
    if not settings.patches:
        yield "patches", "failed", "the series has no patch"
    for patch in description.series.stack.values():
        if patch.unsquashed:
            yield "patches", "failed", patch.unsquashed


def _upstream_rules(
    context: Context, description: Description, waivers: Waivers
) -> Iterator[_Finding]:
    rules, series, variables = description.conventions, description.series, description.variables
    if len(title := variables.title) > LONGEST_TITLE:
        yield "title", "failed", f"it has more than {LONGEST_TITLE} characters"
    else:
        form = repr(rules.title_example) if rules.title_example else f"the regex {rules.title}"
        bad = f"{title!r} is not like {form}: start description.md with '# TITLE'"
        yield _either("title", rules.accepts_title(title), title, bad)

    upstream = series.upstream_name
    if rules.needs_issue:
        repository = repository_of(series.upstream.git, rules)
        issues = issue_numbers(series.settings.issues, variables.prose, repository)
        bad = f"{upstream} wants one of its own issues named: add it to `issues` in series.toml"
        yield _either("issue", issues, ", ".join(f"#{number}" for number in issues), bad)

    declared, credited = series.settings.ai_assisted, variables.ai_trailers
    if credited and declared is False:
        yield "ai", "failed", f"ai_assisted is false, but a commit says {credited[0]!r}"
    elif rules.needs_ai_statement:
        is_known = declared is not None or credited
        way = "your template leaves it out" if is_known else "set ai_assisted to true or false"
        bad = f"{upstream} wants to know of AI help: {way}"
        yield _either(
            "ai", description.states_ai_help, "the body says whether an AI model helped", bad
        )
    elif (declared or credited) and not description.states_ai_help:
        yield "ai", "warning", "an AI model helped, and your template leaves that out"

    if rules.needs_sign_off:
        patches = series.stack.values()
        lacking = [patch.subject for patch in patches if not is_signed_off(patch.message)]
        holds = not lacking or waivers.sign_off or outgoing.signs_off(context.workspace.root)
        bad = f"{', '.join(map(repr, lacking))} has none: give --signoff, or set format.signOff"
        yield _either("sign-off", holds, "every commit will have one", bad)


def _private_content(description: Description, waivers: Waivers) -> Iterator[_Finding]:
    """Commits are pushed as they are: redaction applies only to the body."""
    series, redactor = description.series, description.redactor
    for patch in series.stack.values():
        lines = (line for file in patch.diff.files for hunk in file.hunks for line in hunk.lines)
        added = b"".join(line for line in lines if line[:1] == b"+").decode(errors="replace")
        subject = redactor.cleaner.written(patch.subject)
        if any(redactor.cleaner.written(text) != text for text in (added, patch.message)):
            detail = f"{subject!r} holds what looks like a secret"
            if waivers.secrets:
                yield "private", "warning", detail
            else:
                yield "private", "failed", f"{detail}: remove it, or give --allow-secrets"
        elif redactor.written(patch.message) != patch.message:
            yield "private", "warning", f"the message of {subject!r} has a local path"
