"""Carries out a plan. Each step shows on the forge, so the next plan goes on after a failure."""

import time

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import ConflictError, InputError, UnavailableError
from upstreamer.evidence import published
from upstreamer.evidence.revisions import digest
from upstreamer.publish import body, sync
from upstreamer.publish.commits import make_commits
from upstreamer.publish.forge.interface import HostedRepository, PullRequest
from upstreamer.publish.plan import PublishPlan
from upstreamer.sharing.share import share
from upstreamer.workspace import tomlfile
from upstreamer.workspace.context import Context

_FORK_WAITS = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)  # GitHub says five minutes at most


def send(context: Context, plan: PublishPlan) -> tuple[PullRequest, str, list[str]]:
    """Returns the pull request, the commit that its branch is at, and notes for the user."""
    workspace, series, to = context.workspace, plan.description.series, plan.target
    head = make_commits(plan.built, plan.sender, plan.commits)
    # Recorded first: the forge may do what it is asked, and its reply be lost.
    share(context, series.name)
    record = published.read(workspace, series.name)
    runs = [run.id for judgement in plan.description.judgements for run in judgement.cited]
    heads, cited = dict.fromkeys([*record.heads, head]), dict.fromkeys([*record.cited, *runs])
    record = structs.replace(record, heads=tuple(heads), cited=tuple(cited))
    published.write(workspace, series.name, record)

    fork = to.fork or _make_fork(context, plan)
    if "push" in plan.actions:
        remote = plan.forge.remote(plan.built.repository, fork)
        # The plan does not see a fork that has another name, though an earlier run pushed there.
        old_head = plan.old_head if to.fork else remote.fetch(f"refs/heads/{to.branch}")
        if not to.fork and old_head not in (None, *heads):
            raise ConflictError(
                f"your fork {fork.name} has a branch {to.branch}, which was left alone",
                f"Run the command again with --fork {fork.name}, to see what is there.",
            )
        remote.push(head, to.branch, old_head)

    # Read again, since people go on writing while the user reads the plan.
    pull = plan.forge.pull(to.pull.number) if to.pull else None
    text, notes = body.compose(plan.description, pull, plan.forge.upstream.url, head), []
    if pull is None:
        pull = plan.forge.create(
            fork, to.branch, to.base, text.title, text.body, plan.options.draft
        )
        if plan.options.draft and not pull.is_draft:
            notes.append("this forge cannot open a draft")
    elif text.is_new_title or text.is_new_body:
        if text.replaces_edits:
            edited = pull.body.encode(errors="replace")
            copy = workspace.state / "replaced" / f"{series.name}-{digest(edited)}.md"
            files.write_atomic(copy, edited)
            notes.append(f"the body with those edits is in {workspace.label(copy)}")
        new_title = text.title if text.is_new_title else None
        pull = plan.forge.update(pull.number, new_title, text.body if text.is_new_body else None)

    if plan.actions or record.pull is None or record.pull.url != pull.url:
        # Reviews and checks are about the commits before; `status --sync` gets the new ones.
        record = structs.replace(record, pull=structs.replace(sync.as_record(pull), head=head))
    record = structs.replace(record, revisions=text.revisions)
    published.write(workspace, series.name, record)
    if series.settings.pull_request not in (pull.url, pull.number):
        path, link = workspace.series_file(series.name), {"pull_request": pull.url}
        tomlfile.edit(path, workspace.label(path), lambda table: tomlfile.assign(table, link))
        notes += [
            f"publish {entry.name} again, so that its body names this pull request"
            for entry in plan.description.variables.stack
            if entry.place != "this" and entry.pull_request
        ]
    published.share(workspace, series.name, record)
    return pull, head, notes


def _make_fork(context: Context, plan: PublishPlan) -> HostedRepository:
    try:
        fork = plan.forge.fork()
    except InputError as error:
        error.hint = "If you have a fork under another name, give it with --fork OWNER/NAME."
        raise
    for seconds in _FORK_WAITS:
        if plan.forge.remote(plan.built.repository, fork).answers():
            return fork
        context.say(f"waiting for the fork {fork.name}")
        time.sleep(seconds)
    raise UnavailableError(f"the fork {fork.name} does not answer", "Run the command again.")
