"""The warm parent: imports torch, and then only forks.

It runs no tensor operation and none of a side's code. A thread pool, or anything of one side's,
would reach every later child. It takes requests from the supervisor, a JSON object a line.
"""

import contextlib
import gc
import importlib
import json
import os
import platform
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from . import forked, rank, reaper, torchrun, variables
from .protocol import Events, Launch, read_launch


def main(supervisor: str, descriptor: str, *preload: str) -> None:
    reaper.stand_guard(int(supervisor))
    parent = Parent(socket.socket(fileno=int(descriptor)))
    parent.preload(["torch", "torch.distributed"], needed=True)
    parent.preload(list(preload))
    parent.serve()


class Parent:
    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._connection = connection
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._children: dict[int, Events] = {}
        self._read_at_import: set[str] = set()

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        pending = b""
        while True:
            ready = select.select([self._connection.fileno(), self._woken], [], [])[0]
            if self._woken in ready:
                os.read(self._woken, 4096)
                for pid, code in reaper.collect():
                    if events := self._children.pop(pid, None):
                        events.add("ended", code=code)
            elif data := self._connection.recv(65536):
                *lines, pending = (pending + data).split(b"\n")
                for request in map(json.loads, lines):
                    self._reply(getattr(self, request.pop("do"))(**request))
            else:
                return reaper.kill_descendants()

    def _reply(self, answer: object) -> None:
        self._connection.sendall(json.dumps(answer).encode() + b"\n")

    def preload(self, modules: list[str], needed: bool = False) -> None:
        gc.disable()
        with forked.noting_variables(self._read_at_import):
            for name in modules:
                with contextlib.suppress(*[] if needed else [Exception]):  # a rank will say why
                    importlib.import_module(name)
        gc.freeze()  # or each child's collector would copy every page that it looks at
        gc.enable()

    def describe(self, device: str, ranks: int) -> dict[str, Any]:
        import torch

        versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
        if device != "cuda":
            return {"versions": versions, "accelerators": []}
        read, write = os.pipe()  # CUDA, once started, is of no use to a child
        self._fork(lambda: os.write(write, json.dumps(_describe_cuda(ranks)).encode()))
        os.close(write)
        with open(read, "rb") as file:
            accelerators, more = json.loads(file.read() or b"[[], {}]")
        return {"versions": {**versions, **more}, "accelerators": accelerators}

    def store(self, folder: str, then_torchrun: bool) -> int:
        """Host the rendezvous store, as torchrun's agent does, and return its port.

        Given a socket, it listens on one address alone, and no other program can take the port.
        """
        launch = read_launch(folder)
        with socket.create_server((launch["job"]["master"], 0), backlog=4096) as listener:
            port: int = listener.getsockname()[1]
            pid = self._fork(partial(_host, launch, listener, port, then_torchrun))
        self._children[pid] = Events(folder)
        return port

    def join(self, folder: str, port: int) -> None:
        """Run torchrun on a node that does not host the store."""
        pid = self._fork(partial(_stay, read_launch(folder), port, then_torchrun=True))
        self._children[pid] = Events(folder)

    def rank(self, folder: str, number: int, port: int | None, fresh: bool) -> None:
        launch = read_launch(folder)

        def start() -> None:
            if port is not None:
                os.environ.update(variables.as_torchrun(launch, number, port))
            if fresh:
                rank.start_fresh(launch, number)
            forked.run(launch, number, self._read_at_import)

        self._children[self._fork(start)] = Events(folder, number)

    def _fork(self, work: Callable[[], object]) -> int:
        parent = os.getpid()
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            for each in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                signal.signal(each, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            reaper.die_with_parent(parent, signal.SIGKILL)
            os.setsid()
            self._connection.close()
            os.close(self._woken)
            os.close(self._wake)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(1)


def _host(launch: Launch, listener: socket.socket, port: int, then_torchrun: bool) -> None:
    from torch.distributed import TCPStore

    # `multi_tenant` makes torchrun use this server, where its own would listen on every address.
    _store = TCPStore(
        launch["job"]["master"],
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )
    _stay(launch, port, then_torchrun)


def _stay(launch: Launch, port: int, then_torchrun: bool) -> None:
    if then_torchrun:
        torchrun.run(launch, port)
    while True:
        signal.pause()


def _describe_cuda(ranks: int) -> tuple[list[str], dict[str, str]]:
    import torch.cuda.nccl

    if not torch.cuda.is_available():
        return [], {}
    count = min(torch.cuda.device_count(), ranks)
    versions = {"cuda": str(torch.version.cuda)}
    with contextlib.suppress(AttributeError, RuntimeError):  # a build without NCCL
        versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return [torch.cuda.get_device_name(index) for index in range(count)], versions
