"""Carry out a plan. Each step shows on the forge, so the next plan goes on after a failure."""

import time
from dataclasses import dataclass

from msgspec import structs

from upstreamer.adapters.forge.client import RefusedError
from upstreamer.adapters.forge.replies import Pull, Repo
from upstreamer.adapters.store import published, tomlfile
from upstreamer.base import files
from upstreamer.model.errors import ConflictError, UnavailableError
from upstreamer.model.revisions import digest
from upstreamer.ops import forges
from upstreamer.ops.context import Context
from upstreamer.ops.publish import body, commits
from upstreamer.ops.publish.plan import Plan

_FORK_WAITS = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)  # GitHub says five minutes at most


@dataclass(frozen=True)
class Sent:
    pull: Pull
    head: str
    notes: list[str]


def send(context: Context, plan: Plan) -> Sent:
    workspace, name, to = context.workspace, plan.draft.subject.series.name, plan.target
    head = commits.make(plan.built, plan.sender, plan.steps)
    # Written first: the forge may do what it is asked, and its reply be lost.
    record = published.read(workspace, name)
    runs = [run.id for each in plan.draft.judgements for run in each.cited]
    record = structs.replace(
        record,
        heads=tuple(dict.fromkeys([*record.heads, head])),
        cited=tuple(dict.fromkeys([*record.cited, *runs])),
    )
    published.write(workspace, name, record)

    fork = to.fork or _fork(context, plan)
    if plan.pushes:
        remote = forges.remote(plan.forge, plan.built.repository, fork)
        # The plan does not see a fork that has another name, though an earlier run pushed there.
        found = plan.found if to.fork else remote.fetch(f"refs/heads/{to.branch}")
        if not to.fork and found not in (None, *record.heads):
            raise ConflictError(
                f"your fork {fork.full_name} has a branch {to.branch}, which was left alone",
                f"Run the command again with --fork {fork.full_name}, to see what is there.",
            )
        remote.push(head, to.branch, found)
    pull, written, notes = _write(context, plan, fork, head)

    if plan.actions or record.pull is None or record.pull.url != pull.html_url:
        # Reviews and checks are about the commits before; `status --sync` gets the new ones.
        seen = structs.replace(forges.as_synced(pull), head=head)
        record = structs.replace(record, pull=seen)
    published.write(workspace, name, structs.replace(record, revisions=written.revisions))
    if plan.draft.subject.series.settings.pull_request not in (pull.html_url, pull.number):
        path, link = workspace.series_file(name), {"pull_request": pull.html_url}
        tomlfile.edit(path, workspace.label(path), lambda table: tomlfile.assign(table, link))
        others = (each for each in plan.draft.subject.stack if each.place != "this")
        notes += [
            f"publish {each.name} again, so that its body names this pull request"
            for each in others
            if each.pull_request
        ]
    return Sent(pull, head, notes)


def _fork(context: Context, plan: Plan) -> Repo:
    try:
        fork = plan.forge.fork()
    except RefusedError as error:
        error.hint = "If you have a fork under another name, give it with --fork OWNER/NAME."
        raise
    remote = forges.remote(plan.forge, plan.built.repository, fork)
    for seconds in _FORK_WAITS:
        if remote.answers():
            return fork
        context.say(f"waiting for the fork {fork.full_name}")
        time.sleep(seconds)
    raise UnavailableError(f"the fork {fork.full_name} does not answer", "Run the command again.")


def _write(
    context: Context, plan: Plan, fork: Repo, head: str
) -> tuple[Pull, body.Written, list[str]]:
    workspace, forge, to = context.workspace, plan.forge, plan.target
    # Read again, since people go on writing while the user reads the plan.
    pull = to.pull and forge.pull(to.pull.number)
    written, notes = body.compose(workspace, plan.draft, pull, head), []
    if pull is None:
        fields = {"title": written.title, "body": written.body, "draft": plan.request.draft}
        pull = forge.create(fork, to.branch, to.base, fields)
        notes += ["this forge cannot open a draft"] * (plan.request.draft and not pull.draft)
    elif written.changes:
        if written.replaces_edits:
            old = (pull.body or "").encode(errors="replace")
            copy = (
                workspace.state / "replaced" / f"{plan.draft.subject.series.name}-{digest(old)}.md"
            )
            files.write_atomic(copy, old)
            notes.append(f"the body with those edits is in {workspace.label(copy)}")
        pull = forge.update(pull, written.changes)
    return pull, written, notes
