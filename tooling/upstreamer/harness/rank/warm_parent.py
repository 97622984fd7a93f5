"""The warm parent imports torch, and then only forks.

It runs no tensor operation and none of a side's code: a thread pool, or anything of one side's,
would reach every later child. A forked rank must behave as a new interpreter would, or say that it
cannot. The supervisor then starts the pair again under torchrun.
"""

import _io
import atexit
import contextlib
import ctypes
import gc
import importlib
import json
import os
import platform
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from ..shared import messages, reaper, variables
from ..shared.devices import DEVICES
from ..shared.events import CannotFork, Ended, EventLog
from ..shared.job import Launch
from . import program, scout

# Compiled code reads these as it loads, where we cannot see that.
_READ_NATIVELY = (
    *("OMP_", "MKL_", "KMP_", "GOMP_", "OPENBLAS_", "ATEN_", "TORCH_CPP_"),
    "TORCH_DISTRIBUTED_DEBUG",
)
_SETTINGS = ("TORCH", "PYTORCH", "TRITON", "NPY_")


def serve(supervisor: str, descriptor: str) -> None:
    reaper.stand_guard(int(supervisor))
    WarmParent(socket.socket(fileno=int(descriptor))).serve()


class WarmParent:
    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._connection = connection
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._children: dict[int, EventLog] = {}
        self._read_at_import: set[str] = set()  # names of variables
        self._read_by_dependencies: set[str] = set()

    def serve(self) -> None:
        """Answer the supervisor, which sends one request at a time, and report children's ends."""
        signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        while True:
            if self._woken in select.select([self._connection.fileno(), self._woken], [], [])[0]:
                os.read(self._woken, 4096)
                for pid, code in reaper.collect():
                    if events := self._children.pop(pid, None):
                        events.add(Ended(code))
                continue
            with self._connection.makefile("rb") as requests:
                if not (line := requests.readline()):
                    return reaper.kill_descendants()
            method, *arguments = json.loads(line)
            self._connection.sendall(messages.encode(getattr(self, method)(*arguments)))

    def preload(self, modules: list[str], dependencies: list[str]) -> None:
        """Import these, and note the variables that they read meanwhile."""
        gc.disable()
        with variables.noting_reads() as read:
            importlib.import_module(modules[0])  # torch, whose failure ends the job
            _import_quietly(modules)
        self._read_at_import.update(name for name in read if name.startswith(_SETTINGS))
        with variables.noting_reads() as read:
            _import_quietly(dependencies)
        self._read_by_dependencies |= read
        _leave_operators_registered_at_exit()
        gc.freeze()  # or each child's collector would copy every page that it looks at
        gc.enable()

    def scout(self, launch_file: str) -> None:
        launch = messages.load(Launch, launch_file)
        if opening := launch.job.opening:
            reaper.wait_for(self._fork(lambda: scout.explore(launch, opening)))
            if not os.path.exists(opening.steps_file):  # the imports hang or crash
                messages.store(opening.steps_file, [])

    def describe(self, device: str, ranks: int) -> tuple[dict[str, str], list[str]]:
        """The versions and the accelerators. A child asks, since a started device cannot fork."""
        import torch

        read, write = os.pipe()
        self._fork(
            lambda: os.write(write, messages.encode(DEVICES[device].ask_torch(torch, ranks)))
        )
        os.close(write)
        with open(read, "rb") as file:
            models, versions = json.loads(file.read() or b"[[], {}]")
        own = {"python": platform.python_version(), "torch": str(torch.__version__)}
        return own | versions, models

    def host_store(self, launch_file: str, then_torchrun: bool) -> int:
        """Host the rendezvous store, as torchrun's agent does, and return its port."""
        from torch.distributed import TCPStore

        def host() -> None:
            # Given a socket, the store listens on one address, and no program can take the port.
            # `multi_tenant` makes torchrun use it, where its own would listen on every address.
            options = {"is_master": True, "wait_for_workers": False, "multi_tenant": True}
            make = partial(TCPStore, master, port, master_listen_fd=listener.detach(), **options)
            try:
                _store = make()
            except NotImplementedError:  # in torch 2.7, only the older server takes a socket
                _store = make(use_libuv=False)
            if then_torchrun:
                program.run_torchrun(launch, port)
            while True:
                signal.pause()

        launch = messages.load(Launch, launch_file)
        with socket.create_server((master := launch.job.master, 0), backlog=4096) as listener:
            port: int = listener.getsockname()[1]
            self._children[self._fork(host)] = EventLog(launch)
        return port

    def start_torchrun(self, launch_file: str, port: int) -> None:
        """Run torchrun on a node that does not host the store."""
        launch = messages.load(Launch, launch_file)
        self._children[self._fork(lambda: program.run_torchrun(launch, port))] = EventLog(launch)

    def start_rank(self, launch_file: str, rank: int, port: int | None, forked: bool) -> None:
        launch = messages.load(Launch, launch_file)

        def start() -> None:
            if port is not None:
                os.environ.update(variables.as_torchrun(launch, rank, port))
            if not forked:
                program.become_interpreter(launch, rank)
            os.environ.update(variables.of_rank(launch, rank))
            sys.dont_write_bytecode = True
            tempfile.tempdir = None  # or it would go on using the parent's
            if launch.job.program != "command":
                self._give_up_if_unlike_new(EventLog(launch, rank))
            _exit(program.run(launch, rank))

        self._children[self._fork(start)] = EventLog(launch, rank)

    def _give_up_if_unlike_new(self, events: EventLog) -> None:
        """End this forked rank as soon as the parent's imports would change what it does."""
        at_fork, pid = dict(os.environ), os.getpid()

        def give_up(why: str) -> None:
            events.add(CannotFork(why))
            os._exit(1)

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "os.putenv" and os.getpid() == pid:
                name, value = map(os.fsdecode, arguments)
                was_read = name in self._read_at_import or name.startswith(_READ_NATIVELY)
                if was_read and value != at_fork.get(name):
                    give_up(f"the program sets {name}, which torch reads when it is imported")
                # A plugin of pytest's can do this, ahead of the imports that the scout ran.
                is_early = sys.modules.keys().isdisjoint(events.launch.job.packages)
                if is_early and name in self._read_by_dependencies and value != at_fork.get(name):
                    give_up(f"the program sets {name}, which a dependency reads when imported")

        for folder in filter(os.path.isdir, program.first_on_path(events.launch)):
            for entry in os.listdir(folder):
                name = entry.removesuffix(".py")
                is_module = name != entry or os.path.exists(f"{folder}/{entry}/__init__.py")
                if is_module and name in sys.modules and name != "__main__":
                    give_up(f"the module {name} was loaded before the fork")
        sys.addaudithook(audit)

    def _fork(self, work: Callable[[], object]) -> int:
        parent = os.getpid()
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            reaper.die_with_parent(parent, signal.SIGKILL)
            os.setsid()
            for descriptor in (self._connection.detach(), self._woken, self._wake):
                os.close(descriptor)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(1)


def _import_quietly(modules: list[str]) -> None:
    for name in modules:
        with contextlib.suppress(Exception):  # a rank will say why
            importlib.import_module(name)


def _leave_operators_registered_at_exit() -> None:
    """torch would unregister its own one by one, which takes half the time of a short rank."""
    for finalizer, entry in weakref.finalize._registry.items():  # type: ignore[attr-defined]
        if getattr(entry.func, "__module__", None) == "torch.library":
            finalizer.atexit = False


def _exit(code: int) -> NoReturn:
    """Do what Python does at exit, short of taking torch apart, which outlasts most tests."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        files = [thing for thing in gc.get_objects() if issubclass(type(thing), _io._IOBase)]
        for file in [*files, sys.stdout, sys.stderr]:
            with contextlib.suppress(Exception):
                file.flush()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(code & 0xFF)
