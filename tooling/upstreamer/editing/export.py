"""Write a checkout's commits back as patch files."""

from dataclasses import dataclass, replace
from pathlib import Path

from upstreamer.base.errors import InputError, UnexportedError
from upstreamer.editing import transaction
from upstreamer.editing.apply import require_committed
from upstreamer.git.checkout import Checkout
from upstreamer.patches.patch import Patch
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import PATCH_LIMIT
from upstreamer.workspace.rewrite import Rewrite, name_patches


@dataclass(frozen=True)
class Exported:
    changed: bool
    patches: list[Path]
    written: list[Path]
    removed: list[Path]
    notes: list[str]


def export(context: Context, name: str) -> Exported:
    with context.editing(name) as series:
        checkout = Checkout(context.workspace.checkouts / name)
        require_committed(checkout, name)
        built = trees.build(context, series)
        head = checkout.head_to_export()
        _refuse_changed_files(checkout, head, name, built)
        commits = checkout.copy_commits(built.repository, built.base, head)
        patches, notes = storable(trees.as_patches(built.repository, commits, series.context))
        planned = Rewrite(series, name_patches(series, patches))
        new = replace(series, patches=planned.patches)
        rebuilt = trees.build_on(built.repository, built.pin, new)
        trees.require_same_files(rebuilt, built.base, head)
        notes += transaction.commit(
            context, planned, transaction.CommitsChange(built, rebuilt, head)
        )
        return _result(planned, [*notes, *trees.notes(new, rebuilt)])


def check(context: Context, name: str) -> Exported:
    """What `export` would change. With no checkout, as in CI, what it would right after `apply`."""
    with context.editing(name) as series:
        checkout = Checkout(context.workspace.checkouts / name)
        built = trees.build(context, series)
        commits, work = list(built.commits), []
        if checkout.exists:
            if unexported := checkout.unexported(built.repository, built.pin, built.tip):
                work = [f"the checkout has unexported changes: {'; '.join(unexported)}"]
            if checkout.made_from(built.tip) and not checkout.uncommitted():
                head = checkout.head_to_export()
                commits = checkout.copy_commits(built.repository, built.base, head)
        patches, notes = storable(trees.as_patches(built.repository, commits, series.context))
        result = _result(Rewrite(series, name_patches(series, patches)), [*work, *notes])
        return replace(result, changed=result.changed or bool(work))


def storable(patches: list[Patch]) -> tuple[list[Patch], list[str]]:
    for patch in patches:
        if len(patch.stored()) > PATCH_LIMIT:
            raise InputError(
                f"the commit {patch.subject!r} is too large for a patch: the limit is "
                f"{PATCH_LIMIT >> 20} MiB"
            )
    empty = [patch.subject for patch in patches if not patch.diff.files]
    notes = [f"left out {subject!r}, which changes nothing" for subject in empty]
    notes += filter(None, (patch.unsquashed for patch in patches))
    return [patch for patch in patches if patch.diff.files], notes


def _refuse_changed_files(
    checkout: Checkout, head: str, name: str, built: trees.SeriesCommits
) -> None:
    if checkout.made_from(built.tip) or checkout.holds(
        head, built.repository, built.pin, built.tip
    ):
        return
    raise UnexportedError(
        f"the patch files of {name} changed since `apply`, as after a git pull, and exporting "
        "would undo that",
        f"Nothing was touched. `upstreamer apply {name} --set-aside` keeps your commits on a "
        "branch and applies the new files; cherry-pick from there, and export again.",
    )


def _result(planned: Rewrite, notes: list[str]) -> Exported:
    series = planned.series
    patches, written, removed = (
        [series.folder / name for name in names]
        for names in (planned.patches, planned.written, planned.removed)
    )
    return Exported(planned.changes_patches, patches, written, removed, notes)
