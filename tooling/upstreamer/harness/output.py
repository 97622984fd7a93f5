"""The pipes through which a node's ranks write, and the logs of one side that those fill."""

import contextlib
import fcntl
import os
import selectors
from collections.abc import Iterable

from .logs import MOST_VALUES, Log, Search
from .protocol import Job, output_pipe, processes

_READ_BYTES = 1 << 20
_AS_TEXT = "latin-1"  # any bytes, in a form that JSON takes


class Pipes:
    def __init__(self) -> None:
        self._pipes = selectors.DefaultSelector()

    def connect(self, launch_folder: str, ranks: range) -> None:
        for rank in ranks:
            os.mkfifo(path := output_pipe(launch_folder, rank))
            pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # so it never reads as closed
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _READ_BYTES // 4)
            self._pipes.register(pipe, selectors.EVENT_READ, rank)

    def read(self, wait: float) -> list[tuple[int, str]]:
        ready = [key for key, _ in self._pipes.select(wait)]
        return [(key.data, os.read(key.fd, _READ_BYTES).decode(_AS_TEXT)) for key in ready]

    def disconnect(self) -> None:
        for key in list(self._pipes.get_map().values()):
            self._pipes.unregister(key.fd)
            os.close(key.fd)


class Output:
    def __init__(self, job: Job, folder: str) -> None:
        ranks = processes(job)
        self.logs = [Log(os.path.join(folder, f"rank-{rank}.log")) for rank in ranks]
        most = MOST_VALUES // len(ranks)
        self.searches = [Search(job["figures"], job["wanted"], most) for _ in ranks]

    @property
    def size(self) -> int:
        return sum(log.size for log in self.logs)

    def add(self, pieces: Iterable[tuple[int, str]]) -> None:
        for rank, text in pieces:
            self.logs[rank].add(data := text.encode(_AS_TEXT))
            self.searches[rank].add(data)

    def note(self, rank: int, text: str) -> None:
        """Our own words, which are not searched."""
        self.logs[rank].add(f"\n[upstreamer: {text}]\n".encode())

    def close(self) -> dict[str, object]:
        for log, search in zip(self.logs, self.searches, strict=True):
            log.close()
            search.close()
        return {
            "logs": [log.path for log in self.logs],
            "figures": [search.values for search in self.searches],
            "overflowed": sorted({name for each in self.searches for name in each.overflowed}),
            "matched": {
                rank: search.matched
                for rank, search in enumerate(self.searches)
                if search.matched is not None
            },
        }
