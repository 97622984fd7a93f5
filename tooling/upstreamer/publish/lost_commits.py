"""Refuses a push that would remove someone's work from a pull request's branch.

A push replaces the whole branch, so each commit that it would remove must be accounted for:

- The series has the very same change and message, on this pin or a later one.
- Or this workspace once had the commit and has revised it since. It was pushed or imported here,
  or its patch is in the workspace's git history. Even so, another person's commit must live on in
  some form, since a workspace can also go back, as with `git stash`.
"""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from upstreamer.base.errors import ConflictError
from upstreamer.base.names import COMMIT_ID
from upstreamer.evidence import published
from upstreamer.git import outgoing
from upstreamer.git.apply import apply_diff
from upstreamer.git.command import git
from upstreamer.git.merge import open_merger
from upstreamer.git.outgoing import ExistingCommit, Sender
from upstreamer.patches.diff import Diff
from upstreamer.patches.patch import Patch, parse_patches
from upstreamer.publish.body_block import parse_body
from upstreamer.publish.commits import PlannedCommit
from upstreamer.publish.forge.interface import PullRequest
from upstreamer.upstream.trees import SeriesCommits
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import Workspace

_MOST_NAMED = 10


@dataclass
class ForcePush:
    workspace: Workspace
    series: StoredSeries
    built: SeriesCommits
    sender: Sender
    planned: Sequence[PlannedCommit]
    head: str  # of the branch that is to be replaced
    base_tip: str  # of the upstream's branch

    def refuse_loss(self, pull: PullRequest | None) -> None:
        kept = [commit.existing for commit in self.planned if commit.existing]
        recorded = published.read(self.workspace, self.series.name).heads
        unrecorded = self._commits_above(*kept, *recorded)
        if unseen := [commit for commit in unrecorded if not self._has_had(commit)]:
            way = self._how_to_keep(unseen, pull) if pull else "Choose another --branch"
            raise self._refusal("commits that this workspace has never had", unseen, way)
        if dropped := list(filter(self._drops_another_persons, self._commits_above(*kept))):
            what = "other people's commits that the series no longer has"
            raise self._refusal(what, dropped, "Restore their patches, as with `git pull`")

    def _commits_above(self, *ends: str) -> list[ExistingCommit]:
        without = [self.base_tip, *filter(COMMIT_ID.fullmatch, ends)]
        return outgoing.commits_of(self.built.repository, self.head, without)

    @cached_property
    def _newer_base(self) -> str | None:
        """The upstream commit that the branch starts from, if the pin does not contain it."""
        repository = self.built.repository
        base = repository.git("merge-base", self.head, self.base_tip, check=False).text
        return base if base and not repository.is_ancestor(base, self.built.pin) else None

    @cached_property
    def _past_patches(self) -> list[Patch]:
        """Every version of this upstream's patches in the workspace's own git history."""
        folder, patches = self.workspace.patches / self.series.upstream_name, list[Patch]()
        walk = ("rev-list", "--objects", "--full-history", "HEAD", "--", ".")
        rows = git(folder, *walk, as_user=True, check=False).stdout.splitlines()
        if blobs := b"".join(row.split()[0] + b"\n" for row in rows if row.endswith(b".patch")):
            contents = io.BytesIO(
                git(folder, "cat-file", "--batch", stdin=blobs, as_user=True).stdout
            )
            for header in contents:
                with suppress(ValueError):  # someone once committed a damaged file
                    patches += parse_patches(contents.read(int(header.split()[2]) + 1)[:-1])
        return patches

    def _has_had(self, commit: ExistingCommit) -> bool:
        if self._newer_base or len(commit.parents) != 1:
            return False
        below = self.built.pin
        for patch, tree, _ in self.planned:
            is_rebased = _has_message_of(commit, patch) and self._picked(commit, below) == tree
            if is_rebased or self._is_made_from(commit, patch):
                return True
            below = tree
        has_landed = self._is_part_of(commit, self.built.pin)
        return has_landed or any(self._is_made_from(commit, old) for old in self._past_patches)

    def _drops_another_persons(self, commit: ExistingCommit) -> bool:
        theirs = self.built.repository.as_patch(commit.id, Diff())
        if {theirs.email, commit.committer} == {self.sender.email}:
            return False
        # An amended commit keeps its author, and its date or its subject.
        by_them = (patch for patch, _, _ in self.planned if _has_author_of(commit, patch))
        if any(patch.date == theirs.date or patch.subject == theirs.subject for patch in by_them):
            return False
        return not (len(commit.parents) == 1 and self._is_part_of(commit, self.built.tip))

    def _is_made_from(self, commit: ExistingCommit, patch: Patch) -> bool:
        with suppress(ConflictError):
            return _has_message_of(commit, patch) and commit.tree == apply_diff(
                self.built.repository, commit.parents[0], patch.diff
            )
        return False

    def _is_part_of(self, commit: ExistingCommit, revision: str) -> bool:
        """Whether the commit changes something, and `revision` has that change already."""
        tree_of = self.built.repository.tree_of
        is_empty = commit.tree == tree_of(commit.parents[0])
        return not is_empty and self._picked(commit, revision) == tree_of(revision)

    def _picked(self, commit: ExistingCommit, onto: str) -> str | None:
        """The tree that a cherry-pick would give, or None on a conflict."""
        repository = self.built.repository
        parent, onto = repository.tree_of(commit.parents[0]), repository.tree_of(onto)
        with open_merger(repository, follow_folders=True) as merger:
            return merger.merge(parent, onto, commit.tree).tree

    def _how_to_keep(self, unseen: Sequence[ExistingCommit], pull: PullRequest) -> str:
        name, ways = self.series.name, []
        pushed_by_hand = self._commits_above(parse_body(pull.body).stamp.head)
        if any(commit not in pushed_by_hand for commit in unseen):
            ways.append("bring this workspace up to date with the one that published them")
        if base := self._newer_base:
            ways.append(f"follow its base with `upstreamer rebase {name} --onto {base}`")
        if any(commit in pushed_by_hand for commit in unseen):
            ways.append(f"take them in with `upstreamer import {name} --pr {pull.url}`")
        return f"To keep them, {'; and '.join(ways)}"

    def _refusal(self, what: str, commits: Sequence[ExistingCommit], way: str) -> ConflictError:
        named = [
            f"{commit.id[:12]} {self.built.repository.subject(commit.id)!r} by {commit.author}"
            for commit in commits[-_MOST_NAMED:]
        ]
        if len(commits) > _MOST_NAMED:
            named.append(f"and {len(commits) - _MOST_NAMED} earlier ones")
        return ConflictError(
            f"the branch has {what}: {'; '.join(named)}",
            f"Nothing was touched. {way}. If the series holds all of them that it should, "
            f"--supersede {self.head[:12]} replaces them.",
        )


def _has_author_of(commit: ExistingCommit, patch: Patch) -> bool:
    """A patch that has no author is sent in the name of whoever publishes it."""
    return commit.author.endswith(f"<{patch.email}>") or not outgoing.has_author(patch)


def _has_message_of(commit: ExistingCommit, patch: Patch) -> bool:
    """Whether the author and the message agree, apart from the sign-off that each sender adds."""
    sent, stored = (
        re.sub(r"(?m)^Signed-off-by: .*", "", m) for m in (commit.message, patch.message)
    )
    return _has_author_of(commit, patch) and sent.split() == stored.split()
