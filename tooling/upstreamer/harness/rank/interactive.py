"""What else is different in a rank under `try`: it starts faster, and the user chooses tests."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from ..shared import stacks
from ..shared.job import Interactive, Launch, is_within
from . import hooks
from .frameworks import inside_a_pytest_test


def keep_bytecode(launch: Launch) -> None:
    """Let Python and pytest cache what they compile, except beside the user's own files."""

    def write(original: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        real = os.path.realpath(path)
        is_allowed = is_within(real, launch.side.tree) or stacks.is_library(real)
        return is_allowed and original(path, *args, **kwargs)

    def write_for_loader(original: Any, loader: object, *args: Any, **kwargs: Any) -> None:
        write(original.__get__(loader), *args, **kwargs)

    def limit_pytest(rewrite: ModuleType) -> None:
        hooks.wrap(rewrite, "try_makedirs", write)

    hooks.wrap(SourceFileLoader, "set_data", write_for_loader)
    hooks.when_imported("_pytest.assertion.rewrite", limit_pytest)
    sys.dont_write_bytecode = False


def import_without_collecting() -> None:
    """Collect no garbage while tests, or a spawned rank's modules, are imported.

    Imports make millions of objects that all stay, and looking through them takes a fifth of the
    time. They are then frozen, as a warm parent's are. A test's own objects are collected as ever.
    """
    usual = gc.get_threshold()

    def resume() -> None:
        if gc.get_threshold()[0] == 0:
            gc.freeze()
            atexit.register(gc.unfreeze)  # so that files are flushed, and nothing seems to leak
            gc.set_threshold(*usual)

    def start_pytest(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if not inside_a_pytest_test():
            gc.set_threshold(0)
        original(*args, **kwargs)

    def collect_tests(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            resume()

    def run_child(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        resume()
        return original(*args, **kwargs)

    if "--multiprocessing-fork" in sys.argv:
        gc.set_threshold(0)
    for module, owner, method, around in (
        ("_pytest.config", "PytestPluginManager", "__init__", start_pytest),
        ("_pytest.main", "Session", "perform_collect", collect_tests),
        ("multiprocessing.process", "BaseProcess", "_bootstrap", run_child),
    ):
        hooks.when_imported(module, partial(_wrap_method, owner, method, around))


def _wrap_method(owner: str, method: str, around: Callable[..., Any], module: ModuleType) -> None:
    hooks.wrap(getattr(module, owner, None), method, around)


class ChosenTests:
    """A pytest plugin: tests that the user names take the place of the validation's own."""

    def __init__(self, launch: Launch, wishes: Interactive) -> None:
        self._argv, self._added = launch.job.argv, wishes.added_arguments
        self._parser: Any = None
        hooks.when_imported("_pytest.config", self._register)

    def _register(self, config: ModuleType) -> None:
        def register(start: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
            start(manager, *args, **kwargs)
            if not inside_a_pytest_test():
                manager.register(self, "upstreamer-chosen-tests")

        hooks.wrap(config.PytestPluginManager, "__init__", register)

    def pytest_addoption(self, parser: Any) -> None:
        self._parser = parser

    def pytest_sessionstart(self, session: Any) -> None:
        """Only pytest can tell a test's name from an option's value, and only by now."""
        users = self._parser.parse_known_args(self._argv[-self._added :])
        if users.file_or_dir:
            config = session.config
            config.args[:] = users.file_or_dir
            config.option.keyword, config.option.deselect = users.keyword, users.deselect
