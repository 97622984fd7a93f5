"""The parts of a patch that change files which the pinned release lacks.

A commit carries them as a file of their own. So they stay with it through any git command that
reorders, squashes or rewords it, and go only when it goes.
"""

import os
from dataclasses import replace

from upstreamer.base.errors import InputError
from upstreamer.git.apply import apply_diff, take_paths
from upstreamer.git.repository import FILE, Entry, Repository
from upstreamer.patches.diff import Diff, parse_diff
from upstreamer.upstream.shipping import Shipped

FOLDER = ".upstreamer-unshipped"


def split(repository: Repository, release: str | None, tree: str, diff: Diff) -> tuple[Diff, Diff]:
    """The parts that apply to `tree`, which was made from `release`, and those that must wait."""
    if release is None:
        return diff, Diff()
    there = repository.entries(tree, diff.paths)
    missing = [file for file in diff.files if not file.creates and file.old_path not in there]
    if not missing:
        return diff, Diff()
    shipped = Shipped(repository.entries(release))
    waiting = [
        file
        for file in missing
        if shipped.leaves_out(file.old_path) and shipped.leaves_out(file.new_path)
    ]
    live = tuple(file for file in diff.files if file not in waiting)
    return replace(diff, files=live), Diff(tuple(waiting))


def apply(repository: Repository, release: str | None, tree: str, diff: Diff, number: int) -> str:
    """The tree with a stored patch, at position `number` in its series. Raises ConflictError."""
    live, waiting = split(repository, release, tree, diff)
    return carry(repository, apply_diff(repository, tree, live), waiting, number)


def carry(repository: Repository, tree: str, waiting: Diff, number: int) -> str:
    """The tree with the waiting parts of the patch at position `number` added as a file."""
    if not waiting.files:
        return tree
    blob = repository.write_blob(waiting.text())
    return repository.edited(tree, {f"{FOLDER}/{number:04d}-{blob[:8]}.diff": Entry(FILE, blob)})


def carried(repository: Repository, old: str, new: str) -> Diff:
    """The waiting parts that were added between two trees."""
    before, after = (repository.entries(tree, [FOLDER]) for tree in (old, new))
    if touched := [path for path in before if after.get(path) != before[path]]:
        raise InputError(
            f"{touched[0]} is changed by a later commit than the one that adds it",
            "Amend the commit that adds it instead.",
        )
    waiting = Diff()
    for path in sorted(set(after) - set(before)):
        try:
            diff, rest = parse_diff(repository.blob(after[path][1]))
            if rest.strip():
                raise ValueError("it holds text that is not part of a git diff")
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
        waiting = Diff((*waiting.files, *diff.files))
    return waiting


def whole_diff(repository: Repository, old: str, new: str, context: int) -> Diff:
    """The diff of two trees as a series stores it, with the waiting parts in their place."""
    diff = repository.diff(old, new, context)
    if not any(path.startswith(f"{FOLDER}/") for path in diff.paths):
        return diff
    live = repository.diff(old, take_paths(repository, new, old, [FOLDER]), context)
    files = (*carried(repository, old, new).files, *live.files)
    return Diff(tuple(sorted(files, key=lambda file: os.fsencode(file.new_path))))


def note(paths: list[str], release: str) -> str:
    return (
        f"{release} does not ship {', '.join(paths)}: the changes there are kept in the patches, "
        "and apply once the series is on git"
    )
