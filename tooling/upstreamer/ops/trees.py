"""From a series' files to commits and trees, in the upstream's cached clone."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from upstreamer.adapters import archives, releases
from upstreamer.adapters.git.apply import apply_diff, carry_change, take_paths
from upstreamer.adapters.git.clone import Clone
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.base import files
from upstreamer.model.errors import ConflictError, InputError
from upstreamer.model.series import Upstream, Validation
from upstreamer.ops.context import Context


@dataclass(frozen=True)
class Built:
    repository: Repository
    pin: str
    commits: tuple[str, ...]  # one for each patch

    @property
    def tip(self) -> str:
        return self.commits[-1] if self.commits else self.pin


def open_clone(context: Context, name: str, upstream: Upstream) -> Clone:
    path = context.cache.clone(name, context.workspace.git_url(upstream))
    return Clone(path, context.cache.lock_file(path.name), context.say)


def build(context: Context, series: StoredSeries) -> Built:
    """The pin, fetched if need be, and the patches as commits on it."""
    clone = open_clone(context, series.upstream_name, series.upstream)
    repository = clone.repository
    commits = [_pin_commit(context, series, clone)]
    tree = repository.tree_of(commits[0])
    for name, patch in series.patches.items():
        try:
            tree = apply_diff(repository, tree, patch.diff)
        except ConflictError as error:
            where = f"{series.upstream_name} {series.settings.pin.label}"
            raise ConflictError(f"{name} does not apply to {where}: {error.message}") from None
        commits.append(repository.commit(tree, commits[-1], patch))
    return Built(repository, commits[0], tuple(commits[1:]))


def _pin_commit(context: Context, series: StoredSeries, clone: Clone) -> str:
    pin, upstream = series.settings.pin, series.upstream
    if pin.file is None:
        url = context.workspace.git_url(upstream)
        if url is None:
            raise InputError(f"the pin is a commit, but {series.upstream_name} has no git source")
        return clone.resolve(url, pin.identity)
    # The file's name is in the key, so that an old hash cannot vouch for another version's name.
    key = f"{pin.sha256}-{files.short_hash(pin.file, upstream.release_prefix)}"
    if found := clone.find_release(key):
        return found
    archive = releases.fetch(context.cache, pin)
    return clone.add_release(key, pin.file, archives.members(archive, upstream.release_prefix))


def side_trees(series: StoredSeries, built: Built, validation: Validation) -> tuple[str, str]:
    """The trees that a validation runs. Raises ConflictError if a setup patch does not fit."""
    repository = built.repository
    before, after = repository.tree_of(built.pin), repository.tree_of(built.tip)
    if paths := [PurePosixPath(path).as_posix() for path in validation.tests_from_patch]:
        for path in paths:
            if not repository.entries(after, [path]):
                raise InputError(f"tests_from_patch of {validation.name}: the tree has no {path}")
        before = take_paths(repository, before, after, paths)
    for name in validation.setup:
        side = "before"
        try:
            changed = apply_diff(repository, before, series.setup[name].diff)
            # Merged, not applied again: the fix may have changed lines around it.
            side = "after"
            before, after = changed, carry_change(repository, before, changed, after)
        except ConflictError as error:
            message = f"the setup patch {name} does not apply to the {side} side: {error.message}"
            raise ConflictError(message) from None
    return before, after
