"""The local folders that public text must not name, and what to call each."""

import os
from collections.abc import Iterable

from upstreamer.adapters.store.series import StoredSeries
from upstreamer.adapters.store.workspace import is_local_path
from upstreamer.model.evidence import Run
from upstreamer.ops.context import Context


def local_places(
    context: Context, series: StoredSeries | None = None, runs: Iterable[Run] = ()
) -> dict[str, str]:
    """Those of this machine, and of the machines that made these runs."""
    places = {
        os.path.expanduser("~"): "~",
        str(context.cache.root.parent): "<cache>",
        str(context.workspace.root): "",
    }
    if series and (url := context.workspace.git_url(series.upstream)) and is_local_path(url):
        places[url] = f"<{series.upstream_name}>"
    for run in runs:
        places.update(run.places)
    return places
