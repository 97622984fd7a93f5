"""What every operation works with.

It loads the model only where that is used, since a remembered `status` needs none of it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from upstreamer.adapters.store.cache import Cache
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base.locks import Say
from upstreamer.model.errors import UpstreamerError

if TYPE_CHECKING:
    from upstreamer.adapters.launch.reports import RankProgress
    from upstreamer.adapters.store.series import StoredSeries


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    cache: Cache
    say: Say  # progress, for the user
    # Called often while ranks run, and with none when they have stopped.
    show_ranks: Callable[[Sequence["RankProgress"]], None] = lambda _ranks: None

    @classmethod
    def find(cls, start: Path, say: Say) -> "Context":
        return cls(Workspace.find(start), Cache(say), say)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keeps `clean` from removing anything while the block runs."""
        with self.workspace.in_use(self.say), self.cache.in_use():
            yield

    @contextmanager
    def editing(self, name: str) -> Iterator["StoredSeries"]:
        """A series, which no other command reads or changes while the block runs."""
        from upstreamer.adapters.store import rewrite
        from upstreamer.adapters.store.series import load_series

        self.workspace.require_series(name)
        with self.working(), self.workspace.lock(name, self.say):
            rewrite.settle(self.workspace, name)
            yield load_series(self.workspace, name)

    def select(self, names: Sequence[str], *, every_state: bool = False) -> list[str]:
        """The series that arguments mean: none means all, and an upstream means all of its own."""
        known = self.workspace.series_names()
        upstreams = self.workspace.upstream_names()
        chosen: list[str] = []
        wanted: list[str | None] = [name.rstrip("/") for name in names]
        for name in wanted or [None]:
            if name is None or name in upstreams:
                group = [each for each in known if name in (None, each.partition("/")[0])]
                chosen += [each for each in group if every_state or self._may_be_active(each)]
            else:
                chosen.append(name)
        return list(dict.fromkeys(chosen))

    def _may_be_active(self, name: str) -> bool:
        from upstreamer.adapters.store.series import load_settings

        try:
            return load_settings(self.workspace, name).state == "active"
        except UpstreamerError:
            return True  # so that its row reports the error
