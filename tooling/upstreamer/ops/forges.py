"""From a series to its upstream's forge, and from the forge's replies to our record of them."""

from datetime import UTC, datetime

from upstreamer.adapters.forge.address import address_of
from upstreamer.adapters.forge.api import Forge
from upstreamer.adapters.forge.replies import Pull, Repo
from upstreamer.adapters.git.outgoing import Remote
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.store.conventions import conventions_of
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.model.publication import Synced
from upstreamer.ops.context import Context


def open_forge(context: Context, series: StoredSeries) -> Forge:
    name = series.upstream_name
    address = address_of(name, series.upstream.git, conventions_of(context.workspace, name))
    return Forge(address, context.cache)


def remote(forge: Forge, repository: Repository, on_forge: Repo) -> Remote:
    return Remote(repository, on_forge.clone_url, forge.git_settings(on_forge.clone_url))


def as_synced(pull: Pull) -> Synced:
    return Synced(
        at=datetime.now(UTC),
        number=pull.number,
        url=pull.html_url,
        title=pull.title,
        state=pull.standing,
        draft=pull.draft,
        head=pull.head.sha,
    )
