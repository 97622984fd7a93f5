"""Trees that let a merge cross between releases and git history.

To a merge, a file that a release does not ship looks deleted. So the files that the patches touch
are lent to the side that lacks them.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from upstreamer.base.errors import ConflictError
from upstreamer.git.apply import apply_diff
from upstreamer.git.repository import Entry, is_folder
from upstreamer.patches.diff import Diff, FileDiff
from upstreamer.rebase.destination import Destination
from upstreamer.upstream import trees, unshipped
from upstreamer.workspace.load import StoredSeries


def with_waiting_parts(
    to: Destination, series: StoredSeries, built: trees.SeriesCommits
) -> trees.SeriesCommits:
    """The series built again, with the parts that its release lacked and the destination has."""
    if not to.repository.entry(to.repository.tree_of(built.tip), unshipped.FOLDER):
        return built

    def build() -> trees.SeriesCommits:
        waiting = unshipped.carried(to.repository, built.pin, built.tip)
        lent = {parts[0].old_path: _base_for(to, series, parts) for parts in _by_file(waiting)}
        tree = to.repository.edited(to.repository.tree_of(built.pin), lent)
        pin = to.repository.commit_as_tool(tree, built.pin, "Files that the release does not ship")
        return trees.build_on(to.repository, pin, series)

    return to.recall_built(("lent", series.fingerprint, to.commit if to.pin.file else ""), build)


def unseen_paths(
    to: Destination, series: StoredSeries, release: str, steps: Sequence[str]
) -> set[str]:
    """The files, of those that the patches touch, that the destination leaves out on purpose."""
    if to.shipped is None:
        return set()
    repository, shipped = to.repository, to.shipped
    base = steps[0]
    touched = {path for old, new in pairwise(steps) for path in repository.changes(old, new)}
    # What one release shipped and the next lacks was deleted.
    was_shipped = {
        path for path in touched if series.settings.pin.file and repository.entry(release, path)
    }
    surely = {path for path in touched if shipped.never_ships(path)} - was_shipped
    likely = {path for path in touched if repository.entry(base, path) and shipped.leaves_out(path)}
    likely -= surely | was_shipped
    if likely and not series.settings.pin.file:
        likely -= set(to.repository.renames(base, to.tree))
    # If nothing else is left, the folder was more likely deleted than left out.
    return surely | likely if touched - surely - likely else surely


def with_lent_files(to: Destination, onto: str, base: str, unseen: set[str]) -> str:
    """The tree `onto`, with the files that it does not ship as `base` has them.

    For a new file, another one of its folder is lent. Git would otherwise take the missing folder
    for a renamed one, and move the new file to wherever some look-alike of that folder's files is.
    """
    lent = {path: entry for path in unseen if (entry := to.repository.entry(base, path))}
    for path in unseen - lent.keys():
        folders = map(str, PurePosixPath(path).parents[:-1])
        folder = next(
            (name for name in folders if is_folder(to.repository.entry(base, name))), None
        )
        if folder and not to.repository.entry(onto, folder):
            neighbour, entry = min(to.repository.entries(base, [folder]).items())
            lent[neighbour] = entry
    return to.repository.edited(onto, lent)


def _by_file(waiting: Diff) -> list[list[FileDiff]]:
    chains: dict[str, list[FileDiff]] = {}
    for file in waiting.files:
        chains[file.new_path] = [*chains.pop(file.old_path, []), file]
    return list(chains.values())


def _base_for(to: Destination, series: StoredSeries, parts: list[FileDiff]) -> Entry | None:
    """A version of one file that its parts apply to exactly."""
    path = parts[0].old_path
    if to.pin.file and not to.repository.entry(to.tree, path):
        return None
    for commit in _versions(to, series, path):
        tree = to.repository.only(to.repository.tree_of(commit), [path])
        entry = to.repository.entry(tree, path)
        try:
            for file in parts:
                tree = apply_diff(to.repository, tree, Diff((file,)))
        except ConflictError:
            continue
        return entry
    raise ConflictError(
        f"the changes to {path}, which {series.settings.pin.label} does not ship, fit no version "
        f"of that file in {to.label}",
        f"Run `upstreamer apply {series.name}`, correct or remove them in {unshipped.FOLDER}/, "
        "amend the commit, and export.",
    )


def _versions(to: Destination, series: StoredSeries, path: str) -> Iterator[str]:
    if not to.pin.file and (origin := to.origin_of(series.settings.pin)):
        yield origin
    yield from to.repository.commits_changing(to.commit, path)
