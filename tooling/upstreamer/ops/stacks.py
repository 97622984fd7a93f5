"""Keeping stacked series whole while the one below them changes."""

from collections.abc import Sequence
from contextlib import suppress

from upstreamer.adapters.store.series import (
    HELD_FILES,
    StoredSeries,
    children_of,
    load_series,
    load_settings,
)
from upstreamer.base import files
from upstreamer.model.errors import ConflictError, InputError, UpstreamerError
from upstreamer.ops import trees
from upstreamer.ops.context import Context


def parents_first(context: Context, names: Sequence[str]) -> list[str]:
    """The series and all that they are stacked on, each after its parent."""
    ordered: dict[str, None] = {}
    for name in names:
        line = [name]
        with suppress(InputError):  # loading the series reports it on its own row
            while parent := load_settings(context.workspace, line[-1]).parent(name.split("/")[0]):
                context.workspace.require_series(parent)
                if parent in line or parent.split("/")[0] != name.split("/")[0]:
                    break
                line.append(parent)
        ordered.update(dict.fromkeys(reversed(line)))
    return list(ordered)


def hold_for_children(context: Context, series: StoredSeries, *, moving: bool) -> list[str]:
    """Give each child a copy of the patches that it applies to now, before those change.

    It stays usable on that copy, and is merged three ways from there when it follows.
    """
    children = children_of(context.workspace, series)
    for name in children:
        with suppress(InputError, ConflictError):
            child = load_series(context.workspace, name)
            same_pin = child.settings.pin.identity == series.settings.pin.identity
            if not child.held and (moving or same_pin):
                trees.build(context, child)
                data = b"".join(patch.stored() for patch in child.below.values())
                files.write_atomic(child.held_file, data)
    return children


def release_hold(context: Context, name: str) -> bool:
    """Remove the copy if the series does without it. False if the series does not apply."""
    try:
        series = load_series(context.workspace, name)
        copies = list(series.folder.glob(HELD_FILES))
        if copies:
            trees.build(context, series)
    except UpstreamerError:
        return False
    for path in copies:
        if not (series.held and path == series.held_file):
            path.unlink()
    return True
