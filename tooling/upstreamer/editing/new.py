"""Start a series on an exact pin."""

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import InputError
from upstreamer.base.names import FORMAT, as_input_error, check_argument, split_series
from upstreamer.upstream import resolve, tracking
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import PROSE_PLACEHOLDER, load_settings
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.tomlfile import quote

# The pin has dotted keys and no [pin] header, so that a key added at the end is still top-level.
_SERIES = """\
format = {format}
state = "active"

{pin}
patches = []

# Keys for the whole series, such as what to install, go here. Below them, add one table for
# each validation: it needs a name, a number of ranks, and a script, pytest or command.
"""


def new(context: Context, name: str, revision: str | None, parent: str | None = None) -> Pin:
    """Without a revision, it takes the pin of `parent`, the series that it is stacked on."""
    workspace = context.workspace
    with as_input_error():
        upstream_name, _ = split_series(name)
        if revision is not None:
            check_argument(revision, "revision")
    upstream = workspace.upstream(upstream_name)
    folder = workspace.series_file(name).parent
    with context.working(), workspace.lock(name, context.say):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{workspace.label(folder)} already exists", "Choose another name.")
        if parent is None:
            pin = resolve.resolve(context, upstream_name, upstream, str(revision))
            tracks = tracking.first_line(context, upstream, str(revision))
        else:
            parent = parent.removeprefix(f"{upstream_name}/")
            below = load_settings(workspace, f"{upstream_name}/{parent}")
            pin, tracks = below.pin, below.tracks
        keys = [
            f"pin.{key} = {quote(value)}\n" for key, value in structs.asdict(pin).items() if value
        ]
        keys += [] if tracks is None else [f"tracks = {quote(tracks)}\n"]
        keys += [] if parent is None else [f"\ndepends_on = {quote(parent)}"]
        with files.staged(folder) as staging:
            settings = _SERIES.format(format=FORMAT, pin="".join(keys))
            files.write_atomic(staging / "series.toml", settings.encode())
            files.write_atomic(staging / "description.md", PROSE_PLACEHOLDER.encode())
    return pin
