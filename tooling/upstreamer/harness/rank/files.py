"""Reports what a rank's Python imports from the tree, and does with the workspace's files."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

from ..shared import events, stacks
from ..shared.digests import ABSENT, LISTING, file_digest, stamp_of
from ..shared.events import EventLog
from ..shared.job import WorkspaceNames, is_within
from . import hooks

_SKIPS = ("SkipTest", "Skipped")  # a test module raises these to be left out
_LISTS_FOR_ITS_CALLER = ("os", "glob", "pathlib", "shutil")


def _source_of(event: str, arguments: tuple[Any, ...]) -> str | None:
    """The file that an audit event runs. A finder misses those that are loaded by their path."""
    if event == "exec" and isinstance(arguments[0], CodeType):
        return arguments[0].co_filename
    return arguments[1] if event == "compile" and isinstance(arguments[1], str) else None


class ImportWatch:
    """Reports where the upstream's packages come from, and which patched modules load or fail."""

    def __init__(self, log: EventLog) -> None:
        self.modules_run, self.ran_the_tree = 0, False
        self._log, self._tree = log, log.launch.side.tree
        self._packages = frozenset(log.launch.job.packages)
        self._changed = {os.path.join(self._tree, path): path for path in log.launch.job.changed}
        self._origins_reported: set[tuple[str, bool]] = set()
        if any(package in sys.modules for package in self._packages):
            self.scan()
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)

    def scan(self) -> None:
        """Catch modules that came by another way: loaded at start-up, or by an earlier finder."""
        starts = tuple(self._packages)
        for name in [name for name in list(sys.modules) if name.startswith(starts)]:
            module = sys.modules.get(name)
            if name.partition(".")[0] in self._packages and isinstance(module, ModuleType):
                fields = object.__getattribute__(module, "__dict__")  # wakes no lazy module
                if fields.get("__name__") == name and isinstance(fields.get("__file__"), str):
                    self._note_origin(name, fields["__file__"])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Note where a module is found. That is before it runs, so a failing import counts too."""
        if name.partition(".")[0] not in self._packages:
            return None
        spec = hooks.find_after(self, name, path, target)
        if spec is None:
            self._log.add_once(events.Missing(name))
        elif spec.has_location and spec.origin:
            self._note_origin(name, spec.origin)
            is_patched = os.path.abspath(spec.origin) in self._changed
            if is_patched and isinstance(spec.loader, SourceFileLoader):
                hooks.wrap(spec.loader, "exec_module", self._run_patched_module)
        return spec

    def _run_patched_module(self, execute: Callable[[ModuleType], None], module: Any) -> None:
        """The program may catch the error, so this is the only place to see it."""
        name, log = module.__name__, self._log
        try:
            execute(module)
        except BaseException as error:
            if type(error).__name__ not in _SKIPS:
                log.add(events.ImportFailed(stacks.describe(error, log.launch), name))
            raise
        log.add_once(events.ImportSucceeded(name))

    def _note_origin(self, module: str, origin: str) -> None:
        package, own = module.partition(".")[0], is_within(os.path.realpath(origin), self._tree)
        if own and origin.endswith(".so"):  # compiled code runs with no audit event
            self._ran(origin)
        if (package, own) not in self._origins_reported:
            self._origins_reported.add((package, own))
            self._log.add(events.Imported(package, origin, own))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if source := _source_of(event, arguments):
            self.modules_run += 1
            self._ran(source)

    def _ran(self, filename: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            path = os.path.abspath(filename)
            if is_within(path, self._tree) and os.path.isfile(path):
                self.ran_the_tree = True
                self._log.add_once(events.RanTree())
                if path in self._changed:
                    self._log.add_once(events.Loaded(self._changed[path]))


class WorkspaceWatch:
    """Reports the workspace's files that this process runs, reads, writes or lists."""

    def __init__(self, log: EventLog) -> None:
        self._names, self._log = WorkspaceNames(log.launch.job), log
        sys.addaudithook(self._audit)

    def note_absent(self, module: str) -> None:
        """The run depends on a helper's being missing, and is stale once that is written."""
        for folder in sys.path:
            stem = os.path.join(folder, *module.split("."))
            for path in (f"{stem}.py", os.path.join(stem, "__init__.py")):
                if not os.path.exists(path) and (name := self._names.name_of(path)):
                    self._log.add_once(events.RanFile(name, ABSENT))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if source := _source_of(event, arguments):
            self._ran(source)
        elif event == "open":
            self._opened(*arguments)
        elif event == "os.rename" and (name := self._name(arguments[1])):
            self._log.add_once(events.WroteFile(name))
        elif event in ("os.listdir", "os.scandir"):
            self._listed(arguments[0], sys._getframe(1))

    def _name(self, path: object, *below: str) -> str | None:
        with contextlib.suppress(OSError, ValueError):
            if isinstance(path, str | bytes | os.PathLike):  # and not a descriptor
                return self._names.name_of(os.path.join(os.fsdecode(path), *below))
        return None

    def _opened(self, path: Any, mode: str | None, flags: int) -> None:
        if (name := self._name(path)) is None or os.path.isdir(path):
            return
        if "__pycache__" in name:
            # Bytecode passes for current after a same-size edit within a second. Python reads
            # the source instead when it cannot open that.
            if name.endswith(".pyc"):
                raise FileNotFoundError(path)
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._log.add_once(events.WroteFile(name))
        if name.endswith(".py") and mode == "r" and os.path.isfile(path):
            self._ran(os.fsdecode(path))  # as in exec(open(path).read())
        elif not flags & os.O_WRONLY:
            self._log.add_once(events.ReadFile(name, stamp_of(path)))

    def _ran(self, filename: str) -> None:
        with contextlib.suppress(OSError):
            if not filename.startswith("<") and (name := self._name(filename)):
                # By descriptor, so that this does not come back here as Python being read.
                digest = file_digest(os.open(filename, os.O_RDONLY))
                self._log.add_once(events.RanFile(name, digest))

    def _listed(self, folder: object, frame: FrameType | None) -> None:
        """Only the program's own listings count: importlib and pytest list folders too."""
        while frame and str(frame.f_globals.get("__name__")).split(".")[0] in _LISTS_FOR_ITS_CALLER:
            frame = frame.f_back
        is_own = frame is not None and not stacks.is_library(frame.f_code.co_filename)
        if is_own and (name := self._name(folder, LISTING)):
            self._log.add_once(events.ReadFile(name, None))
