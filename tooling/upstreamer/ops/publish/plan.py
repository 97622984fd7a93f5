"""Work out what publishing would do. Nothing on the forge changes here."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from upstreamer.adapters.forge import block
from upstreamer.adapters.forge.api import Forge
from upstreamer.adapters.git import outgoing
from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.git.outgoing import Existing, Sender
from upstreamer.adapters.store import published
from upstreamer.adapters.store.conventions import conventions_of
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import files
from upstreamer.model.conventions import issue_numbers
from upstreamer.model.errors import CheckError, InputError, UpstreamerError
from upstreamer.model.names import as_input_error, check_branch, check_repository
from upstreamer.model.pin import COMMIT_ID
from upstreamer.ops import checks, describe, forges, sync, trees
from upstreamer.ops.apply import refuse_unexported
from upstreamer.ops.checks import Check, Leave
from upstreamer.ops.context import Context
from upstreamer.ops.describe import Draft
from upstreamer.ops.publish import body, commits, rivals, target
from upstreamer.ops.publish.commits import Step
from upstreamer.ops.publish.rivals import Rival
from upstreamer.ops.publish.target import Target
from upstreamer.ops.trees import Built


@dataclass(frozen=True)
class Request:
    leave: Leave = field(default_factory=Leave)
    draft: bool = False
    fork: str | None = None
    branch: str | None = None
    base: str | None = None
    supersede: str | None = None


@dataclass(frozen=True)
class Checked:
    draft: Draft
    checks: list[Check]


@dataclass(frozen=True)
class Plan:
    draft: Draft
    request: Request
    forge: Forge
    target: Target
    built: Built
    sender: Sender
    steps: list[Step]
    found: str | None  # the branch's commit now
    written: body.Written
    preview: Path
    rivals: list[Rival]
    notes: list[str]

    @property
    def pushes(self) -> bool:
        return self.found is None or self.steps[-1].commit != self.found

    @property
    def actions(self) -> list[str]:
        pull, changes = self.target.pull, self.written.changes
        wanted = {
            "fork": self.target.fork is None,
            "push": self.pushes,
            "open": pull is None,
            "update": pull is not None and (self.pushes or bool(changes)),
        }
        return [action for action, is_needed in wanted.items() if is_needed]


@contextmanager
def checking(context: Context, name: str, request: Request) -> Iterator[Checked]:
    """The series stays locked in the block, so that what was checked is what is sent."""
    with as_input_error():
        for value in filter(None, [request.branch, request.base]):
            check_branch(value)
        if request.fork is not None:
            check_repository(request.fork)
    with context.editing(name) as series:
        if (pin := series.settings.pin).file:
            base = request.base or conventions_of(context.workspace, series.upstream_name).base
            raise _not_on(series, f"the release {pin.label}", base or "HEAD")
        built = trees.build(context, series)
        checkout = Checkout(context.workspace.checkouts / name)
        refuse_unexported(checkout, name, built, "then validate and publish")
        draft = describe.draft(context, series)
        commits.require_validated(series, built, draft.judgements)
        yield Checked(draft, checks.check(context, draft, request.leave))


def plan(context: Context, draft: Draft, request: Request) -> Plan:
    workspace, series = context.workspace, draft.subject.series
    built, forge = trees.build(context, series), forges.open_forge(context, series)
    sender = Sender.at(workspace.root, sign_off=request.leave.sign_off)
    base = request.base or draft.conventions.base
    to = target.find(forge, series, base, request.fork, request.branch)
    tip = _base_tip(forge, series, built, to.base)

    found, there = _branches(forge, draft, built, to, tip)
    is_history = bool(found and not to.pull and built.repository.is_ancestor(found, tip))
    target.refuse_upstream_branch(forge, to, is_history=is_history)
    target.refuse_shared(workspace, series, to)
    steps = commits.steps(series, built, sender, there)
    if found and not (request.supersede and found.startswith(request.supersede)):
        heads, take = _own_heads(workspace, draft, to)
        ours = [*heads, tip, *(step.commit for step in steps if step.commit)]
        commits.refuse_foreign(built, found, [*filter(COMMIT_ID.fullmatch, ours)], take)

    written = body.compose(workspace, draft, to.pull, steps[-1].commit or "")
    preview = workspace.rendered / series.name / "pull-request.md"
    files.write_atomic(preview, f"{written.body}\n".encode(errors="replace"))
    own = {to.pull.number} if to.pull else set()
    for each in draft.subject.stack:
        with suppress(InputError):
            own.add(forge.address.pull(each.pull_request or "")[1])
    # Also the issues of other repositories, such as torch's.
    issues = issue_numbers(series.settings.issues, draft.subject.prose, None)
    similar, notes = rivals.search(forge, issues, built, own)
    notes += _overtaken(context, series, to.base, tip)
    notes += _notes(draft, request, to, written)
    return Plan(
        draft, request, forge, to, built, sender, steps, found, written, preview, similar, notes
    )


def _own_heads(workspace: Workspace, draft: Draft, to: Target) -> tuple[list[str], str]:
    """The published commits that a push may replace, and what to do about any others."""
    series = draft.subject.series
    heads = list(published.read(workspace, series.name).heads)
    if to.pull is None:
        return heads, "Choose another --branch"
    stamp = block.parse(to.pull.body).stamp
    sent = {each.lines for revision in stamp.revisions[-1:] for each in revision.patches}
    is_held = sent <= {each.lines for each in draft.revision.patches}
    # A fresh clone has no record, and so only the series' own link to go by.
    if stamp.head in heads or is_held or (series.settings.pull_request and not heads):
        take = f"Take them in with `upstreamer import {series.name} --pr {to.pull.html_url}`"
        return [*heads, stamp.head], take
    return heads, "Another workspace published them: bring this one up to date"


def _overtaken(context: Context, series: StoredSeries, base: str, tip: str) -> list[str]:
    """The runs were made on the pin, and the pull request is read against the branch as it is."""
    if tip == series.settings.pin.commit:
        return []
    try:
        outcome = sync.rebased_onto(context, series, tip).outcome
    except UpstreamerError as error:
        return [f"whether it still fits {base} is not known: {error.message}"]
    said = {
        "landed": "has this change already",
        "partly-landed": "has a part of this change already",
        "conflict": "has moved on, and conflicts with this change",
    }
    if series.below:  # that may only mean that the series below it has landed
        del said["conflict"]
    way = f"see `upstreamer rebase {series.name} --onto {base} --check`"
    return [f"{base} {said[outcome]}: {way}"] if outcome in said else []


def _base_tip(forge: Forge, series: StoredSeries, built: Built, base: str) -> str:
    tip = forges.remote(forge, built.repository, forge.upstream).fetch(f"refs/heads/{base}")
    if tip is None:
        raise InputError(f"{forge.upstream.full_name} has no branch {base}")
    # Otherwise the pull request would carry other people's commits too.
    if not built.repository.is_ancestor(built.pin, tip):
        raise _not_on(series, f"{series.settings.pin.label}, which {base} does not contain", base)
    return tip


def _not_on(series: StoredSeries, pin: str, base: str) -> CheckError:
    way = f"Run `upstreamer rebase {series.name} --onto {base} --validate` first."
    return CheckError(
        f"{series.name} was validated on {pin}, and only the validated tree is pushed",
        way if series.upstream.git else f"Add `git` to upstream.toml. {way}",
    )


def _branches(
    forge: Forge, draft: Draft, built: Built, to: Target, tip: str
) -> tuple[str | None, list[Existing]]:
    """The branch's commit; and the commits that the stack has in the fork, the lowest's last."""
    if to.fork is None:
        return None, []
    remote = forges.remote(forge, built.repository, to.fork)
    found = remote.fetch(f"refs/heads/{to.branch}")
    heads = [] if draft.subject.stack else [found]
    for each in reversed(draft.subject.stack):
        if each.place == "this":
            heads.append(found)
        elif each.pull_request:
            upstream = forges.remote(forge, built.repository, forge.upstream)
            heads.append(
                upstream.fetch(f"refs/pull/{forge.address.pull(each.pull_request)[1]}/head")
            )
    listed = (outgoing.commits_of(built.repository, head, [tip]) for head in heads if head)
    return found, [commit for each in listed for commit in each]


def _notes(draft: Draft, request: Request, to: Target, written: body.Written) -> Iterator[str]:
    if written.replaces_edits:
        yield "someone edited the rendered text on the forge: it will be replaced, and a copy kept"
    if written.title != draft.subject.title:
        yield f"someone gave it the title {written.title!r}, which stays until yours changes"
    if to.pull and request.draft and not to.pull.draft:
        yield "it is open already, and only the forge's own page can make it a draft"
    if to.pull and request.base not in (None, to.base):
        yield f"it stays a pull request to {to.base}: change that on the forge's own page"
    for each in draft.subject.stack:
        if each.place == "below" and not each.pull_request:
            yield f"{each.name} has no pull request yet, and its commits go out with this one"
