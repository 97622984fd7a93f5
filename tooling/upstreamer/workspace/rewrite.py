"""Replace a series' patches and pin, so that a kill at any point leaves the old series or the new.

A series is whatever series.toml lists, and that file is written atomically. So new patches go to a
folder aside, series.toml switches to them there, they are copied to their real names, and
series.toml switches again. This needs nothing of the file system beyond a rename.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import msgspec
from msgspec import structs

from upstreamer.base import files, jsontext
from upstreamer.patches.diff import FileDiff
from upstreamer.patches.patch import Patch
from upstreamer.workspace import tomlfile
from upstreamer.workspace.load import StoredSeries, load_settings, patch_files
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.pin import Pin

ASIDE = ".incoming"
_OBSOLETE = "obsolete.json"


@dataclass(frozen=True)
class Rewrite:
    """A change to a stored series. Commands carry it out through `editing.transaction`."""

    series: StoredSeries  # as it is now
    patches: Mapping[str, Patch]  # all that it will have
    setup: Mapping[str, Patch] = field(default_factory=dict)  # only those to replace or add
    pin: Pin | None = None
    keys: Mapping[str, str | None] = field(default_factory=dict)  # None removes one
    # By validation, the files to append to its `setup` list.
    more_setup: Mapping[str, Sequence[str]] = field(default_factory=dict)
    more_related: Sequence[str] = ()
    prose: Mapping[str, bytes] = field(default_factory=dict)  # by file name

    @cached_property
    def written(self) -> dict[str, bytes]:
        old = {**self.series.setup, **self.series.patches}
        return {
            name: patch.stored()
            for name, patch in {**self.setup, **self.patches}.items()
            if name not in old or _essence(patch) != _essence(old[name])
        }

    @property
    def removed(self) -> list[str]:
        kept = {*self.patches, *self.series.setup}
        return [name for name in self.series.patches if name not in kept]

    @property
    def changes_patches(self) -> bool:
        return bool(self.written) or list(self.patches) != list(self.series.patches)

    @property
    def changed_keys(self) -> set[str]:
        old = self.series.settings
        return {key for key, value in self.keys.items() if getattr(old, key) != value}

    @property
    def changes_stack(self) -> bool:
        """Whether a series that is stacked on this one gets other commits below it."""
        renamed = list(self.patches) != list(self.series.patches)
        edited = any(name in self.patches for name in self.written)
        return renamed or edited or self.pin is not None or "depends_on" in self.changed_keys

    @property
    def changes_anything(self) -> bool:
        additions = self.more_setup or self.more_related or self.prose
        return bool(self.changes_patches or self.pin or self.changed_keys or additions)


def name_patches(series: StoredSeries, patches: Sequence[Patch]) -> dict[str, Patch]:
    """File names in order. One that still fits is kept, and no other file is overwritten."""
    old = series.patches
    if [patch.subject for patch in patches] == [patch.subject for patch in old.values()]:
        return dict(zip(old, patches, strict=True))
    taken = set(patch_files(series.folder)) - set(old)
    named: dict[str, Patch] = {}
    for number, patch in enumerate(patches, 1):
        fitting = [
            name
            for name in old
            if old[name].subject == patch.subject and re.match(rf"{number:04d}|\D", name)
        ]
        plain = patch.file_name(number)
        spare = (plain.replace(".patch", f"-{count}.patch") for count in range(2, len(taken) + 3))
        name = next(candidate for candidate in (*fitting, plain, *spare) if candidate not in taken)
        named[name] = patch
        taken.add(name)
    return named


def store(workspace: Workspace, rewrite: Rewrite) -> None:
    """The caller holds the series' lock, and has called `settle` before loading it."""
    series, written = rewrite.series, rewrite.written
    aside = series.folder / ASIDE

    def listed(name: str) -> str:
        return f"{ASIDE}/{name}" if name in written else name

    def switch(document: Any) -> None:
        if rewrite.pin:
            set_pin(document, rewrite.pin)
        tomlfile.assign(document, rewrite.keys)
        _relist(document, series, rewrite.patches)
        if rewrite.more_related:
            tomlfile.append(document, "related", list(rewrite.more_related))
        for table in document.get("validation", []):
            if table["name"] in rewrite.more_setup:
                tomlfile.append(table, "setup", list(rewrite.more_setup[table["name"]]))
        _rename_listed(document, {name: listed(name) for name in written})

    try:
        files.write_atomic(aside / _OBSOLETE, json.dumps(rewrite.removed).encode())
        for name, data in written.items():
            files.write_atomic(aside / name, data)
        # Before the switch: afterwards, a second try would find nothing left to import.
        for name, data in rewrite.prose.items():
            files.write_atomic(series.folder / name, data)
        _edit(workspace, series.name, switch)
    finally:
        settle(workspace, series.name)


def settle(workspace: Workspace, name: str) -> None:
    """Finish a rewrite that has switched to its new patches, or forget one that has not."""
    folder = workspace.series_file(name).parent
    aside = folder / ASIDE
    if not aside.exists():
        return
    for leftover in list(folder.rglob(f"{files.TEMPORARY_PREFIX}*")):
        leftover.unlink()
    settings = load_settings(workspace, name)
    listed = [
        *settings.patches,
        *(file for validation in settings.validation for file in validation.setup),
    ]
    moves = {file: file.partition("/")[2] for file in listed if file.startswith(f"{ASIDE}/")}
    for file, real in moves.items():
        files.write_atomic(folder / real, (folder / file).read_bytes())
    if moves:
        _edit(workspace, name, lambda document: _rename_listed(document, moves))
    # Without the list, the old files merely stay in the folder, unlisted.
    with suppress(FileNotFoundError, msgspec.DecodeError):
        obsolete = jsontext.decode((aside / _OBSOLETE).read_bytes(), set[str])
        obsolete -= {*listed, *moves.values()}
        for path in list(folder.rglob("*")):
            if path.relative_to(folder).as_posix() in obsolete:
                path.unlink()
    files.remove(aside)


def _edit(workspace: Workspace, name: str, change: Callable[[Any], None]) -> None:
    path = workspace.series_file(name)
    tomlfile.edit(path, workspace.label(path), change)


def set_pin(document: Any, pin: Pin) -> None:
    values = structs.asdict(pin)
    # Added before any is removed, so that the pin keeps its place in the file.
    for wanted in (True, False):
        for key, value in values.items():
            if (value is not None) == wanted:
                tomlfile.assign(document["pin"], {key: value})


def _relist(document: Any, series: StoredSeries, patches: Mapping[str, Patch]) -> None:
    """Edit the list in place, so that a comment stays beside the patch that it is about."""
    subjects = [patch.subject for patch in patches.values()]
    for at, patch in reversed(list(enumerate(series.patches.values()))):
        if patch.subject not in subjects and len(document["patches"]) > len(patches):
            del document["patches"][at]
    entries, names = document.get("patches", []), list(patches)
    while len(entries) > len(names):
        del entries[-1]
    for at, name in enumerate(names[: len(entries)]):
        if entries[at] != name:
            entries[at] = name
    if more := names[len(entries) :]:
        tomlfile.append(document, "patches", more)


def _rename_listed(document: Any, names: Mapping[str, str]) -> None:
    setup = (table.get("setup", []) for table in document.get("validation", []))
    for entries in (document.get("patches", []), *setup):
        for at, name in enumerate(list(entries)):
            if name in names:
                entries[at] = names[name]


def _essence(patch: Patch) -> bytes:
    """A patch without what can differ for the same change: a rename's score, which any edit to
    the file moves, and a binary's packed bytes, which depend on git's zlib."""

    def plain(file: FileDiff) -> FileDiff:
        header = tuple(line for line in file.header if not line.startswith(b"similarity index"))
        return replace(file, header=header, binary=file.binary[:1])

    diff = replace(patch.diff, files=tuple(map(plain, patch.diff.files)))
    return replace(patch, diff=diff).stored()
