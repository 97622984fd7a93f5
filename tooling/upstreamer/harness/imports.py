"""Watches what a rank imports: where the upstream's packages come from, and which helpers run."""

import contextlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

from .protocol import Events, Job, is_within, source_digest


class ImportWatch:
    def __init__(self, job: Job, tree: str, events: Events) -> None:
        self.modules_run = 0
        self._tree = tree
        self._events = events
        self._packages = frozenset(job["packages"])
        self._workspace = job["workspace"]
        # A workspace can hold a virtual environment, or lie inside one.
        folders = map(os.path.realpath, (sys.prefix, sys.base_prefix, *job["not_helpers"]))
        self._not_helpers = [each for each in folders if is_within(each, self._workspace)]
        self._reported: set[tuple[object, ...]] = set()

    def install(self) -> None:
        self.scan()
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Note where a module is found. That is before it runs, so a failing import counts too."""
        if name.partition(".")[0] not in self._packages:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            find = getattr(finder, "find_spec", None)
            spec: ModuleSpec | None = find(name, path, target) if find else None
            if spec is not None:
                if spec.has_location and spec.origin:
                    self._found(name, spec.origin)
                return spec
        self._once("missing", package=name)
        return None

    def scan(self) -> None:
        """Catch modules that came by another way: loaded at start-up, or by an earlier finder."""
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in self._packages and isinstance(module, ModuleType):
                fields = object.__getattribute__(module, "__dict__")  # wakes no lazy module
                if fields.get("__name__") == name and isinstance(fields.get("__file__"), str):
                    self._found(name, fields["__file__"])

    def _found(self, name: str, origin: str) -> None:
        package = name.partition(".")[0]
        own = is_within(os.path.realpath(origin), self._tree)
        if (package, own) not in self._reported:
            self._reported.add((package, own))
            self._events.add("import", package=package, origin=origin, own=own)

    def _audit(self, event: str, arguments: tuple[object, ...]) -> None:
        # Unlike a finder, this also sees files that are loaded by their path.
        if event == "exec" and isinstance(code := arguments[0], CodeType):
            self.modules_run += 1
            if not code.co_filename.startswith("<"):
                with contextlib.suppress(OSError, ValueError):
                    self._ran(os.path.abspath(code.co_filename))

    def _ran(self, path: str) -> None:
        if is_within(path, self._tree):
            self._once("tree")
            return
        if not is_within(path, self._workspace):
            path = os.path.realpath(path)
        if (
            is_within(path, self._workspace)
            and not any(is_within(path, folder) for folder in self._not_helpers)
            and "site-packages" not in os.path.relpath(path, self._workspace).split(os.sep)
        ):
            with open(path, "rb") as file:
                digest = source_digest(file.read())
            self._once("file", path=os.path.relpath(path, self._workspace), sha256=digest)

    def _once(self, event: str, **fields: object) -> None:
        if (key := (event, *fields.values())) not in self._reported:
            self._reported.add(key)
            self._events.add(event, **fields)
