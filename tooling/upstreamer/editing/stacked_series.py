"""Walking down and up a stack of series."""

from collections.abc import Sequence
from contextlib import suppress

from upstreamer.base.errors import InputError
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, children_of, load_settings
from upstreamer.workspace.paths import Workspace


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


def stacked_on(workspace: Workspace, series: StoredSeries) -> list[str]:
    """The series that are stacked on this one, directly or not, each after its parent."""
    names = [series.name]
    for name in names:
        names += [child for child in children_of(workspace, name) if child not in names]
    return names[1:]
