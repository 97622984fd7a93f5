"""Makes a tree into what `git clone --recursive` would check out, for a side to run or build in.

Each submodule becomes a folder with its files, and each Git LFS pointer becomes the real file. What
cannot be had is an error, since a side that failed for want of it could pass for the bug.
"""

import os

from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.git import lfs, submodules
from upstreamer.git.build_repository import BuildRepository
from upstreamer.git.clone import Clone
from upstreamer.git.repository import SUBMODULE, Entry
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries


def whole_tree(context: Context, series: StoredSeries, tree: str) -> str:
    """Both trees are in the upstream's clone. Most trees lack nothing, and stay as they are."""
    url = context.workspace.git_url(series.upstream)
    if url is None:
        return tree
    clone = trees.open_clone(context, series.upstream_name, series.upstream)
    return _completed(context, clone, url, tree)


def build_repository(context: Context, series: StoredSeries) -> BuildRepository | None:
    """None for a release, whose files say which version it is."""
    url, pin = context.workspace.git_url(series.upstream), series.settings.pin
    if url is None or pin.file:
        return None
    clone = trees.open_clone(context, series.upstream_name, series.upstream)
    return BuildRepository(clone.repository, pin.identity, clone.tags_up_to(url, pin.identity))


def _completed(context: Context, clone: Clone, url: str, tree: str) -> str:
    repository = clone.repository
    with repository.batch():
        entries = repository.entries(tree)
        pointers = lfs.pointers(repository, tree, entries)
    blobs = clone.lfs_files(url, tree, pointers) if pointers else {}
    real = {path: Entry(entries[path].mode, blobs[name]) for path, name in pointers.items()}
    links = {path: entry.id for path, entry in entries.items() if entry.mode == SUBMODULE}
    addresses = submodules.addresses(repository, tree, url) if links else {}
    for path in links.keys() & addresses.keys():
        # The user's own clone may be the only place that has this commit of the submodule.
        nearby = [f"{url}/{path}"] if os.path.exists(f"{url}/{path}/.git") else []
        files = _files_of(context, clone, path, links[path], [*nearby, addresses[path]])
        real |= {f"{path}/{name}": entry for name, entry in files.items()}
    return repository.edited(tree, real)


def _files_of(
    context: Context, parent: Clone, path: str, commit: str, urls: list[str]
) -> dict[str, Entry]:
    """A submodule's files, which are copied to the clone that holds it."""
    if (tree := parent.find_submodule(commit)) is None:
        clone, url = _clone_with(context, path, commit, urls)
        tree = _completed(context, clone, url, clone.repository.tree_of(commit))
        parent.add_submodule(commit, clone.repository, tree)
    return parent.repository.entries(tree)


def _clone_with(context: Context, path: str, commit: str, urls: list[str]) -> tuple[Clone, str]:
    for url in urls:
        clone = trees.checked_clone(context, context.cache.clone("submodule", url), path)
        try:
            clone.resolve(url, commit)
        except (InputError, UnavailableError) as error:
            cause = error.message
        else:
            return clone, url
    raise UnavailableError(
        f"cannot get the submodule {path}: {cause}",
        "Push that commit, or mend its URL in .gitmodules with a setup patch. If the validation "
        "does not need it, add `update = none` there.",
    )
