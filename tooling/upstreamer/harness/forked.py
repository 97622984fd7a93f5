"""Makes a forked rank behave as a new interpreter would, or says that it cannot."""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
from collections.abc import Collection, Iterator
from typing import Any, NoReturn

from . import rank, variables
from .protocol import Events, Launch

# Read by compiled code as it loads, where we cannot see that.
_READ_NATIVELY = (
    *("OMP_", "MKL_", "KMP_", "GOMP_", "OPENBLAS_", "ATEN_", "TORCH_CPP_"),
    "TORCH_DISTRIBUTED_DEBUG",
)
_SETTINGS = ("TORCH", "PYTORCH", "TRITON", "NPY_")


@contextlib.contextmanager
def noting_variables(read: set[str]) -> Iterator[None]:
    """Adds the names of the settings that Python code reads from the environment meanwhile."""
    kind: Any = type(os.environ)
    get = kind.__getitem__

    def note(environ: object, name: Any) -> object:
        if isinstance(name, str) and name.startswith(_SETTINGS):
            read.add(name)
        return get(environ, name)

    kind.__getitem__ = note
    try:
        yield
    finally:
        kind.__getitem__ = get


def run(launch: Launch, number: int, read_at_import: Collection[str]) -> NoReturn:
    os.environ.update(variables.of_rank(launch, number))
    sys.dont_write_bytecode = True
    if launch["job"]["program"] != "command":
        _guard(launch, Events(launch["folder"], number), read_at_import)
    _exit(rank.run(launch, number))


def _guard(launch: Launch, events: Events, read_at_import: Collection[str]) -> None:
    """The supervisor starts the pair again in new interpreters when it hears `too-warm`."""

    def give_up(why: str) -> None:
        events.add("too-warm", why=why)
        os._exit(1)

    for folder in filter(os.path.isdir, rank.first_on_path(launch)):
        for entry in os.listdir(folder):
            name = entry.removesuffix(".py")
            is_module = name != entry or os.path.exists(os.path.join(folder, entry, "__init__.py"))
            if is_module and name in sys.modules and name != "__main__":
                give_up(f"the module {name} was loaded before the fork")

    at_fork, pid = dict(os.environ), os.getpid()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv" and os.getpid() == pid:
            name, value = map(os.fsdecode, arguments)
            early = name in read_at_import or name.startswith(_READ_NATIVELY)
            if early and value != at_fork.get(name):
                give_up(f"the program sets {name}, which torch reads when it is imported")

    sys.addaudithook(audit)


def _exit(code: int) -> NoReturn:
    """What Python does at exit, short of taking torch apart, which takes longer than most tests."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
        for file in [*files, sys.stdout, sys.stderr]:
            with contextlib.suppress(Exception):
                file.flush()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(code & 0xFF)
