"""Calls a method of `Node` on all of a job's nodes at once: the supervisor's own, and over TCP.

To meet, the first node leaves its port and two secrets in the job's folder, which only its owner
can read. Each end shows one of the secrets, and the port is closed once every node has come.
"""

import contextlib
import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..shared import messages
from ..shared.job import Job
from .node import Node
from .parents import LaunchError, Parents

P = ParamSpec("P")
T = TypeVar("T")
_INVITATION = "invitation.json"
_MEETING_SECONDS = 300.0  # nodes start Python from a shared disk, and see new files there late
_GREETING_SECONDS = 10.0
# A node that is silent for this long while ranks run is lost. Their hang would be no evidence.
_PATIENCE_SECONDS = 30.0
_SLOW = (Node.warm_up, Node.describe, Node.is_tree_changed, Node.remember_tree, Node.begin_side)
_CLOCK_READINGS = 8


class LostNodeError(Exception):
    """Says which node was lost, by its number, and how."""


class Link:
    """A connection between the first node and another, which carries a JSON value a line."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.node = 0  # at the other end
        self.own_address: str = connection.getsockname()[0]
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, value: object) -> None:
        try:
            self._connection.sendall(messages.encode(value))
        except OSError:
            raise LostNodeError(f"node {self.node} was lost: its connection closed") from None

    def receive(self, patience: float | None = None, most_bytes: int = -1) -> Any:
        self._connection.settimeout(patience)
        try:
            return json.loads(self._lines.readline(most_bytes))
        except (OSError, ValueError) as error:
            timed_out = isinstance(error, TimeoutError)
            how = "it stopped answering" if timed_out else "its connection closed"
            raise LostNodeError(f"node {self.node} was lost: {how}") from None


class Nodes:
    def __init__(self, job: Job, parents: Parents, links: Sequence[Link]) -> None:
        self.own, self._links = Node(job, parents), links

    def call(
        self, method: Callable[Concatenate[Node, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        """Each node's answer, in the order of the nodes. Arguments travel by position."""
        for link in self._links:
            link.send([method.__name__, *args])
        own = method(self.own, *args, **kwargs)
        return [own, *(_answer(link, method) for link in self._links)]

    def merged(
        self, method: Callable[Concatenate[Node, P], dict[int, T]], /, *args: P.args, **kw: P.kwargs
    ) -> dict[int, T]:
        answers = self.call(method, *args, **kw)
        return {key: value for answer in answers for key, value in answer.items()}

    def alive(self, pids: Iterable[int]) -> set[int]:
        return {pid for answer in self.call(Node.alive, list(pids)) for pid in answer}

    def now(self) -> list[float]:
        """This moment on each node's clock, so that it can be told which rank failed first."""
        offsets = [min(_offset(link) for _ in range(_CLOCK_READINGS))[1] for link in self._links]
        now = time.monotonic()
        return [now, *(now + offset for offset in offsets)]


def _answer(link: Link, method: Callable[..., Any]) -> Any:
    answer, exit_code = link.receive(None if method in _SLOW else _PATIENCE_SECONDS)
    if exit_code is not None:
        raise LaunchError(exit_code)
    return messages.convert(method.__annotations__["return"], answer)


def _offset(link: Link) -> tuple[float, float]:
    """The round trip, which bounds the error, and how far the node's clock is ahead."""
    sent = time.monotonic()
    link.send([Node.clock.__name__])
    theirs = _answer(link, Node.clock)
    trip = time.monotonic() - sent
    return trip, theirs - sent - trip / 2


def serve(job: Job, link: Link) -> None:
    """Be a node for the supervisor at the other end, until it sends None."""
    node = Node(job, Parents())
    while request := link.receive():
        method = getattr(node, request[0])
        arguments = map(messages.convert, method.__annotations__.values(), request[1:])
        try:
            link.send([method(*arguments), None])
        except LaunchError as error:
            link.send([None, error.args[0]])


def gather(job: Job, names: list[str]) -> list[Link]:
    """On the first node, which has these host names: wait for all the others."""
    theirs, ours, count = secrets.token_hex(16), secrets.token_hex(16), len(job.layout)
    links: dict[int, Link] = {}
    deadline = time.monotonic() + _MEETING_SECONDS
    # On every address: only the other nodes can tell which one they reach.
    with socket.create_server(("", 0), backlog=count) as listener:
        invitation = [names, listener.getsockname()[1], theirs, ours]
        messages.store(os.path.join(job.folder, _INVITATION), invitation)
        listener.settimeout(1)
        while missing := [node for node in range(1, count) if node not in links]:
            if time.monotonic() > deadline:
                raise LostNodeError(f"node {missing[0]} never reached node 0")
            with contextlib.suppress(TimeoutError, LostNodeError, TypeError, ValueError):
                link = Link(listener.accept()[0])
                secret, link.node = link.receive(_GREETING_SECONDS, 256)
                if secrets.compare_digest(secret, theirs) and link.node in missing:
                    link.send(ours)
                    links[link.node] = link
    return [links[node] for node in sorted(links)]


def join(job: Job, address: str | None) -> Link:
    """On another node: reach the first by one of its names, or else at this address."""
    deadline = time.monotonic() + _MEETING_SECONDS
    while _INVITATION not in os.listdir(job.folder):  # NFS would remember a name that was not there
        if time.monotonic() > deadline:
            raise LostNodeError("node 0 never started")
        time.sleep(0.05)
    names, port, ours, theirs = messages.load(list, os.path.join(job.folder, _INVITATION))
    for name in dict.fromkeys(filter(None, [*names, address])):
        with contextlib.suppress(OSError, LostNodeError):
            connection = socket.socket()
            connection.settimeout(_GREETING_SECONDS)
            connection.connect((name, port))
            link = Link(connection)
            link.send([ours, job.node])
            if link.receive(_MEETING_SECONDS, 256) == theirs:
                return link
    raise LostNodeError(f"node {job.node} cannot reach node 0 over TCP")
