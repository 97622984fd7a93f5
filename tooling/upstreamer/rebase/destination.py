"""Where one upstream's series are going, and the tools that they share on the way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.version import Version

from upstreamer import __version__
from upstreamer.base import files
from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.git import command, remote
from upstreamer.git.memo import Memo, open_memo
from upstreamer.git.merge import Merger, open_merger
from upstreamer.git.repository import Entry, Repository
from upstreamer.rebase.landing.history import History
from upstreamer.upstream import releases, trees
from upstreamer.upstream.shipping import Shipped
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Upstream

_MEMO_LAYOUT = 7  # raise this when a rule whose answers are remembered changes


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
    # Shared with the destinations that `at` makes, so that pip is asked once.
    _others: dict[Pin, "Destination"] = field(default_factory=dict)
    _versions: list[Version] = field(default_factory=list)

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

    @property
    def versions(self) -> list[Version]:
        if not self._versions:
            self._versions += releases.versions(str(self.upstream.pypi))
        return self._versions

    def entry(self, commit: str, path: str) -> Entry | None:
        """Remembered, since a long history takes thousands of folders to read."""
        found = self.memo.recall(
            ("entry", commit, path),
            list[Entry | None],
            lambda: [self.repository.entry(commit, path)],
        )
        return found[0]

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

    def at(self, pin: Pin) -> "Destination":
        """Another state of this upstream, with the same tools."""
        if pin not in self._others:
            commit = trees.pin_commit(self.context, self.name, self.upstream, pin)
            self._others[pin] = replace(self, pin=pin, commit=commit, planned={})
        return self._others[pin]

    def release(self, version: Version) -> str:
        """One of the releases on the way, as a commit."""
        return self.at(self.release_pin(version)).commit

    def release_pin(self, version: Version) -> Pin:
        project = str(self.upstream.pypi)
        return self.memo.recall(
            ("release", project, str(version)),
            Pin,
            lambda: releases.resolve(self.context.cache, project, str(version)),
        )

    def tagged(self, tag: str) -> str:
        ref = f"refs/tags/{tag}"
        return self._fetch(self.refs.get(f"{ref}^{{}}") or self.refs[ref], self.refs)

    def origin_of(self, release: Pin) -> str | None:
        """The commit that a release was cut from: the pin's own note, or the version's tag."""
        with suppress(InputError, UnavailableError):
            if release.commit:
                return self._fetch(release.commit)
            for tag in (f"v{release.version}", str(release.version)):
                if f"refs/tags/{tag}" in self.refs:
                    return self.tagged(tag)
        return None

    @cached_property
    def refs(self) -> remote.Refs:
        return remote.list_refs(str(self.context.workspace.git_url(self.upstream)))

    def _fetch(self, commit: str, refs: remote.Refs | None = None) -> str:
        if Pin(commit=commit) in self._others:
            return commit
        url = str(self.context.workspace.git_url(self.upstream))
        return trees.open_clone(self.context, self.name, self.upstream).resolve(url, commit, refs)
