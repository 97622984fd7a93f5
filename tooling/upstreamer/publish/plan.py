"""Works out what publishing would do. Nothing on the forge changes here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import CheckError, InputError, StaleError, UpstreamerError
from upstreamer.base.names import as_input_error, check_branch, check_repository
from upstreamer.describe.describe import Description
from upstreamer.editing.apply import refuse_unexported
from upstreamer.git import outgoing
from upstreamer.git.checkout import Checkout
from upstreamer.git.outgoing import ExistingCommit, Sender
from upstreamer.publish import body, readiness, similar, sync, target
from upstreamer.publish.commits import PlannedCommit, plan_commits
from upstreamer.publish.forge import open_forge
from upstreamer.publish.forge.interface import Forge
from upstreamer.publish.lost_commits import ForcePush
from upstreamer.publish.token_rights import refuse_weak_token
from upstreamer.upstream import trees
from upstreamer.upstream.side_trees import side_trees
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries

_OVERTAKEN = {
    "landed": "has this change already",
    "edited": "took this change already, and has edited it since",
    "partly-landed": "has a part of this change already",
    "conflict": "has moved on, and conflicts with this change",
}


@dataclass(frozen=True)
class PublishOptions:
    waivers: readiness.Waivers = field(default_factory=readiness.Waivers)
    draft: bool = False
    fork: str | None = None
    branch: str | None = None
    base: str | None = None
    supersede: str | None = None


@dataclass(frozen=True)
class PublishPlan:
    description: Description
    options: PublishOptions
    forge: Forge
    target: target.Target
    built: SeriesCommits
    sender: Sender
    commits: list[PlannedCommit]
    old_head: str | None  # of the fork's branch, if that exists
    text: body.PullText
    preview: Path
    similar: list[similar.SimilarPull]
    notes: list[str]

    @property
    def actions(self) -> list[str]:
        pushes = self.old_head is None or self.commits[-1].existing != self.old_head
        changes = pushes or self.text.is_new_title or self.text.is_new_body
        needed = {
            "fork": self.target.fork is None,
            "push": pushes,
            "open": self.target.pull is None,
            "update": self.target.pull is not None and changes,
        }
        return [action for action in needed if needed[action]]


@contextmanager
def checking(
    context: Context, name: str, options: PublishOptions
) -> Iterator[tuple[Description, list[readiness.ReadinessCheck]]]:
    """Check a series. It stays locked in the block, so that what was checked is what is sent."""
    with as_input_error():
        for branch in filter(None, [options.branch, options.base]):
            check_branch(branch)
        if options.fork is not None:
            check_repository(options.fork)
    with context.editing(name) as series:
        if (pin := series.settings.pin).file:
            base = options.base or target.usual_base(context, series)
            raise _not_on_branch(series, f"the release {pin.label}", base or "HEAD")
        built = trees.build(context, series)
        checkout = Checkout(context.workspace.checkouts / name)
        refuse_unexported(checkout, name, built, "then validate and publish")
        description = Description(context, series)
        for judgement in description.judgements:
            validated = {pair.after.tree for run in judgement.runs for pair in run.pairs} - {None}
            if validated and validated != {side_trees(series, built, judgement.validation)[1]}:
                raise StaleError(
                    f"{judgement.validation.name} ran on another tree than the patches give here",
                    "Remove its runs with `upstreamer clean --run ID`, and validate again.",
                )
        yield description, readiness.check(context, description, options.waivers)


def plan(context: Context, description: Description, options: PublishOptions) -> PublishPlan:
    workspace, series = context.workspace, description.series
    built, forge = trees.build(context, series), open_forge(context, series.upstream_name)
    sender = Sender.at(workspace.root, sign_off=options.waivers.sign_off)
    base = options.base or target.usual_base(context, series)
    to = target.find(forge, series, base, options.fork, options.branch)

    base_tip = forge.remote(built.repository, forge.upstream).fetch(f"refs/heads/{to.base}")
    if base_tip is None:
        raise InputError(f"{forge.upstream.name} has no branch {to.base}")
    if not built.repository.is_ancestor(built.pin, base_tip):  # it would carry others' commits too
        pin = f"{series.settings.pin.label}, which {to.base} does not contain"
        raise _not_on_branch(series, pin, to.base)
    old_head, on_forge = _fetch_stack(forge, description, built, to, base_tip)
    is_merged = bool(old_head and not to.pull and built.repository.is_ancestor(old_head, base_tip))
    target.refuse_upstream_branch(forge, to, is_merged)
    target.refuse_shared_pull(workspace, series, to)
    commits = plan_commits(series, built, sender, on_forge)
    if old_head and not (options.supersede and old_head.startswith(options.supersede)):
        ForcePush(workspace, series, built, sender, commits, old_head, base_tip).refuse_loss(
            to.pull
        )

    text = body.compose(description, to.pull, forge.upstream.url, commits[-1].existing or "")
    preview = workspace.rendered / series.name / "pull-request.md"
    files.write_atomic(preview, f"{text.body}\n".encode(errors="replace"))
    others, notes = similar.search(forge, description, built, to.pull)
    notes += _overtaken(context, series, to.base, base_tip)
    notes += _notes(description, options, to, text)
    planned = PublishPlan(
        description,
        options,
        forge,
        to,
        built,
        sender,
        commits,
        old_head,
        text,
        preview,
        others,
        notes,
    )
    refuse_weak_token(forge, to, built, planned.actions)
    return planned


def _not_on_branch(series: StoredSeries, pin: str, base: str) -> CheckError:
    hint = f"Run `upstreamer rebase {series.name} --onto {base} --validate` first."
    return CheckError(
        f"{series.name} was validated on {pin}, and only the validated tree is pushed",
        hint if series.upstream.git else f"Add `git` to upstream.toml. {hint}",
    )


def _fetch_stack(
    forge: Forge, description: Description, built: SeriesCommits, to: target.Target, base_tip: str
) -> tuple[str | None, list[ExistingCommit]]:
    """The branch's head, and the commits of the stack's pull requests, the lowest one's last."""
    if to.fork is None:
        return None, []
    clone, stack = built.repository, description.variables.stack
    old_head = forge.remote(clone, to.fork).fetch(f"refs/heads/{to.branch}")
    heads = [] if stack else [old_head]
    for entry in reversed(stack):
        if entry.place == "this":
            heads.append(old_head)
        elif link := entry.pull_request:
            heads.append(forge.fetch_pull(clone, forge.upstream, forge.address.locate(link)[1]))
    listed = (outgoing.commits_of(clone, head, [base_tip]) for head in heads if head)
    return old_head, [commit for commits in listed for commit in commits]


def _overtaken(context: Context, series: StoredSeries, base: str, base_tip: str) -> list[str]:
    """The runs were made on the pin, but the pull request is read against the branch as it is."""
    if base_tip == series.settings.pin.commit:
        return []
    try:
        outcome = sync.rebased_onto(context, series, base_tip).outcome
    except UpstreamerError as error:
        return [f"whether it still fits {base} is not known: {error.message}"]
    # In a stack, a conflict may only mean that the series below has landed.
    if outcome not in _OVERTAKEN or (outcome == "conflict" and series.below):
        return []
    command = f"upstreamer rebase {series.name} --onto {base} --check"
    return [f"{base} {_OVERTAKEN[outcome]}: see `{command}`"]


def _notes(
    description: Description, options: PublishOptions, to: target.Target, text: body.PullText
) -> Iterator[str]:
    if text.replaces_edits:
        yield "someone edited the rendered text on the forge: it will be replaced, and a copy kept"
    if text.title != description.variables.title:
        yield f"someone gave it the title {text.title!r}, which stays until yours changes"
    if to.pull and options.draft and not to.pull.is_draft:
        yield "it is open already, and only the forge's own page can make it a draft"
    if to.pull and options.base not in (None, to.base):
        yield f"it stays a pull request to {to.base}: change that on the forge's own page"
    for entry in description.variables.stack:
        if entry.place == "below" and not entry.pull_request:
            yield f"{entry.name} has no pull request yet, and its commits go out with this one"
