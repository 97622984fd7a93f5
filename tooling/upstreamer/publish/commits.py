"""The commits that go to the fork: the validated trees, in the user's name."""

from collections.abc import Sequence
from typing import NamedTuple

from upstreamer.git import outgoing
from upstreamer.git.outgoing import ExistingCommit, Sender
from upstreamer.patches.patch import Patch
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.workspace.load import StoredSeries


class PlannedCommit(NamedTuple):
    patch: Patch
    tree: str
    existing: str | None  # the same commit, if the fork has it already


def plan_commits(
    series: StoredSeries, built: SeriesCommits, sender: Sender, on_forge: Sequence[ExistingCommit]
) -> list[PlannedCommit]:
    """Existing commits are kept, so that a second run changes nothing and a stack shares them.

    Of two that are alike, the later one in `on_forge` is kept.
    """
    reusable = {
        (commit.parents, commit.tree, commit.author, commit.message): commit.id
        for commit in on_forge
        if commit.is_signed or not sender.signs or commit.committer != sender.email
    }
    local = outgoing.commits_of(built.repository, built.tip, [built.pin])
    planned: list[PlannedCommit] = []
    for patch, commit in zip(
        [*series.below.values(), *series.patches.values()], local, strict=True
    ):
        parent = str(planned[-1].existing) if planned else built.pin
        # The local commit has the author as git spells it: it trims the dot from "Jr.".
        author = commit.author if outgoing.has_author(patch) else f"{sender.name} <{sender.email}>"
        existing = reusable.get(((parent,), commit.tree, author, sender.message(patch)))
        planned.append(PlannedCommit(patch, commit.tree, existing))
    return planned


def make_commits(built: SeriesCommits, sender: Sender, planned: Sequence[PlannedCommit]) -> str:
    head = built.pin
    for patch, tree, existing in planned:
        head = existing or outgoing.commit(built.repository, sender, patch, tree, head)
    return head
