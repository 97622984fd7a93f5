"""Keeps the patches that a rebase drops from a series, as a landed series of their own.

No release may have them yet. So `combine` still needs them, and upstream may yet take them back.
"""

import itertools
from dataclasses import replace

import tomlkit
from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import ConflictError
from upstreamer.base.names import FORMAT
from upstreamer.evidence.rebase_report import RebaseReport
from upstreamer.rebase.plan import Planner
from upstreamer.upstream import trees
from upstreamer.workspace.rewrite import ASIDE


def keep(planner: Planner, report: RebaseReport) -> list[str]:
    """Call this before the series is stored without them. Returns notes."""
    series, workspace = planner.series, planner.to.context.workspace
    if not report.dropped or report.backport_of or series.settings.backport_of:
        return []  # a backport's original has them
    patches = {dropped.patch: series.patches[dropped.patch] for dropped in report.dropped}
    try:
        trees.build_on(
            planner.to.repository, planner.built.pin, replace(series, patches=patches, below={})
        )
    except ConflictError:
        return ["the dropped patches do not apply by themselves, so `combine` will lack them"]
    settings = {
        "format": FORMAT,
        "state": "landed",
        "landed_in": report.dropped[-1].landed_in,
        "part_of": series.name.partition("/")[2],
        **({"tracks": series.settings.tracks} if series.settings.tracks else {}),
        "patches": list(patches),
        "pin": {key: value for key, value in structs.asdict(series.settings.pin).items() if value},
    }
    text = tomlkit.dumps(settings).encode()
    for number in itertools.count(1):
        name = f"{series.name}-landed" + (f"-{number}" if number > 1 else "")
        file = workspace.series_file(name)
        if not file.parent.exists():
            folder = series.folder / ASIDE / "landed"  # which the next edit removes after a kill
            files.write_atomic(folder / file.name, text)
            for patch_file, patch in patches.items():
                files.write_atomic(folder / patch_file, patch.stored())
            folder.rename(file.parent)
        if file.is_file() and file.read_bytes() == text:  # also after an interrupted rebase
            break
    return [f"the dropped patches are kept as {name}, for releases that lack them"]
