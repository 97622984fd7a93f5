"""From a series' files to commits and trees, in the upstream's cached clone, and back."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import (
    ConflictError,
    InputError,
    UnavailableError,
    UnknownRevisionError,
)
from upstreamer.git import archives, remote
from upstreamer.git.clone import Clone
from upstreamer.git.repository import Repository
from upstreamer.patches.patch import Patch
from upstreamer.upstream import releases, unshipped
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Upstream

_PINS_TRIED = 100


@dataclass(frozen=True)
class SeriesCommits:
    repository: Repository
    pin: str
    base: str  # the pin, with the patches of any parent series
    commits: tuple[str, ...]  # one for each of its own patches

    @property
    def tip(self) -> str:
        return self.commits[-1] if self.commits else self.base


def open_clone(context: Context, name: str, upstream: Upstream) -> Clone:
    path = context.cache.clone(name, context.workspace.git_url(upstream), upstream.git)
    return checked_clone(context, path, name)


def checked_clone(context: Context, path: Path, name: str) -> Clone:
    clone = Clone(path, context.cache.lock_file(path.name), context.say)
    if path not in context.cache.checked_clones:
        if damaged := clone.mend():
            context.say(f"the cached clone of {name} was damaged, first in {damaged[0]}; mended it")
        context.cache.checked_clones.add(path)
    return clone


def pin_commit(context: Context, name: str, upstream: Upstream, pin: Pin) -> str:
    """The pin as a commit in the clone, fetched if need be."""
    clone = open_clone(context, name, upstream)
    if pin.file is None:
        url = context.workspace.git_url(upstream)
        if url is None:
            raise InputError(f"the pin is a commit, but {name} has no git source")
        try:
            return clone.resolve(url, pin.identity)
        except (UnavailableError, InputError):
            # The upstream may have dropped the commit, and work in a checkout still builds on it.
            for folder in sorted((context.workspace.checkouts / name).glob("[!.]*/.git")):
                if Repository(folder).find_commit(pin.identity):
                    return clone.resolve(str(folder), pin.identity)
            raise
    # The file's name is in the key, so that an old hash cannot vouch for another version's name.
    key = f"{pin.sha256}-{files.short_hash(pin.file, upstream.release_prefix)}"
    if commit := clone.find_release(key):
        return commit
    archive = releases.fetch(context.cache, pin)
    return clone.add_release(key, pin.file, archives.members(archive, upstream.release_prefix))


def build(context: Context, series: StoredSeries) -> SeriesCommits:
    """The pin, and the patches as commits on it."""
    name, upstream = series.upstream_name, series.upstream
    try:
        pin = pin_commit(context, name, upstream, series.settings.pin)
    except UnknownRevisionError:
        raise _pin_is_gone(context, series) from None
    return build_on(open_clone(context, name, upstream).repository, pin, series)


def _pin_is_gone(context: Context, series: StoredSeries) -> InputError:
    """Names the newest commit that could take the pin's place."""
    clone = open_clone(context, series.upstream_name, series.upstream)
    repository, url = clone.repository, str(context.workspace.git_url(series.upstream))
    refs, tracked = remote.list_refs(url), series.settings.tracks
    tip = clone.resolve(
        url, tracked if tracked and f"refs/heads/{tracked}" in refs else "HEAD", refs
    )
    paths = sorted({file.old_path for patch in series.stack.values() for file in patch.diff.files})
    walk = ("--literal-pathspecs", "rev-list", "--first-parent", f"--max-count={_PINS_TRIED}", tip)
    changes = repository.git(*walk, "--", *paths).text.split()
    message = (
        f"{series.upstream_name} no longer has the pin {series.settings.pin.label}, as after a "
        "force-push, or the pin is mistyped"
    )
    for commit in filter(None, map(repository.find_commit, [tip, *(f"{c}^" for c in changes)])):
        with suppress(ConflictError):
            build_on(repository, commit, series)
            return InputError(
                message,
                f'The patches fit {repository.subject(commit)!r}. Set pin.commit = "{commit}" in '
                "series.toml, and in any series stacked with it; then rebase or validate.",
            )
    return InputError(
        message,
        "The patches fit no recent commit. Set `git` in upstream.toml to a clone or a fork that "
        f"has the pin, and run `upstreamer apply {series.name}`; then set it back, and rebase.",
    )


def build_on(repository: Repository, pin: str, series: StoredSeries) -> SeriesCommits:
    release = pin if series.settings.pin.file else None
    with repository.batch():
        commits, tree = [pin], repository.tree_of(pin)
        for name, patch in [*series.below.items(), *series.patches.items()]:
            try:
                tree = unshipped.apply(repository, release, tree, patch.diff, len(commits))
            except ConflictError as error:
                raise _does_not_apply(series, name, error) from None
            commits.append(repository.commit(tree, commits[-1], patch))
    base, *own = commits[len(series.below) :]
    return SeriesCommits(repository, pin, base, tuple(own))


def _does_not_apply(series: StoredSeries, name: str, error: ConflictError) -> ConflictError:
    pin = series.settings.pin
    where, hint = f"{series.upstream_name} {pin.label}", None
    if name in series.below:
        hint = f"Give {series.name} the same pin as {series.parent}."
    elif series.below:
        where = f"{series.parent} on {where}"
        if series.held_file.exists() and not series.held:
            hint = (
                f"Follow the parent with `upstreamer rebase {series.name} --onto {pin.revision}`."
            )
    return ConflictError(f"{name} does not apply to {where}: {error.message}", hint)


def as_patches(repository: Repository, commits: Iterable[str], context: int) -> list[Patch]:
    """Commits as a series stores them. An empty one has an empty diff."""
    return [
        repository.as_patch(commit, unshipped.whole_diff(repository, f"{commit}^", commit, context))
        for commit in commits
    ]


def require_same_files(built: SeriesCommits, old: str, new: str) -> None:
    """Patches are stored only if applying them makes the change that they were taken from."""
    repository = built.repository
    wrong = set(repository.changed_paths(old, new)) & set(repository.changed_paths(new, built.tip))
    if wrong:
        wrong -= set(unshipped.carried(repository, built.pin, built.tip).paths)
    if lost := sorted(path for path in wrong if not path.startswith(f"{unshipped.FOLDER}/")):
        raise InputError(f"the change to {lost[0]} cannot be stored as a patch")


def notes(series: StoredSeries, built: SeriesCommits) -> list[str]:
    """Where the commits are not simply the patch files on the pin."""
    pin, remarks = series.settings.pin, []
    if pin.file and (paths := unshipped.carried(built.repository, built.base, built.tip).paths):
        remarks.append(unshipped.note(paths, f"{series.upstream_name} {pin.label}"))
    if series.held:
        remarks.append(
            f"{series.parent} has moved to another pin; until {series.name} is rebased too, it "
            "stays on the patches that its parent had here"
        )
    return remarks
