"""Append patches to a series: all of them, or none. None of their code runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from upstreamer.adapters.git.apply import apply_diff, is_applied
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.store import tomlfile
from upstreamer.adapters.store.series import (
    PATCH_LIMIT,
    StoredSeries,
    load_series,
    parse_patch_file,
    patch_files,
)
from upstreamer.base import files, text
from upstreamer.model.errors import ConflictError, InputError, suggest
from upstreamer.model.patch import Patch
from upstreamer.model.series import Validation
from upstreamer.ops import trees
from upstreamer.ops.context import Context


@dataclass(frozen=True)
class Imported:
    files: list[Path]
    notes: list[str]


def import_patches(
    context: Context, name: str, sources: Sequence[Path], *, setup: str | None = None
) -> Imported:
    context.workspace.require_series(name)
    incoming, notes = _read(sources)
    with context.working(), context.workspace.lock(name, context.say):
        series = load_series(context.workspace, name)
        validation = None if setup is None else find_validation(series, setup)
        built = trees.build(context, series)
        tree = built.repository.tree_of(built.tip)
        if validation:
            tree, _ = trees.side_trees(series, built, validation)

        patches = []
        for label, patch in incoming:
            changed = _apply(built.repository, tree, label, patch)
            # Stored as git sees the change here, with this pin's line numbers.
            diff = built.repository.diff(tree, changed, series.upstream.context)
            if not diff.files:
                raise InputError(f"{label} is already applied: it changes nothing")
            if apply_diff(built.repository, tree, diff) != changed:
                raise InputError(f"{label} cannot be stored without changing what it does")
            patches.append(replace(patch, diff=diff))
            tree = changed
        named = _name(series, patches, "setup/" if validation else "")
        if validation:
            planned = structs.replace(validation, setup=(*validation.setup, *named))
            trees.side_trees(replace(series, setup={**series.setup, **named}), built, planned)
        _store(context, series, named, setup)
    return Imported([series.folder / file for file in named], notes)


def find_validation(series: StoredSeries, name: str) -> Validation:
    known = {validation.name: validation for validation in series.settings.validation}
    if name not in known:
        hint = suggest(name, known, "Validations") or "Add a [[validation]] table to series.toml."
        raise InputError(f"{series.name} has no validation {name!r}", hint)
    return known[name]


def _read(sources: Sequence[Path]) -> tuple[list[tuple[str, Patch]], list[str]]:
    incoming, notes = [], []
    for source in sources:
        data = text.read_bytes(source, str(source), PATCH_LIMIT)
        for patch in parse_patch_file(data, str(source)):
            if patch.diff.files:
                incoming.append((f"{source} ({patch.subject!r})", patch))
            else:
                notes.append(f"left out {patch.subject!r}, which changes nothing")
    if not incoming:
        raise InputError("nothing to import: every commit in these files is empty")
    return incoming, notes


def _apply(repository: Repository, tree: str, label: str, patch: Patch) -> str:
    try:
        return apply_diff(repository, tree, patch.diff)
    except ConflictError as error:
        if is_applied(repository, tree, patch.diff):
            raise InputError(
                f"{label} is already applied, in the pin or by an earlier patch"
            ) from None
        raise ConflictError(
            f"{label} does not apply: {error.message}",
            "Nothing was imported. Make the patch against the series' pin and earlier patches.",
        ) from None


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
    unchanged = path.read_bytes()
    try:
        for file, patch in named.items():
            files.write_atomic(series.folder / file, patch.stored())
        tomlfile.edit(path, context.workspace.label(path), list_them)
    except BaseException:
        if path.read_bytes() == unchanged:
            for file in named:
                (series.folder / file).unlink(missing_ok=True)
        raise
