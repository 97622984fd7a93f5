"""The commits that go to the fork: the validated trees, in the user's name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from upstreamer.adapters.git import outgoing
from upstreamer.adapters.git.outgoing import Content, Existing, Sender
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.model.errors import ConflictError, StaleError
from upstreamer.model.patch import Patch
from upstreamer.model.verdicts import Judgement
from upstreamer.ops import trees
from upstreamer.ops.trees import Built


@dataclass(frozen=True)
class Step:
    patch: Patch
    tree: str
    commit: str | None  # one that the fork has already


def require_validated(series: StoredSeries, built: Built, judgements: Sequence[Judgement]) -> None:
    """The runs recorded their trees, which hold these commits' files and any setup patches."""
    for each in judgements:
        ran = {pair.after.tree for run in each.runs for pair in run.pairs} - {None}
        if ran and ran != {trees.side_trees(series, built, each.validation)[1]}:
            raise StaleError(
                f"{each.validation.name} ran on another tree than the patches give here",
                "Remove its runs with `upstreamer clean --run ID`, and validate again.",
            )


def steps(
    series: StoredSeries, built: Built, sender: Sender, there: Sequence[Existing]
) -> list[Step]:
    """A commit that is there is kept, so that a second run changes nothing, and a stack's pull
    requests share their commits. Of two alike, the later in `there` wins."""
    usable: dict[Content, Existing] = {
        each.content: each
        for each in there
        if each.is_signed or not sender.signs or each.committer != sender.email
    }
    ours = outgoing.commits_of(built.repository, built.tip, [built.pin])
    found: list[Step] = []
    for patch, commit in zip([*series.below.values(), *series.patches.values()], ours, strict=True):
        parent = found[-1].commit if found else built.pin
        _, tree, as_git_spells_it, _ = commit.content  # it trims the dot from "Jr."
        author = (
            as_git_spells_it if outgoing.has_author(patch) else f"{sender.name} <{sender.email}>"
        )
        same = usable.get((str(parent), tree, author, sender.message(patch)))
        found.append(Step(patch, tree, same.id if same else None))
    return found


def make(built: Built, sender: Sender, planned: Sequence[Step]) -> str:
    head = built.pin
    for step in planned:
        head = step.commit or outgoing.commit(built.repository, sender, step.patch, step.tree, head)
    return head


def refuse_foreign(built: Built, found: str, ours: Collection[str], take: str) -> None:
    """`found` is the branch's commit. All that is not behind one of `ours` is someone else's."""
    if lost := outgoing.commits_of(built.repository, found, ours):
        said = [
            f"{each.id[:12]} {built.repository.subject(each.id)!r} by {each.content[2]}"
            for each in lost[-5:]
        ]
        raise ConflictError(
            f"the branch has commits that were not published from here: {'; '.join(said)}",
            f"Nothing was touched. {take}. If the series holds all of them that it should, "
            f"--supersede {found[:12]} replaces them.",
        )
