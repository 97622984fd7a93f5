"""Where one upstream's series are going, and the tools that they share on the way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from upstreamer import __version__
from upstreamer.base import files
from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.git import command, remote
from upstreamer.git.memo import Memo, open_memo
from upstreamer.git.merge import Merger, open_merger
from upstreamer.git.repository import Repository
from upstreamer.rebase.landing.history import History
from upstreamer.upstream import releases, trees
from upstreamer.upstream.shipping import Shipped
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Upstream

_MEMO_LAYOUT = 6  # raise this when a rule whose answers are remembered changes


@contextmanager
def open_destination(context: Context, name: str, pin: Pin) -> Iterator["Destination"]:
    upstream = context.workspace.upstream(name)
    commit = trees.pin_commit(context, name, upstream, pin)
    repository = trees.open_clone(context, name, upstream).repository
    git = command.version()
    # Inside the clone, because its answers name the clone's objects.
    path = repository.path / f"memo-{files.short_hash(_MEMO_LAYOUT, __version__, git)}.sqlite"
    with open_memo(path) as memo, open_merger(repository, memo, context.cache.scratch) as merger:
        yield Destination(context, name, upstream, pin, commit, repository, memo, merger)


@dataclass
class Destination:
    context: Context
    name: str
    upstream: Upstream
    pin: Pin
    commit: str
    repository: Repository
    memo: Memo
    merger: Merger
    planned: dict[str, StoredSeries] = field(default_factory=dict)  # as a check would leave them

    @property
    def tree(self) -> str:
        return self.repository.tree_of(self.commit)

    @property
    def label(self) -> str:
        return f"{self.name} {self.pin.label}"

    @cached_property
    def history(self) -> History:
        return History(self.repository, self.memo, self.commit)

    @cached_property
    def shipped(self) -> Shipped | None:
        return Shipped(self.repository.entries(self.commit)) if self.pin.file else None

    @cached_property
    def versions(self) -> list[Version]:
        return releases.versions(str(self.upstream.pypi))

    def build(self, series: StoredSeries) -> trees.SeriesCommits:
        return self.recall_built(
            ("built", series.fingerprint), lambda: trees.build(self.context, series)
        )

    def recall_built(
        self, key: tuple[str, ...], build: Callable[[], trees.SeriesCommits]
    ) -> trees.SeriesCommits:
        def compute() -> list[str]:
            built = build()
            return [built.pin, built.base, *built.commits]

        pin, base, *commits = self.memo.recall(
            key, list[str], compute, lambda commits: self.repository.has(commits[-1])
        )
        return trees.SeriesCommits(self.repository, pin, base, tuple(commits))

    def release(self, version: Version) -> str:
        """One of the releases on the way, as a commit."""
        project = str(self.upstream.pypi)
        pin = self.memo.recall(
            ("release", project, str(version)),
            Pin,
            lambda: releases.resolve(self.context.cache, project, str(version)),
        )
        return trees.pin_commit(self.context, self.name, self.upstream, pin)

    def origin_of(self, release: Pin) -> str | None:
        """The commit that a release was cut from: the pin's own note, or the version's tag."""
        url = str(self.context.workspace.git_url(self.upstream))
        clone = trees.open_clone(self.context, self.name, self.upstream)
        with suppress(InputError, UnavailableError):
            if release.commit:
                return clone.resolve(url, release.commit)
            for tag in (f"refs/tags/v{release.version}", f"refs/tags/{release.version}"):
                if commit := self._refs.get(f"{tag}^{{}}") or self._refs.get(tag):
                    return clone.resolve(url, commit, self._refs)
        return None

    @cached_property
    def _refs(self) -> remote.Refs:
        return remote.list_refs(str(self.context.workspace.git_url(self.upstream)))
