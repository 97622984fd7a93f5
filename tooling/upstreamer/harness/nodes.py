"""The supervisor's view of a job's nodes: its own, and those that it is linked to."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from .links import Link
from .node import Node
from .parents import LaunchError
from .protocol import Job

# A node that is silent for this long while ranks run is lost. Their hang would be no evidence.
_PATIENCE_SECONDS = 30.0
_SLOW = ("prepare", "preload", "describe", "is_changed", "remember")
_CLOCK_READINGS = 8


class Nodes:
    def __init__(self, job: Job, links: Sequence[Link] = ()) -> None:
        self._own, self._links = Node(job), links

    def each(self, do: str, **fields: object) -> list[Any]:
        """Call a method of `Node` on all of them at once."""
        for link in self._links:
            link.send({"do": do, **fields})
        answers = [getattr(self._own, do)(**fields)]
        patience = None if do in _SLOW else _PATIENCE_SECONDS
        return answers + [_answer(link, patience) for link in self._links]

    def joined(self, do: str, **fields: object) -> list[Any]:
        return [item for answer in self.each(do, **fields) for item in answer]

    def alive(self, pids: Collection[int]) -> set[int]:
        return set(self.joined("alive", pids=list(pids)))

    def read(self, kind: str, pids: Collection[int]) -> dict[int, Any]:
        return dict(self.joined("read", kind=kind, pids=list(pids)))

    def now(self) -> list[float]:
        """This moment on each node's clock, so that it can be told which rank failed first."""
        offsets = [min(_offset(link) for _ in range(_CLOCK_READINGS))[1] for link in self._links]
        now = time.monotonic()
        return [now, *(now + each for each in offsets)]


def _answer(link: Link, patience: float | None) -> Any:
    reply = link.receive(patience)
    if "failure" in reply:
        raise LaunchError(reply["failure"])
    return reply["answer"]


def _offset(link: Link) -> tuple[float, float]:
    """The round trip, which bounds the error, and how far the node's clock is ahead."""
    sent = time.monotonic()
    link.send({"do": "clock"})
    theirs = _answer(link, _PATIENCE_SECONDS)
    trip = time.monotonic() - sent
    return trip, theirs - sent - trip / 2


def serve(job: Job, link: Link) -> None:
    """Be a node for the supervisor at the other end, until it sends None."""
    node = Node(job)
    while request := link.receive(None):
        try:
            link.send({"answer": getattr(node, request.pop("do"))(**request)})
        except LaunchError as error:
            link.send({"failure": error.args[0]})
