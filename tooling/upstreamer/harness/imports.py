"""Watches what a rank imports: where the upstream's packages come from, and which helpers run."""

import contextlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import PurePath
from types import CodeType, ModuleType

from .hooks import find_after
from .protocol import ABSENT, Events, Job, is_within, source_digest


class ImportWatch:
    def __init__(self, job: Job, tree: str, events: Events) -> None:
        self.modules_run = 0
        self._tree = tree
        self._events = events
        self._packages = frozenset(job["packages"])
        self._workspace = job["workspace"]
        # A workspace can hold a virtual environment, or lie inside one.
        folders = map(os.path.realpath, (sys.prefix, sys.base_prefix, *job["not_helpers"]))
        roots = (self._workspace, job["original"])
        self._not_helpers = [each for each in folders if any(is_within(each, r) for r in roots)]
        # The program's folders may be links that lead out of the workspace.
        parents = {parent for each in ["", *job["named"]] for parent in PurePath(each, "_").parents}
        self._folders = [
            (os.path.realpath(self._workspace / parent), str(parent))
            for parent in sorted(parents, key=lambda each: len(each.parts))
        ]
        self._folders.append((job["original"], "."))  # which a copy's program may reach into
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
        spec = find_after(self, name, path, target)
        if spec is None:
            self._once("missing", package=name)
        elif spec.has_location and spec.origin:
            self._found(name, spec.origin)
        return spec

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
        if own and origin.endswith(".so"):  # compiled code runs with no `exec` event
            self._once("tree")
        if (package, own) not in self._reported:
            self._reported.add((package, own))
            self._events.add("import", package=package, origin=origin, own=own)

    def note_absent(self, module: str) -> None:
        """The run depends on a helper's being missing, and is stale once that is written."""
        for folder in sys.path:
            stem = os.path.join(folder, *module.split("."))
            for path in (f"{stem}.py", os.path.join(stem, "__init__.py")):
                if not os.path.exists(path) and (name := self._helper_name(path)):
                    self._once("file", path=name, sha256=ABSENT)

    def _audit(self, event: str, arguments: tuple[object, ...]) -> None:
        # Unlike a finder, this also sees files that are loaded by their path, or fail to compile.
        if event == "exec" and isinstance(code := arguments[0], CodeType):
            self.modules_run += 1
            self._ran(code.co_filename)
        elif event == "compile" and isinstance(filename := arguments[1], str):
            self._ran(filename)
        elif event == "open" and isinstance(path := arguments[0], str):
            # Bytecode passes for current after a same-size edit within a second. Python reads
            # the source instead when it cannot open that.
            if path.endswith(".pyc") and "__pycache__" in path and self._helper_name(path):
                raise FileNotFoundError(path)
            if path.endswith(".py") and arguments[1] == "r" and self._helper_name(path):
                self._ran(path)  # as in exec(open(path).read())

    def _ran(self, filename: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            if filename.startswith("<") or not os.path.isfile(filename):
                return
            if is_within(os.path.abspath(filename), self._tree):
                self._once("tree")
            elif name := self._helper_name(filename):
                # By descriptor, so that this does not come back here as an `open` event.
                with open(os.open(filename, os.O_RDONLY), "rb") as file:
                    self._once("file", path=name, sha256=source_digest(file.read()))

    def _helper_name(self, path: str) -> str | None:
        """A file's path in the workspace, if it is one of the user's own there."""
        path = os.path.abspath(path)
        if "/site-packages/" in path.removeprefix(self._workspace):
            return None
        for candidate in (path, os.path.realpath(path)):
            for folder, name in self._folders:
                if is_within(candidate, folder):
                    if self._is_excluded(candidate):
                        return None
                    return os.path.normpath(os.path.join(name, os.path.relpath(candidate, folder)))
        return None

    def _is_excluded(self, path: str) -> bool:
        """A copy of the workspace may itself lie in a folder that holds no helpers."""
        inside = is_within(path, self._workspace)
        return any(
            is_within(path, each) and (not inside or is_within(each, self._workspace))
            for each in self._not_helpers
        )

    def _once(self, event: str, **fields: object) -> None:
        if (key := (event, *fields.values())) not in self._reported:
            self._reported.add(key)
            self._events.add(event, **fields)
