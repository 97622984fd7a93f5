"""Which of the upstreams that come with upstreamer a workspace's upstream is, under any name."""

from functools import cache

from upstreamer.workspace.packaged import shipped
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Upstream


@cache
def shipped_upstreams() -> dict[str, Upstream]:
    examples = Workspace(shipped("patches").parent)
    return {name: examples.upstream(name) for name in examples.upstream_names()}


def shipped_name(name: str, upstream: Upstream) -> str | None:
    for other_name, other in shipped_upstreams().items():
        if other_name == name or _project_names(other) & _project_names(upstream):
            return other_name
    return None


def _project_names(upstream: Upstream) -> set[str]:
    """The names of the repository and the package, which a fork or a mirror has too."""
    repository = (upstream.git or "").rstrip("/").removesuffix(".git").rpartition("/")[2]
    return {name.lower() for name in (repository, upstream.pypi) if name}
