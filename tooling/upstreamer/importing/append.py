"""Append patches to a series: all of them, or none. None of their code runs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec import structs

from upstreamer.base import text
from upstreamer.base.errors import ConflictError, InputError, UnavailableError, suggest
from upstreamer.editing import transaction
from upstreamer.editing.apply import refuse_during_rebase
from upstreamer.git.checkout import Checkout
from upstreamer.git.merge import Merger, open_merger
from upstreamer.git.repository import Repository
from upstreamer.importing import user_clone
from upstreamer.importing.fit_to_tree import Fitter
from upstreamer.importing.reader import Draft
from upstreamer.importing.sources import Incoming, Sources, read_files, read_range
from upstreamer.patches.diff import Diff
from upstreamer.patches.file_kinds import is_auxiliary
from upstreamer.patches.patch import Patch, checked, parse_patches
from upstreamer.upstream import trees, unshipped
from upstreamer.upstream.side_trees import side_trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import PATCH_LIMIT, StoredSeries, patch_files
from upstreamer.workspace.rewrite import Rewrite
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class ImportedPatches:
    files: list[Path]
    notes: list[str]


@dataclass(frozen=True)
class Prepared:
    """An import that has passed every check."""

    rewrite: Rewrite
    commits: transaction.CommitsChange | None  # None for setup patches, which no checkout has
    files: list[str]
    notes: list[str]

    def commit(self, context: Context) -> ImportedPatches:
        notes = transaction.commit(context, self.rewrite, self.commits)
        folder = self.rewrite.series.folder
        return ImportedPatches([folder / file for file in self.files], [*self.notes, *notes])


def import_patches(
    context: Context,
    name: str,
    sources: Sequence[Path | BinaryIO],
    *,
    strip: int | None = None,
    setup: str | None = None,
) -> ImportedPatches:
    context.workspace.require_series(name)
    # Read before the lock is taken, since a pipe can be slow.
    read = read_files(sources, strip)
    with context.editing(name) as series:
        return prepare(context, series, lambda _: nullcontext(read), setup).commit(context)


def import_range(
    context: Context, name: str, clone: Path, revisions: str, *, setup: str | None = None
) -> ImportedPatches:
    with context.editing(name) as series:
        open_range = partial(read_range, clone, revisions)
        return prepare(context, series, open_range, setup).commit(context)


def prepare(
    context: Context,
    series: StoredSeries,
    open_sources: Callable[[Repository], AbstractContextManager[Sources]],
    setup: str | None,
) -> Prepared:
    """Fit the patches to the series, or to the setup of its validation `setup`. Stores nothing."""
    validation = None if setup is None else _find_validation(series, setup)
    if not validation:  # with other patches, a stopped rebase could only be aborted
        refuse_during_rebase(Checkout(context.workspace.checkouts / series.name), series.name)
    built = trees.build(context, series)
    with open_sources(built.repository) as sources, open_merger(built.repository) as merger:
        patches, commits, notes = _fit(context, series, built, validation, sources, merger)
    if validation:
        return _as_setup(series, built, validation, patches, notes)
    named = _name(series, patches, "")
    rewrite = Rewrite(series, {**series.patches, **named})
    rebuilt = replace(built, commits=(*built.commits, *commits))
    return Prepared(rewrite, transaction.CommitsChange(built, rebuilt), list(named), notes)


def _fit(
    context: Context,
    series: StoredSeries,
    built: trees.SeriesCommits,
    validation: Validation | None,
    sources: Sources,
    merger: Merger,
) -> tuple[list[Patch], list[str], list[str]]:
    """The patches as they are to be stored, their commits on the series' tip, and notes."""
    repository = built.repository
    start = repository.tree_of(built.tip)
    if validation:
        start, _ = side_trees(series, built, validation)
    # A setup patch is there to make a run work, so all of it must apply.
    release = built.pin if series.settings.pin.file and not validation else None
    fitter = Fitter(merger, sources, built.tip, release)
    tree, patches, commits = start, [], [built.tip]
    first = len(series.below) + len(series.patches) + 1
    for number, incoming in enumerate(sources.incoming, first):
        changed = fitter.apply(tree, incoming, number)
        # Stored as git sees the change here, with this pin's line numbers.
        diff = unshipped.whole_diff(repository, tree, changed, series.context)
        patches.append(_patch(context, incoming.draft, diff))
        read, commit = _read_back(repository, incoming, patches[-1], changed, commits[-1])
        if unshipped.apply(repository, release, tree, read, number) != changed:
            raise InputError(f"{incoming.label} cannot be stored without changing what it does")
        tree = changed
        commits.append(commit)
    return patches, commits[1:], [*sources.notes, *_unshipped_notes(series, built, start, tree)]


def _as_setup(
    series: StoredSeries,
    built: trees.SeriesCommits,
    validation: Validation,
    patches: list[Patch],
    notes: list[str],
) -> Prepared:
    # A patch that another validation has already is shared with it.
    known = {(patch.message, patch.diff.sha256): file for file, patch in series.setup.items()}
    named = {
        known.get((patch.message, patch.diff.sha256), file): patch
        for file, patch in _name(series, patches, "setup/").items()
    }
    new = {file: patch for file, patch in named.items() if file not in series.setup}
    with_them = structs.replace(validation, setup=(*validation.setup, *named))
    # This raises unless they fit the after side too.
    side_trees(replace(series, setup={**series.setup, **new}), built, with_them)
    rewrite = Rewrite(series, series.patches, setup=new, more_setup={validation.name: list(named)})
    return Prepared(rewrite, None, list(named), notes)


def _find_validation(series: StoredSeries, name: str) -> Validation:
    known = {validation.name: validation for validation in series.settings.validation}
    if name not in known:
        hint = suggest(name, known, "Validations") or "Add a [[validation]] table to series.toml."
        raise InputError(f"{series.name} has no validation {name!r}", hint)
    return known[name]


def _patch(context: Context, draft: Draft, diff: Diff) -> Patch:
    author, date = draft.author, draft.date
    if author is None or date is None:
        own, now = user_clone.identity(context.workspace.root)
        author, date = author or own, date or now
    # Control characters would break the Subject line.
    subject = Patch.of_commit(*author, date, draft.subject, diff).subject
    return Patch(*author, date, subject, draft.body, diff, draft.verbatim)


def _read_back(
    repository: Repository, incoming: Incoming, patch: Patch, tree: str, parent: str
) -> tuple[Diff, str]:
    """The diff and the commit that the stored file gives. An unreadable one breaks all commands."""
    stored = patch.stored()
    if len(stored) > PATCH_LIMIT:
        limit = PATCH_LIMIT // text.MIB
        raise InputError(f"{incoming.label} is too large to store: the limit is {limit} MiB")
    try:
        checked(patch)
        (read,) = parse_patches(stored)
        return read.diff, repository.commit(tree, parent, read)
    except (ValueError, UnavailableError) as error:
        raise InputError(f"{incoming.label} cannot be stored: {error}") from None


def _unshipped_notes(
    series: StoredSeries, built: trees.SeriesCommits, old: str, new: str
) -> list[str]:
    waiting = unshipped.carried(built.repository, old, new).paths
    if not waiting:
        return []
    release = f"{series.upstream_name} {series.settings.pin.label}"
    changed = built.repository.changed_paths(built.base, new)
    source = [path for path in waiting if not is_auxiliary(path)]
    if source and all(path.startswith(unshipped.FOLDER) for path in changed):
        raise ConflictError(
            f"{source[0]} does not exist in {release}, nor does any other file of the series",
            "Nothing was imported. If the release has it under a shorter path, set release_prefix "
            "in upstream.toml.",
        )
    return [unshipped.note(waiting, release)]


def _name(series: StoredSeries, patches: list[Patch], prefix: str) -> dict[str, Patch]:
    """Number the patches after all files in the folder, listed or not, to overwrite none."""
    there = (
        file.removeprefix(prefix) for file in patch_files(series.folder) if file.startswith(prefix)
    )
    last = max((int(file[:4]) for file in there if file[:4].isdecimal()), default=0)
    return {prefix + patch.file_name(last + step): patch for step, patch in enumerate(patches, 1)}
