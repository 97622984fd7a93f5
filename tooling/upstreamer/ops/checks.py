"""What must hold before a series is sent: its proof, and the upstream's own rules."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from upstreamer.adapters.compiled import as_text
from upstreamer.adapters.forge.address import repository_of
from upstreamer.adapters.git import outgoing
from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.git.command import LOCATION
from upstreamer.adapters.launch.tokens import without_tokens
from upstreamer.adapters.render.description import BODY_LIMIT
from upstreamer.adapters.render.private import without_secrets
from upstreamer.adapters.render.redact import without_local_paths
from upstreamer.adapters.store.series import load_series
from upstreamer.base import files, process
from upstreamer.model.conventions import LONGEST_TITLE, is_signed_off, issue_numbers
from upstreamer.model.errors import CheckError, UnavailableError, UpstreamerError
from upstreamer.ops import describe, trees
from upstreamer.ops.context import Context
from upstreamer.ops.describe import Described, Draft

Status = Literal["ok", "warning", "failed", "unavailable"]
_NO_SUCH_COMMAND = 127


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str


@dataclass(frozen=True)
class Leave:
    """What the user has asked for on the command line."""

    unproven: bool = False
    sign_off: bool = False


def describe_and_check(context: Context, name: str, leave: Leave) -> tuple[Described, list[Check]]:
    context.workspace.require_series(name)
    with context.working(), context.workspace.lock(name, context.say):
        draft = describe.draft(context, load_series(context.workspace, name))
        return describe.write(context, draft), check(context, draft, leave)


def check(context: Context, draft: Draft, leave: Leave) -> list[Check]:
    found = [*_evidence(draft, leave), _title(draft), *_rules(context, draft, leave)]
    found += _private(draft)
    if (excess := len(draft.text(context.workspace, (), BODY_LIMIT)) - BODY_LIMIT) > 0:
        said = f"even without logs, the body is {excess} characters too long"
        found.append(Check("size", "failed", said))
    found += [Check(name, "warning", said) for name, said in draft.warnings.items()]
    return [*found, _lint(context, draft)] if draft.conventions.lint else found


def refusal(checks: list[Check]) -> UpstreamerError | None:
    for status, kind in (("failed", CheckError), ("unavailable", UnavailableError)):
        if bad := [each for each in checks if each.status == status]:
            said = (f"{each.name}: {each.detail.splitlines()[0]}" for each in bad)
            return kind(f"it is not ready to send: {'; '.join(said)}")
    return None


def linked_issues(draft: Draft) -> list[int]:
    series = draft.subject.series
    repository = repository_of(series.upstream.git, draft.conventions)
    return issue_numbers(series.settings.issues, draft.subject.prose, repository)


def _either(name: str, holds: bool, good: str, bad: str) -> Check:
    return Check(name, "ok", good) if holds else Check(name, "failed", bad)


def _evidence(draft: Draft, leave: Leave) -> Iterator[Check]:
    subject, settings = draft.subject, draft.subject.series.settings
    verdicts = ", ".join(f"{each.validation.name} {each.verdict}" for each in draft.judgements)
    if subject.result == "unproven" and leave.unproven:
        yield Check("proven", "warning", f"it is unproven, and its body says so first ({verdicts})")
    else:
        way = "; --allow-unproven sends it so" if subject.result == "unproven" else ""
        bad = f"it is {subject.result} ({verdicts}){way}"
        yield _either("proven", subject.result == "proven", verdicts, bad)
    if otherwise := [each.validation.name for each in subject.validations if each.fails_otherwise]:
        yield Check("overrides", "warning", f"{', '.join(otherwise)} fails with other settings")
    if settings.state != "active":
        yield Check("state", "failed", f"the series is {settings.state}")
    for each in subject.stack:
        if each.place == "below" and each.state != "active":
            said = f"{each.name} is {each.state}, and its commits go out with this one"
            yield Check("state", "warning", said)
    if not settings.patches:
        yield Check("patches", "failed", "the series has no patch")


def _title(draft: Draft) -> Check:
    title, rules = draft.subject.title, draft.conventions
    if len(title) > LONGEST_TITLE:
        return Check("title", "failed", f"it has more than {LONGEST_TITLE} characters")
    form = repr(rules.title_example) if rules.title_example else f"the regex {rules.title}"
    bad = f"{title!r} is not like {form}: start description.md with '# TITLE'"
    return _either("title", rules.accepts_title(title), title, bad)


def _rules(context: Context, draft: Draft, leave: Leave) -> Iterator[Check]:
    rules, series = draft.conventions, draft.subject.series
    upstream, credited = series.upstream_name, draft.subject.ai_trailers
    if rules.needs_issue:
        numbers = ", ".join(f"#{each}" for each in linked_issues(draft))
        bad = f"{upstream} wants one of its own issues named: add it to `issues` in series.toml"
        yield _either("issue", bool(numbers), numbers, bad)
    if credited and series.settings.ai_assisted is False:
        yield Check("ai", "failed", f"ai_assisted is false, but a commit says {credited[0]!r}")
    elif rules.needs_ai_statement:
        is_known = series.settings.ai_assisted is not None or credited
        way = "your template leaves it out" if is_known else "set ai_assisted to true or false"
        bad = f"{upstream} wants to know of AI help: {way}"
        yield _either("ai", draft.states_ai_help, "the body says whether an AI model helped", bad)
    elif (series.settings.ai_assisted or credited) and not draft.states_ai_help:
        yield Check("ai", "warning", "an AI model helped, and your template leaves that out")
    if rules.needs_sign_off:
        patches = (*series.below.values(), *series.patches.values())
        lacking = [each.subject for each in patches if not is_signed_off(each.message)]
        holds = not lacking or leave.sign_off or outgoing.signs_off(context.workspace.root)
        bad = f"{', '.join(map(repr, lacking))} has none: give --signoff, or set format.signOff"
        yield _either("sign-off", holds, "every commit will have one", bad)


def _private(draft: Draft) -> Iterator[Check]:
    """Commits are pushed as they are, whatever is cut from the body."""
    series = draft.subject.series
    for patch in (*series.below.values(), *series.patches.values()):
        lines = (line for file in patch.diff.files for hunk in file.hunks for line in hunk.lines)
        added = b"".join(line for line in lines if line[:1] == b"+").decode(errors="replace")
        if without_secrets(added) != added:
            yield Check("private", "warning", f"{patch.subject!r} adds what looks like a secret")
        if without_local_paths(patch.message, draft.places) != patch.message:
            said = f"the message of {patch.subject!r} has a local path or a secret"
            yield Check("private", "warning", said)


def _lint(context: Context, draft: Draft) -> Check:
    """In a git checkout of its own, since linters ask git and rewrite files."""
    rules, command = draft.conventions, as_text(draft.conventions.lint)
    built = trees.build(context, draft.subject.series)
    if rules.lint_needs and not built.repository.entries(built.tip, [rules.lint_needs]):
        return Check("lint", "warning", f"not run, since the tree has no {rules.lint_needs}")
    context.say(f"{draft.subject.series.name}: {command}")
    with files.scratch(context.cache.scratch) as folder:
        checkout = Checkout(folder / "tree")
        checkout.create(built.repository, built.pin, built.base, built.tip)
        env = {key: value for key, value in os.environ.items() if key not in LOCATION}
        env = without_tokens({**env, "UPSTREAMER_BASE": built.base})
        shell = process.guarded(["/bin/sh", "-c", command])
        finished = process.run(shell, env=env, cwd=checkout.path)
        changed = checkout.git("diff", "--name-only", built.tip).text.split("\n")
    output = (finished.stdout + finished.stderr).decode(errors="replace").strip().splitlines()
    if finished.code != 0:
        status: Status = "unavailable" if finished.code == _NO_SUCH_COMMAND else "failed"
        return Check(
            "lint", status, "\n".join([f"`{command}` exits {finished.code}", *output[-30:]])
        )
    return _either("lint", not any(changed), command, f"`{command}` changes {', '.join(changed)}")
