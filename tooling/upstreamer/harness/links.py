"""TCP between a job's first node and each of the others, a JSON value a line.

The first node leaves its port and two secrets in the job's folder, which only its owner can read.
Each end shows one of them, and the port is closed once every node has come.
"""

import contextlib
import fcntl
import json
import os
import secrets
import socket
import time
from typing import Any

from .protocol import write_whole

_INVITATION = "invitation.json"
_MEETING_SECONDS = 300.0  # nodes start Python from a shared disk, and see new files there late
_GREETING_SECONDS = 10.0
_SIOCGIFADDR = 0x8915


class LostNodeError(Exception):
    """Says which node, by its number, and how."""


class Link:
    def __init__(self, connection: socket.socket, node: int) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.node = node  # at the other end
        self.own_address: str = connection.getsockname()[0]
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, value: object) -> None:
        try:
            self._connection.sendall(json.dumps(value).encode() + b"\n")
        except OSError:
            raise self._lost("its connection closed") from None

    def receive(self, patience: float | None, most: int = -1) -> Any:
        self._connection.settimeout(patience)
        try:
            return json.loads(self._lines.readline(most))
        except TimeoutError:
            raise self._lost("it stopped answering") from None
        except (OSError, ValueError):
            raise self._lost("its connection closed") from None

    def _lost(self, how: str) -> LostNodeError:
        return LostNodeError(f"node {self.node} was lost: {how}")


def gather(folder: str, count: int, names: list[str]) -> list[Link]:
    """On the first node, which has these names: wait for the others of `count`."""
    theirs, ours = secrets.token_hex(16), secrets.token_hex(16)
    found: dict[int, Link] = {}
    deadline = time.monotonic() + _MEETING_SECONDS
    # On every address: only the other nodes can tell which one they reach.
    with socket.create_server(("", 0), backlog=count) as listener:
        invitation = [names, listener.getsockname()[1], theirs, ours]
        write_whole(os.path.join(folder, _INVITATION), invitation)
        listener.settimeout(1)
        while missing := [node for node in range(1, count) if node not in found]:
            if time.monotonic() > deadline:
                raise LostNodeError(f"node {missing[0]} never reached node 0")
            with contextlib.suppress(TimeoutError, LostNodeError, TypeError, ValueError):
                link = Link(listener.accept()[0], 0)
                secret, link.node = link.receive(_GREETING_SECONDS, 256)
                if secrets.compare_digest(secret, theirs) and link.node in missing:
                    link.send(ours)
                    found[link.node] = link
    return [found[node] for node in sorted(found)]


def join(folder: str, node: int, addresses: list[str]) -> Link:
    """On another node. `addresses` may be the first node's, if none of its names leads there."""
    deadline = time.monotonic() + _MEETING_SECONDS
    while _INVITATION not in os.listdir(folder):  # NFS would remember that a name was not there
        if time.monotonic() > deadline:
            raise LostNodeError("node 0 never started")
        time.sleep(0.05)
    with open(os.path.join(folder, _INVITATION), "rb") as file:
        names, port, ours, theirs = json.load(file)
    for name in dict.fromkeys([*names, *addresses]):
        with contextlib.suppress(OSError, LostNodeError):
            connection = socket.socket()
            connection.settimeout(_GREETING_SECONDS)
            connection.connect((name, port))
            link = Link(connection, 0)
            link.send([ours, node])
            if link.receive(_MEETING_SECONDS, 256) == theirs:
                return link
    raise LostNodeError(f"node {node} cannot reach node 0 over TCP")


def interface_of(address: str) -> str | None:
    if address.startswith("127."):
        return "lo"
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no address
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None
