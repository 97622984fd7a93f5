"""The other series of a stack, as its pull requests name them."""

from upstreamer.adapters.render.description import Neighbour
from upstreamer.adapters.store.series import (
    StoredSeries,
    children_of,
    load_prose,
    load_series,
    title_and_prose,
)
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.model.conventions import ai_trailers
from upstreamer.model.errors import InputError


def stack_of(workspace: Workspace, series: StoredSeries) -> list[Neighbour]:
    """Lowest first, with the series itself. Empty if it stands alone."""
    below = dict.fromkeys("/".join(file.split("/")[:2]) for file in series.below)
    found = [_neighbour(workspace, load_series(workspace, name), "below") for name in below]
    found.append(_neighbour(workspace, series, "this"))
    found += [_neighbour(workspace, each, "above") for each in _above(workspace, series)]
    return found if found[1:] else []


def _above(workspace: Workspace, series: StoredSeries) -> list[StoredSeries]:
    found = []
    for name in children_of(workspace, series):
        try:
            child = load_series(workspace, name)
        except InputError:  # its own row reports that
            continue
        if child.settings.state == "active":
            found += [child, *_above(workspace, child)]
    return found


def _neighbour(workspace: Workspace, series: StoredSeries, place: str) -> Neighbour:
    title, _ = title_and_prose(series, load_prose(workspace, series))
    link = str(series.settings.pull_request or "")
    shown = f"#{link}" if link.isdecimal() else link or None
    credited = ai_trailers(patch.message for patch in series.patches.values())
    helped = bool(series.settings.ai_assisted or credited)
    return Neighbour(series.name, title, shown, place, series.settings.state, helped)
