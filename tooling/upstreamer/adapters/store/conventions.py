"""An upstream's conventions for pull requests: its own keys, over those that are shipped for it."""

import tomllib
from functools import cache

import msgspec

from upstreamer.adapters.store.shipped import shipped
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import text
from upstreamer.model.conventions import Conventions
from upstreamer.model.series import Upstream


def conventions_of(workspace: Workspace, name: str) -> Conventions:
    upstream, path = workspace.upstream(name), workspace.upstream_file(name)
    # Read again as a plain table, where a key that is set to its default differs from no key.
    own = tomllib.loads(text.unix_lines(text.read_text(path, workspace.label(path))))
    known = (
        msgspec.to_builtins(other.pull_requests)
        for other_name, other in _shipped().items()
        if other_name == name or _sources(other) & _sources(upstream)
    )
    return msgspec.convert({**next(known, {}), **own.get("pull_requests", {})}, Conventions)


@cache
def _shipped() -> dict[str, Upstream]:
    examples = Workspace(shipped("patches").parent)
    return {name: examples.upstream(name) for name in examples.upstream_names()}


def _sources(upstream: Upstream) -> set[str]:
    """The project's names, which a fork or a mirror has too."""
    repository = (upstream.git or "").rstrip("/").removesuffix(".git").rpartition("/")[2]
    return {each.lower() for each in (repository, upstream.pypi) if each}
