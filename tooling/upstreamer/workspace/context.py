"""What every feature is handed: the workspace, the cache, and a way to report progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from upstreamer.base.errors import InputError, UnknownSeriesError, UpstreamerError
from upstreamer.base.locks import Say
from upstreamer.workspace import rewrite
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.load import StoredSeries, load_series, load_settings
from upstreamer.workspace.paths import Workspace

if TYPE_CHECKING:  # slow to load, and most commands start no ranks
    from upstreamer.harness.shared.reports import RankProgress


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    cache: Cache
    say: Say  # progress, for the user
    # Called often while ranks run, and with none when they have stopped.
    show_ranks: Callable[[Sequence["RankProgress"]], None] = lambda _ranks: None

    @classmethod
    def find(cls, start: Path, say: Say, clone: Path | None = None) -> "Context":
        return cls(Workspace.find(start, clone), Cache(say), say)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keeps `clean` from removing anything while the block runs."""
        with self.workspace.in_use(self.say), self.cache.in_use():
            yield

    @contextmanager
    def editing(self, name: str) -> Iterator[StoredSeries]:
        """A series, which no other command reads or changes while the block runs."""
        self.workspace.require_series(name)
        with self.working(), self.workspace.lock(name, self.say):
            rewrite.settle(self.workspace, name)
            yield load_series(self.workspace, name)

    def select(self, names: Sequence[str], *, every_state: bool = False) -> list[str]:
        """The series that arguments mean: none means all, and an upstream means all of its own.

        Raises UnknownSeriesError for mistyped ones, so that no work is begun on the others.
        """
        known = self.workspace.series_names()
        upstreams = self.workspace.upstream_names()
        chosen: list[str] = []
        errors: dict[str, InputError] = {}
        wanted: list[str | None] = [name.rstrip("/") for name in names]
        for name in wanted or [None]:
            if name is None or name in upstreams:
                group = [series for series in known if name in (None, series.partition("/")[0])]
                chosen += [series for series in group if every_state or self._may_be_active(series)]
                continue
            try:
                self.workspace.require_series(name)
            except InputError as error:
                errors[name] = error
            chosen.append(name)
        if errors:
            raise UnknownSeriesError(errors)
        return list(dict.fromkeys(chosen))

    def _may_be_active(self, name: str) -> bool:
        try:
            return load_settings(self.workspace, name).state == "active"
        except UpstreamerError:
            return True  # so that its row reports the error
