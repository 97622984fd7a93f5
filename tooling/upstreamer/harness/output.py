"""The pipes through which the ranks of one side write their logs."""

import contextlib
import fcntl
import os
import selectors

from .logs import MOST_VALUES, Log, Search
from .protocol import Job, output_pipe, processes

_READ_BYTES = 1 << 20


class Output:
    def __init__(self, job: Job, folder: str) -> None:
        ranks = processes(job)
        self.logs = [Log(os.path.join(folder, f"rank-{rank}.log")) for rank in ranks]
        most = MOST_VALUES // len(ranks)
        self.searches = [Search(job["figures"], job["wanted"], most) for _ in ranks]
        self._pipes = selectors.DefaultSelector()

    @property
    def size(self) -> int:
        return sum(log.size for log in self.logs)

    def connect(self, launch_folder: str) -> None:
        for rank in range(len(self.logs)):
            os.mkfifo(path := output_pipe(launch_folder, rank))
            pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # so it never reads as closed
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _READ_BYTES // 4)
            self._pipes.register(pipe, selectors.EVENT_READ, rank)

    def read(self, wait: float) -> None:
        for key, _ in self._pipes.select(wait):
            data = os.read(key.fd, _READ_BYTES)
            self.logs[key.data].add(data)
            self.searches[key.data].add(data)

    def note(self, rank: int, text: str) -> None:
        """Our own words, which are not searched."""
        self.logs[rank].add(f"\n[upstreamer: {text}]\n".encode())

    def disconnect(self) -> None:
        for key in list(self._pipes.get_map().values()):
            self._pipes.unregister(key.fd)
            os.close(key.fd)

    def close(self) -> dict[str, object]:
        self.disconnect()
        self._pipes.close()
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
