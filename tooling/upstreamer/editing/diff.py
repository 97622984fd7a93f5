"""Compare a series with an earlier version of itself, patch by patch."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from upstreamer.base.errors import UpstreamerError
from upstreamer.base.names import as_input_error, check_argument
from upstreamer.editing import earlier_workspace
from upstreamer.git.checkout import Checkout
from upstreamer.upstream import trees
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries, load_series, load_settings
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.pin import Pin


@dataclass(frozen=True)
class SeriesDiff:
    against: str  # the workspace's commit
    old_pin: Pin | None  # None if the series was not there yet
    pin: Pin
    changed: bool
    range_diff: str
    notes: list[str]


def diff(context: Context, name: str, revision: str) -> SeriesDiff:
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
        text = _range_diff(old, new)
    old_pin = earlier.settings.pin if earlier else None
    return SeriesDiff(commit, old_pin, series.settings.pin, old.tip != new.tip, text, notes)


def _range_diff(old: trees.SeriesCommits, new: trees.SeriesCommits) -> str:
    repository = new.repository
    if not old.commits or not new.commits:  # git refuses an empty range
        row = "{n}:  {id} < -:  ------- " if old.commits else "-:  ------- > {n}:  {id} "
        return "".join(
            f"{row.format(n=number, id=commit[:7])}{repository.subject(commit)}\n"
            for number, commit in enumerate(old.commits or new.commits, 1)
        )
    # At the default factor, a small patch with one changed line counts as another patch.
    options = ("--no-color", "--no-notes", "--creation-factor=200")
    ranges = (f"{built.base}..{built.tip}" for built in (old, new))
    return repository.git("range-diff", *options, *ranges).stdout.decode(errors="replace")


def _earlier(
    context: Context, series: StoredSeries, revision: str
) -> tuple[str, StoredSeries | None]:
    with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
        then = Workspace(Path(folder))

        def copy(path: Path) -> str:
            return earlier_workspace.copy_out(
                context.workspace.root, revision, then.label(path), then.root
            )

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
