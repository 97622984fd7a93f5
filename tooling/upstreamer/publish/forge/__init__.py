"""Talks to the forge that hosts an upstream.

The rest of the package uses only the neutral types and the `Forge` protocol of `interface`. Start
there. `github` implements it on GitHub's REST API, of which Gitea has a part, and alone knows
the wire format. `client` speaks HTTP, `address` finds the API, and `token` the user's token.
"""

from upstreamer.describe.conventions import conventions_of
from upstreamer.publish.forge.address import address_of
from upstreamer.publish.forge.github import GitHub
from upstreamer.publish.forge.interface import Forge
from upstreamer.workspace.context import Context


def open_forge(context: Context, upstream_name: str) -> Forge:
    workspace = context.workspace
    git = workspace.upstream(upstream_name).git
    address = address_of(upstream_name, git, conventions_of(workspace, upstream_name))
    return GitHub(address, context.cache)
