"""What storing a fix takes: the import path of a new upstream, and a series' new patches."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import InputError
from upstreamer.editing.apply import refuse_unexported
from upstreamer.editing.export import storable
from upstreamer.editing.transaction import CommitsChange
from upstreamer.evidence.revisions import changed_lines
from upstreamer.git.checkout import Checkout
from upstreamer.patches.patch import Patch
from upstreamer.prove.branch import Fix
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.rewrite import Rewrite, name_patches

_SOURCE_FOLDERS = ("src", "python", "lib")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def import_path(tree: Collection[str], changed: Sequence[str]) -> tuple[str, ...]:
    """The folders that a tree's packages lie in. A repository may hold several projects."""
    above = dict.fromkeys(parent for path in changed for parent in PurePosixPath(path).parents)
    projects = [
        folder for folder in above if any(str(folder / name) in tree for name in _PROJECT_FILES)
    ]
    roots = []
    for project in dict.fromkeys([*projects, PurePosixPath(".")]):
        for folder in (*(project / name for name in _SOURCE_FOLDERS), project):
            inside = "" if str(folder) == "." else f"{folder}/"
            has_python = any(path.startswith(inside) and path.endswith(".py") for path in tree)
            if not inside or (has_python and f"{inside}__init__.py" not in tree):
                roots.append(str(folder))
    return tuple(dict.fromkeys(roots))


def plan_replacement(
    context: Context, series: StoredSeries, fix: Fix
) -> tuple[Rewrite, CommitsChange, list[str]]:
    """The change that gives the series the fix's pin and patches, with notes. Stores nothing."""
    old = trees.build(context, series)
    checkout = Checkout(context.workspace.checkouts / series.name)
    refuse_unexported(checkout, series.name, old, "or keep them on a branch: `apply --set-aside`")
    # A stacked series stays on its parent, whose commits the branch has too.
    pin, pin_commit = (None, old.pin) if series.parent else (Pin(commit=fix.start), fix.start)
    below = set(map(digest_of, series.below.values()))
    taken, notes = storable([patch for patch in fix.patches if digest_of(patch) not in below])
    if not taken:
        raise InputError("there is nothing to prove: no commit of the fix changes anything new")
    moved = replace(
        series, settings=structs.replace(series.settings, pin=pin or series.settings.pin)
    )

    def build(patches: list[Patch]) -> trees.SeriesCommits:
        named = name_patches(series, patches)
        return trees.build_on(old.repository, pin_commit, replace(moved, patches=named))

    # Once more from git, so that they have this series' lines of context.
    patches = trees.as_patches(old.repository, build(taken).commits, series.context)
    new_pin = pin if pin and pin.identity != series.settings.pin.identity else None
    rewrite = Rewrite(series, name_patches(series, patches), pin=new_pin)
    return rewrite, CommitsChange(old, build(patches)), notes


def digest_of(patch: Patch) -> str:
    return changed_lines(patch.diff)


def keep_edited(workspace: Workspace, rewrite: Rewrite, stored_before: list[str]) -> list[str]:
    """Copy the old patches unless `prove` stored them, since they may exist nowhere else."""
    series, known = rewrite.series, {*stored_before, *map(digest_of, rewrite.patches.values())}
    if all(digest_of(patch) in known for patch in series.patches.values()):
        return []
    mailbox = b"".join(patch.stored() for patch in series.patches.values())
    path = series.folder / f"replaced-{files.short_hash(mailbox)[:8]}.mbox"
    files.write_atomic(path, mailbox)
    where = workspace.label(path)
    return [f"the series had patches that did not come from this fix; they are kept in {where}"]
