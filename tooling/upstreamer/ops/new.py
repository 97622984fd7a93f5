"""Start a series on an exact pin."""

from msgspec import structs
from packaging.version import InvalidVersion, Version

from upstreamer.adapters import releases
from upstreamer.adapters.store.series import PROSE_PLACEHOLDER
from upstreamer.adapters.store.tomlfile import quote
from upstreamer.base import files
from upstreamer.model.errors import InputError, UpstreamerError
from upstreamer.model.names import as_input_error, check_argument, split_series
from upstreamer.model.pin import Pin
from upstreamer.model.series import FORMAT, Upstream
from upstreamer.ops.context import Context
from upstreamer.ops.trees import open_clone

# The pin has dotted keys and no [pin] header, so that a key added at the end is still top-level.
_SERIES = """\
format = {format}
state = "active"

{pin}
patches = []

# Keys for the whole series, such as what to install, go here. Below them, add one table for
# each validation: it needs a name, a script and a number of ranks.
"""


def new(context: Context, name: str, revision: str) -> Pin:
    workspace = context.workspace
    with as_input_error():
        upstream_name, _ = split_series(name)
        check_argument(revision, "revision")
    upstream = workspace.upstream(upstream_name)
    folder = workspace.series_file(name).parent
    with context.working(), workspace.lock(name, context.say):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{workspace.label(folder)} already exists", "Choose another name.")
        pin = resolve(context, upstream_name, upstream, revision)
        keys = [
            f"pin.{key} = {quote(value)}\n" for key, value in structs.asdict(pin).items() if value
        ]
        with files.staged(folder) as staging:
            settings = _SERIES.format(format=FORMAT, pin="".join(keys))
            files.write_atomic(staging / "series.toml", settings.encode())
            files.write_atomic(staging / "description.md", PROSE_PLACEHOLDER.encode())
    return pin


def resolve(context: Context, name: str, upstream: Upstream, revision: str) -> Pin:
    """With both sources, `1.8.0` is a release and all else is git's. A prefix decides instead."""
    url = context.workspace.git_url(upstream)
    source, colon, bare = revision.partition(":")
    if not colon or source not in ("git", "pypi"):
        dotted = revision[0].isdigit() and "." in revision and _is_version(revision)
        source, bare = "pypi" if upstream.pypi and (dotted or not url) else "git", revision
    with as_input_error():
        check_argument(bare, "revision")

    if source == "git" and url:
        return Pin(commit=open_clone(context, name, upstream).resolve(url, bare))
    if source == "git" or not upstream.pypi:
        raise InputError(f"the upstream {name} has no {source} source", "Add one to upstream.toml.")
    if not _is_version(bare):
        hint = None if url else f"The upstream {name} has no git source for branches or commits."
        raise InputError(f"{bare!r} is not a version", hint)
    try:
        return releases.resolve(context.cache, upstream.pypi, str(Version(bare)))
    except UpstreamerError as error:
        if url and bare == revision:
            error.hint = f"{error.hint or ''} For a git tag of that name, write git:{bare}.".strip()
        raise


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
