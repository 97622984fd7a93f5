"""Reads a fix from a pull request."""

from dataclasses import replace
from urllib.parse import urlsplit

from upstreamer.base.errors import InputError
from upstreamer.base.pull_links import parse_pull_link
from upstreamer.editing import transaction
from upstreamer.editing.transaction import CommitsChange
from upstreamer.git.clone import Clone
from upstreamer.importing.user_clone import OwnClone
from upstreamer.prove.branch import Fix
from upstreamer.publish import import_pull
from upstreamer.publish.forge import open_forge
from upstreamer.publish.forge.address import address_of
from upstreamer.publish.forge.github import GitHub
from upstreamer.publish.forge.interface import Forge
from upstreamer.workspace.context import Context
from upstreamer.workspace.conventions import Conventions
from upstreamer.workspace.rewrite import Rewrite


class Pull:
    def __init__(self, context: Context, upstream_name: str, link: str) -> None:
        self.forge = _forge_of(context, upstream_name, link)
        self.request = self.forge.pull(link)
        self.head = ""  # `read` sets it

    @property
    def upstream_url(self) -> str:
        return self.forge.upstream.url

    def read(self, cached: Clone) -> Fix:
        url, repository = self.upstream_url, cached.repository
        if not repository.path.is_dir():
            cached.resolve(url, "HEAD")
        self.head, bases = import_pull.fetch_commits(self.forge, self.request, repository)
        if not (start := repository.git("merge-base", self.head, *bases, check=False).text):
            raise InputError(f"{self.request.url} shares no history with its base branch")
        clone = OwnClone(repository.path, repository)
        commits = repository.git(
            "rev-list", "--reverse", "--topo-order", self.head, f"^{start}"
        ).text.split()
        patches, notes = clone.patches(commits, start, self.request.title)
        return Fix(cached.resolve(url, start), patches, notes)

    def commit(self, context: Context, rewrite: Rewrite, change: CommitsChange) -> list[str]:
        """Store the change, with the pull request's link and prose. Returns notes."""
        series = rewrite.series
        is_own = import_pull.is_own_pull(self.forge, self.request, series)
        rewrite, notes = import_pull.linked(context, rewrite, self.request, is_own)
        base = self.request.base.name
        if not series.patches and base != self.forge.upstream.default_branch:
            rewrite = replace(rewrite, keys={**rewrite.keys, "tracks": base})
        notes += transaction.commit(context, rewrite, change)
        if is_own:
            import_pull.note_head(context.workspace, series.name, self.head)
        return notes


def _forge_of(context: Context, upstream_name: str, link: str) -> Forge:
    if context.workspace.upstream_file(upstream_name).exists():
        return open_forge(context, upstream_name)
    parsed = parse_pull_link(link)
    if parsed is None or parsed.repository is None:
        raise InputError(
            f"there is no upstream {upstream_name} yet, so --pr needs the pull request's whole URL"
        )
    git = f"{urlsplit(link).scheme}://{parsed.host}/{parsed.repository}"
    return GitHub(address_of(upstream_name, git, Conventions()), context.cache)
