"""An upstream's conventions for pull requests: its own keys, over those that are shipped for it."""

import tomllib
from functools import cache

import msgspec

from upstreamer.base import text
from upstreamer.workspace.conventions import Conventions
from upstreamer.workspace.packaged import shipped
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Upstream


def conventions_of(workspace: Workspace, name: str) -> Conventions:
    upstream, path = workspace.upstream(name), workspace.upstream_file(name)
    # Read again as a plain table, where a key that is set to its default differs from no key.
    own = tomllib.loads(text.unix_lines(text.read_text(path, workspace.label(path))))
    known = (
        msgspec.to_builtins(other.pull_requests)
        for other_name, other in _shipped().items()
        if other_name == name or _project_names(other) & _project_names(upstream)
    )
    return msgspec.convert({**next(known, {}), **own.get("pull_requests", {})}, Conventions)


@cache
def _shipped() -> dict[str, Upstream]:
    examples = Workspace(shipped("patches").parent)
    return {name: examples.upstream(name) for name in examples.upstream_names()}


def _project_names(upstream: Upstream) -> set[str]:
    """The names of the repository and the package, which a fork or a mirror has too."""
    repository = (upstream.git or "").rstrip("/").removesuffix(".git").rpartition("/")[2]
    return {name.lower() for name in (repository, upstream.pypi) if name}
