"""An upstream's conventions for pull requests: its own keys, over those that are shipped for it."""

import tomllib

import msgspec

from upstreamer.base import text
from upstreamer.workspace.conventions import Conventions
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.shipped_upstreams import shipped_name, shipped_upstreams


def conventions_of(workspace: Workspace, name: str) -> Conventions:
    known, path = shipped_name(name, workspace.upstream(name)), workspace.upstream_file(name)
    # Read again as a plain table, where a key that is set to its default differs from no key.
    own = tomllib.loads(text.unix_lines(text.read_text(path, workspace.label(path))))
    inherited = msgspec.to_builtins(shipped_upstreams()[known].pull_requests) if known else {}
    return msgspec.convert({**inherited, **own.get("pull_requests", {})}, Conventions)
