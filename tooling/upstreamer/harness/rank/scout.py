"""Finds out which of a library's dependencies a warm parent can import on the ranks' behalf.

The scout is a child of a warm parent. It runs the import statements that the program begins with,
in the before side's tree, and writes down the steps: each dependency as it is loaded, and each
place in the tree as it first runs. A dependency is left out if it could tell a parent from a rank,
or one side from the other. The scout stops where the tree's own code changes what a later import
would find, or is about to have an effect outside the process.
"""

import builtins
import contextlib
import importlib
import importlib.util
import os
import random
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from inspect import CO_OPTIMIZED
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any, NoReturn

from ..shared import messages, stacks, variables
from ..shared.job import ImportStep, Launch, Opening, is_within
from . import program

_MOST_SECONDS = 120
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_EFFECTS = (
    *("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.chmod"),
    *("os.chdir", "os.utime", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.kill"),
    *("subprocess.Popen", "socket.connect", "socket.bind", "sqlite3.connect"),
)
# These only note the working folder, for their debugging output.
_TRUSTED = ("torch._dynamo", "torch._inductor")


def explore(launch: Launch, opening: Opening) -> NoReturn:
    """Write the steps to the opening's file, and exit."""
    job = launch.job
    signal.alarm(int(min(job.timeout, _MOST_SECONDS)) + 1)
    output = os.open(os.path.join(launch.temporary, "output"), os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    own = {**variables.as_torchrun(launch, 0, port=0), **variables.of_rank(launch, 0)}
    os.environ.update(own)
    os.chdir(launch.side.tree)
    sys.path[:0] = [*map(os.path.abspath, opening.folders), *program.first_on_path(launch)]
    sys.dont_write_bytecode = True
    tempfile.tempdir = None
    scout = _Scout(launch, opening.steps_file, {*own, "PWD"})
    with contextlib.suppress(BaseException):
        for statement in opening.statements:
            exec(statement, {})
    scout.stop()


class _Scout:
    def __init__(self, launch: Launch, steps_file: str, rank_variables: set[str]) -> None:
        self._launch, self._steps_file = launch, steps_file
        self._rank_variables = rank_variables
        self._variables = dict(os.environ)
        self._steps: dict[ImportStep, None] = {}
        self._loading: list[str | None] = [None]  # None stands for the tree's own code
        self._needs = defaultdict[str, set[str]](set)
        self._unfit = set(launch.job.packages)  # for a parent
        self._failed: list[str] = []
        self._is_paused = False
        bootstrap = sys.modules["importlib._bootstrap"]
        _around(bootstrap, "_load_unlocked", self._load)
        _around(builtins, "__import__", self._import_statement)
        _around(importlib, "import_module", self._import_by_name)
        _around(importlib.util, "find_spec", self._import_by_name)
        _around(type(os.environ), "__getitem__", self._read_variable)
        for function in ("getcwd", "getpid"):
            _around(os, function, self._ask_about_process)
        for function in ("stat", "lstat", "access"):  # for which there is no audit event
            _around(os, function, self._ask_about_file)
        sys.argv = _Arguments(sys.argv)
        for method in ("__getitem__", "__iter__", "__contains__", "__len__"):
            _around(_Arguments, method, self._ask_about_process)
        _around(tempfile, "_gettempdir", self._ask_about_process)
        self._stand_ins = _StandIns()
        sys.addaudithook(self._audit)
        sys.setprofile(self._profile)

    def stop(self) -> NoReturn:
        self._is_paused = True
        sys.setprofile(None)
        unfit = self._unfit | set(filter(None, self._loading))
        while more := {name for name, needs in self._needs.items() if needs & unfit} - unfit:
            unfit |= more
        unfit |= {name for name in self._needs if f"{name}.".startswith(tuple(self._failed))}
        messages.store(self._steps_file, [step for step in self._steps if step.module not in unfit])
        os._exit(0)

    def _depends_on_the_rank(self) -> None:
        """What the code that is being loaded has just done may differ between ranks or sides."""
        if self._is_paused:
            return
        if (module := self._loading[-1]) is None:
            self.stop()
        if not module.startswith(_TRUSTED):
            self._unfit.add(module)

    def _load(self, load: Callable[[ModuleSpec], ModuleType], spec: ModuleSpec) -> ModuleType:
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        is_installed = all(stacks.is_library(str(place)) for place in places)
        is_own = not is_installed or spec.name.partition(".")[0] in self._launch.job.packages
        is_from_own = self._loading[-1] is None
        self._note_need(spec.name)
        sys.setprofile(None)
        if is_own:
            self._unfit.add(spec.name)
            for place in places:
                self._note_place(str(place))
        else:
            if is_from_own and self._stand_ins.are_there():
                self.stop()
            self._steps[ImportStep(module=spec.name)] = None
            self._needs[spec.name].add(spec.parent or "")
        self._loading.append(None if is_own else spec.name)
        state = None if is_own else _process_state()
        try:
            sys.setprofile(self._profile if is_own else None)
            module = load(spec)
            if state and state != _process_state():
                self._depends_on_the_rank()
            return module
        except BaseException:
            self._failed.append(f"{spec.name}.")
            raise
        finally:
            sys.setprofile(None)
            self._loading.pop()
            if is_from_own and not is_own:
                self._stand_ins.accept()
            sys.setprofile(self._profile if is_from_own else None)

    def _note_need(self, *names: str) -> None:
        if module := self._loading[-1]:
            self._needs[module].update(names, (name.partition(".")[0] for name in names))

    def _note_place(self, path: str, function: str = "") -> None:
        tree = self._launch.side.tree
        if not is_within(path := os.path.join(tree, path), tree):
            self.stop()  # a file of the user's, which may be edited
        self._steps[ImportStep(place=f"{os.path.relpath(path, tree)}:{function}")] = None

    def _profile(self, frame: FrameType, event: str, _argument: object) -> None:
        code = frame.f_code
        is_function = event == "call" and code.co_flags & CO_OPTIMIZED
        if is_function and is_within(code.co_filename, self._launch.side.tree):
            self._note_place(code.co_filename, code.co_name)

    def _import_statement(self, original: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        """A module that is loaded already is needed all the same."""
        module = original(name, *args, **kwargs)
        wanted: Iterable[str] | None = args[2] if args[2:] else kwargs.get("fromlist")
        found = getattr(module, "__name__", name) if wanted else name
        self._note_need(found, *(f"{found}.{part}" for part in wanted or ()))
        return module

    def _import_by_name(self, original: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        self._note_need(name)
        return original(name, *args, **kwargs)

    def _read_variable(self, original: Any, environ: object, name: Any) -> Any:
        text, value = os.fsdecode(name), None
        try:
            return (value := original(environ, name))
        finally:
            was_set = (value and os.fsdecode(value)) != self._variables.get(text)
            if was_set or text in self._rank_variables:
                self._depends_on_the_rank()

    def _ask_about_process(self, original: Any, *args: Any) -> Any:
        if self._loading[-1] != "multiprocessing.heap":  # which looks again after a fork
            self._depends_on_the_rank()
        return original(*args)

    def _ask_about_file(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_named = isinstance(path, str | bytes | os.PathLike)
        if is_named and self._loading[-1] and self._is_of_a_side(os.fsdecode(path)):
            callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
            if "inspect" not in callers:  # which looks for the file of every loaded module
                self._depends_on_the_rank()
        return original(path, *args, **kwargs)

    def _is_of_a_side(self, path: str) -> bool:
        """Whether it may lie in a side's tree or in the workspace."""
        in_roots = any(is_within(f"{path}/", folder) for folder in self._launch.roots)
        return not os.path.isabs(path) or (in_roots and not stacks.is_library(path))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_own = self._loading[-1] is None
        if self._is_paused:
            return
        if event in _EFFECTS or (event == "open" and arguments[2] & _WRITES):
            self._depends_on_the_rank()
        elif is_own and _prepares_imports(event, arguments):
            self.stop()
        elif event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0] or ".")
            is_by_importlib = "importlib._bootstrap" in sys._getframe(1).f_code.co_filename
            if is_by_importlib or stacks.is_library(path) or path.startswith(("/proc/", "/sys/")):
                return
            if is_own:
                self._note_place(path, "*")
            elif self._is_of_a_side(path):
                self._depends_on_the_rank()


class _Arguments(list[str]):
    """`sys.argv`, in a class whose methods can be watched. A parent has other arguments."""


class _StandIns:
    """Notices when the tree's code has replaced a module, or a function or a class of one."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, dict[str, Any], dict[str, Any]]] = {}
        self.accept()

    def accept(self) -> None:
        """Take the installed modules as they are now."""
        self._search = list(sys.path), list(sys.meta_path)
        for name, module in list(sys.modules.items()):
            if name not in self._known or not self._is_as_known(name):
                names = _names_of(module)
                callables = {key: value for key, value in names.items() if callable(value)}
                is_installed = stacks.is_library(str(names.get("__file__") or "<built in>"))
                self._known[name] = module, names, callables if is_installed else {}

    def are_there(self) -> bool:
        new = (sys.modules[name] for name in sys.modules.keys() - self._known.keys())
        return (
            self._search != (sys.path, sys.meta_path)
            or any(_names_of(module).get("__spec__") is None for module in new)
            or not all(map(self._is_as_known, self._known))
        )

    def _is_as_known(self, name: str) -> bool:
        module, names, callables = self._known[name]
        with contextlib.suppress(Exception):  # only a value that was replaced is compared
            return sys.modules.get(name) is module and callables.items() <= names.items()
        return False


def _prepares_imports(event: str, arguments: tuple[Any, ...]) -> bool:
    loads_a_library = event == "ctypes.dlopen" and os.path.exists(arguments[0] or "")
    return loads_a_library or event in ("os.putenv", "os.unsetenv")


def _names_of(module: object) -> dict[str, Any]:
    is_module = isinstance(module, ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}  # wakes no lazy module


def _process_state() -> tuple[object, ...]:
    """What a fork would lose or share: threads, open files, printed text and random numbers."""
    counts = (len(os.listdir(f"/proc/self/{folder}")) for folder in ("task", "fd"))
    generator = sys.modules["torch"].default_generator
    seeds = random.getstate(), generator.get_state()[:24].tolist()
    return *counts, os.fstat(1).st_size, seeds


def _around(owner: object, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: around(original, *args, **kwargs))
