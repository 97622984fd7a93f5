"""What else is different in a rank under `try`: the user's choice of tests, and kept bytecode."""

import os
import sys
from collections.abc import Callable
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
