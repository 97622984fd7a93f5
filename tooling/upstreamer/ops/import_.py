"""Append patches to a series: all of them, or none. None of their code runs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import structs

from upstreamer.adapters.git import unshipped, user
from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.patch_sources import Incoming, Sources, read_files, read_range
from upstreamer.adapters.store import prose, tomlfile
from upstreamer.adapters.store.series import PATCH_LIMIT, StoredSeries, patch_files
from upstreamer.base import files, text
from upstreamer.model.diff import Diff
from upstreamer.model.errors import ConflictError, InputError, UnavailableError, suggest
from upstreamer.model.foreign.draft import Draft
from upstreamer.model.patch import Patch, checked, parse_patches
from upstreamer.model.series import Validation
from upstreamer.model.shipping import is_auxiliary
from upstreamer.ops import trees
from upstreamer.ops.apply import refuse_during_rebase
from upstreamer.ops.context import Context
from upstreamer.ops.intake import Intake


@dataclass(frozen=True)
class Imported:
    files: list[Path]
    notes: list[str]


def import_patches(
    context: Context,
    name: str,
    sources: Sequence[Path | BinaryIO],
    *,
    strip: int | None = None,
    setup: str | None = None,
) -> Imported:
    context.workspace.require_series(name)
    # Read before the lock is taken, since a pipe can be slow.
    read = read_files(sources, strip)
    return import_sources(context, name, lambda _: nullcontext(read), setup)


def import_range(
    context: Context, name: str, clone: Path, revisions: str, *, setup: str | None = None
) -> Imported:
    context.workspace.require_series(name)
    return import_sources(context, name, lambda cached: read_range(clone, revisions, cached), setup)


def import_sources(
    context: Context,
    name: str,
    open_sources: Callable[[Repository], AbstractContextManager[Sources]],
    setup: str | None,
) -> Imported:
    with context.editing(name) as series:
        validation = None if setup is None else find_validation(series, setup)
        if not validation:  # with other patches, a stopped rebase could only be aborted
            refuse_during_rebase(Checkout(context.workspace.checkouts / name), name)
        built = trees.build(context, series)
        repository = built.repository
        tree = repository.tree_of(built.tip)
        if validation:
            tree, _ = trees.side_trees(series, built, validation)

        # A setup patch is there to make a run work, so all of it must apply.
        release = built.pin if series.settings.pin.file and not validation else None
        start, patches = tree, []
        with open_sources(repository) as sources:
            intake = Intake(repository, sources.objects, release)
            first = len(series.below) + len(series.patches) + 1
            for number, incoming in enumerate(sources.incoming, first):
                changed = intake.apply(tree, incoming, number)
                # Stored as git sees the change here, with this pin's line numbers.
                diff = unshipped.whole_diff(repository, tree, changed, series.context)
                if not diff.files:
                    raise InputError(f"{incoming.label} is already applied: it changes nothing")
                patches.append(_patch(context, incoming.draft, diff))
                read = _read_back(built, incoming, patches[-1], changed)
                if unshipped.apply(repository, release, tree, read, number) != changed:
                    message = f"{incoming.label} cannot be stored without changing what it does"
                    raise InputError(message)
                tree = changed
        notes = [*sources.notes, *intake.notes, *_unshipped_notes(series, built, start, tree)]
        named = _name(series, patches, "setup/" if validation else "")
        if validation:  # one that another validation has already is shared with it
            known = {(each.message, each.diff.sha256): file for file, each in series.setup.items()}
            named = {known.get((p.message, p.diff.sha256), file): p for file, p in named.items()}
        if validation:
            planned = structs.replace(validation, setup=(*validation.setup, *named))
            trees.side_trees(replace(series, setup={**series.setup, **named}), built, planned)
        prose.note(context.workspace, series)
        _store(context, series, named, setup)
    return Imported([series.folder / file for file in named], notes)


def find_validation(series: StoredSeries, name: str) -> Validation:
    known = {validation.name: validation for validation in series.settings.validation}
    if name not in known:
        hint = suggest(name, known, "Validations") or "Add a [[validation]] table to series.toml."
        raise InputError(f"{series.name} has no validation {name!r}", hint)
    return known[name]


def _patch(context: Context, draft: Draft, diff: Diff) -> Patch:
    author, date = draft.author, draft.date
    if author is None or date is None:
        own, now = user.identity(context.workspace.root)
        author, date = author or own, date or now
    # Control characters would break the Subject line.
    subject = Patch.of_commit(*author, date, draft.subject, diff).subject
    return Patch(*author, date, subject, draft.body, diff, draft.verbatim)


def _read_back(built: trees.Built, incoming: Incoming, patch: Patch, changed: str) -> Diff:
    """A file that the series could not open, apply or commit would break every later command."""
    stored = patch.stored()
    if len(stored) > PATCH_LIMIT:
        limit = PATCH_LIMIT // text.MIB
        raise InputError(f"{incoming.label} is too large to store: the limit is {limit} MiB")
    try:
        checked(patch)
        (read,) = parse_patches(stored)
        built.repository.commit(changed, built.tip, read)
    except (ValueError, UnavailableError) as error:
        raise InputError(f"{incoming.label} cannot be stored: {error}") from None
    return read.diff


def _unshipped_notes(series: StoredSeries, built: trees.Built, old: str, new: str) -> list[str]:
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
    """Numbered after every file in the folder, listed or not, so that none is overwritten."""
    there = (
        file.removeprefix(prefix) for file in patch_files(series.folder) if file.startswith(prefix)
    )
    last = max((int(file[:4]) for file in there if file[:4].isdecimal()), default=0)
    return {prefix + patch.file_name(last + step): patch for step, patch in enumerate(patches, 1)}


def _store(
    context: Context, series: StoredSeries, named: dict[str, Patch], setup: str | None
) -> None:
    def list_them(document: Any) -> None:
        if setup is None:
            tomlfile.append(document, "patches", list(named))
        else:
            table = next(each for each in document["validation"] if each["name"] == setup)
            tomlfile.append(table, "setup", list(named))

    # A file is part of the series only once series.toml lists it, and that is one atomic write.
    path = context.workspace.series_file(series.name)
    new = {file: patch for file, patch in named.items() if file not in series.setup}
    unchanged = path.read_bytes()
    try:
        for file, patch in new.items():
            files.write_atomic(series.folder / file, patch.stored())
        tomlfile.edit(path, context.workspace.label(path), list_them)
    except BaseException:
        if path.read_bytes() == unchanged:
            for file in new:
                (series.folder / file).unlink(missing_ok=True)
        raise
