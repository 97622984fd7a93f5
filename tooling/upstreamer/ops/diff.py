"""Compare a series with an earlier version of itself, patch by patch."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.adapters.git import versions
from upstreamer.adapters.git.checkout import Checkout
from upstreamer.adapters.store.series import StoredSeries, load_series, load_settings
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.model.errors import UpstreamerError
from upstreamer.model.names import as_input_error, check_argument
from upstreamer.model.pin import Pin
from upstreamer.ops import trees
from upstreamer.ops.context import Context


@dataclass(frozen=True)
class Compared:
    against: str  # the workspace's commit
    old_pin: Pin | None  # None if the series was not there yet
    pin: Pin
    changed: bool
    range_diff: str
    notes: list[str]


def diff(context: Context, name: str, revision: str) -> Compared:
    with as_input_error():
        check_argument(revision, "revision")
    with context.editing(name) as series:
        new = trees.build(context, series)
        commit, earlier = _earlier(context, series, revision)
        notes = []
        checkout = Checkout(context.workspace.checkouts / name)
        if checkout.exists and checkout.unexported(new.repository, new.pin, new.tip):
            notes.append("this compares the patch files; the checkout has unexported changes")
        old = trees.build(context, earlier) if earlier else replace(new, commits=())
        text = new.repository.range_diff(old.base, old.commits, new.base, new.commits)
    old_pin = earlier.settings.pin if earlier else None
    return Compared(commit, old_pin, series.settings.pin, old.tip != new.tip, text, notes)


def _earlier(
    context: Context, series: StoredSeries, revision: str
) -> tuple[str, StoredSeries | None]:
    with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
        then = Workspace(Path(folder))

        def copy(path: Path) -> str:
            return versions.copy_out(context.workspace.root, revision, then.label(path), then.root)

        commit = copy(then.upstream_file(series.upstream_name))
        try:
            name: str | None = series.name
            while name and not then.series_file(name).exists():
                copy(then.series_file(name).parent)
                if not then.series_file(name).exists():
                    break
                name = load_settings(then, name).parent(series.upstream_name)
            if not then.series_file(series.name).exists():
                return commit, None
            earlier = load_series(then, series.name)
        except UpstreamerError as error:
            error.message = f"at {revision}: {error.message}"
            raise
    # Today's sources, so that both versions are in one clone.
    upstream = structs.replace(series.upstream, release_prefix=earlier.upstream.release_prefix)
    return commit, replace(earlier, upstream=upstream)
