"""Describes the interpreter that runs it, and tries imports and pytest's collection in it."""

import faulthandler
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shlex
import site
import sys
import sysconfig
import traceback
from collections.abc import Generator
from typing import Any

_IMPORT_SECONDS = 300


def installed() -> dict[str, str]:
    """Each distribution's version. Of two with one name, the first on the path counts."""
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # `distribution.metadata` would parse each one's whole README, on every run.
        texts = map(distribution.read_text, ("METADATA", "PKG-INFO", ""))
        headers = next(filter(None, texts), "").partition("\n\n")[0]
        metadata = dict(reversed(re.findall(r"(?m)^(Name|Version):[ \t]*(\S+)", headers)))
        if "Name" in metadata and "Version" in metadata:
            name = re.sub(r"[-_.]+", "-", metadata["Name"]).lower()
            versions.setdefault(name, metadata["Version"])
    return versions


def adopt(*sites: str) -> None:
    """Give this new, empty environment the packages in `sites`, and their programs."""
    with open(os.path.join(sysconfig.get_path("purelib"), "upstreamer-base.pth"), "w") as file:
        for folder in sites:
            file.write(f"import site; site.addsitedir({folder!a})\n")
            site.addsitedir(folder)
    for entry in importlib.metadata.entry_points(group="console_scripts"):
        path = os.path.join(sysconfig.get_path("scripts"), entry.name)
        if entry.attr and not os.path.lexists(path):
            # A first line of `#!PATH` would not do for a path with a space in it.
            code = f"import sys, pkgutil; sys.argv[0] = {entry.name!r}; "
            code += f"sys.exit(pkgutil.resolve_name('{entry.module}:{entry.attr}')())"
            with open(path, "w") as file:
                file.write(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", code])} "$@"\n')
            os.chmod(path, 0o755)


def describe(*packages: str) -> None:
    """Print the description as the last line, with where each of `packages` is installed.

    This does not import torch.
    """
    versions = installed()
    spec = importlib.util.find_spec("torch")
    torch_file = spec.origin if spec else None
    sites = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    specs = filter(None, map(importlib.util.find_spec, packages))
    description = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "base_prefix": os.path.realpath(sys.base_prefix),
        "purelib": sysconfig.get_path("purelib"),
        "sites": [folder for folder in sites + site.getsitepackages() if os.path.isdir(folder)],
        "installed": versions,
        "torch_file": torch_file,
        "torch": versions.get("torch") if torch_file else None,
        "cuda": _is_built_for(torch_file, versions.get("torch", ""), "cuda", "cu"),
        "rocm": _is_built_for(torch_file, versions.get("torch", ""), "hip", "rocm"),
        "locations": [
            path for spec in specs for path in spec.submodule_search_locations or [str(spec.origin)]
        ],
    }
    sys.stdout.write("\n" + json.dumps(description) + "\n")


def _is_built_for(torch_file: str | None, version: str, library: str, label: str) -> bool:
    folder = os.path.dirname(torch_file or "")
    is_labelled = re.search(rf"\+{label}\d", version) is not None
    return is_labelled or os.path.exists(f"{folder}/lib/libtorch_{library}.so")


class _Attempts:
    """Runs other people's code, and writes one line of JSON for each result."""

    def __init__(self) -> None:
        self._results = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # packages print as they load
        self._stderr = os.dup(2)  # which pytest replaces while it captures
        faulthandler.enable(self._stderr)
        self._read_world_size = False
        environ: Any = type(os.environ)
        get = environ.__getitem__

        def noting_get(variables: object, name: str) -> object:
            self._read_world_size |= name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE")
            return get(variables, name)

        environ.__getitem__ = noting_get

    def begin(self) -> None:
        faulthandler.dump_traceback_later(_IMPORT_SECONDS, exit=True, file=self._stderr)

    def failure(self, statement: str, error: BaseException) -> dict[str, object]:
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        frames = error.__traceback__ and error.__traceback__.tb_next
        lines = [frame.line for frame in traceback.extract_tb(frames)]
        return {
            "statement": statement,
            "error": f"{type(error).__name__}: {error}".strip().splitlines()[0],
            "absent": absent if absent and "." not in absent else None,
            "traceback": "".join(traceback.format_exception(type(error), error, frames)),
            "line": (lines and lines[-1]) or "",
            "read_world_size": self._read_world_size and not isinstance(error, ImportError),
        }

    def report(self, result: object) -> None:
        self._results.write(json.dumps(result) + "\n")
        self._results.flush()


def try_imports(*statements: str) -> None:
    """Print a line for each: how it failed, or null."""
    attempts = _Attempts()
    for statement in statements:
        attempts.begin()
        failure = None
        try:
            exec(statement, {})
        except BaseException as error:
            failure = attempts.failure(statement, error)
        attempts.report(failure)
    os._exit(0)  # without waiting for the threads that they started


def collect_tests(*arguments: str) -> None:
    """Print one line: how many tests pytest would run with these arguments, and what failed."""
    attempts, tests, failures = _Attempts(), [], []

    def note(what: str, error: BaseException) -> None:
        is_wrapper = type(error).__name__ in ("CollectError", "ConftestImportFailure")
        cause = (error.__cause__ if is_wrapper else None) or error
        failure = attempts.failure(what, cause)
        if type(cause).__name__ == "UsageError":  # its first line is only the usage
            said = [line for line in str(cause).splitlines() if not line.startswith("usage:")]
            failure["error"] = next(iter(said), "").rpartition("error: ")[2]
        failures.append(failure)

    class Plugin:
        def pytest_collectstart(self) -> None:
            attempts.begin()

        def pytest_exception_interact(self, node: Any, call: Any) -> None:
            note(node.nodeid or "its tests", call.excinfo.value)

        def pytest_collection_finish(self, session: Any) -> None:
            tests.extend(session.items)

        def pytest_internalerror(self, excinfo: Any) -> None:
            note("its tests", excinfo.value)

        # These two are wrappers, since pytest only prints what goes wrong in them.
        def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
            if raised := (yield).excinfo:
                note("its tests", raised[1])

        def pytest_collection(self) -> Generator[None, Any, None]:
            if (raised := (yield).excinfo) and not failures:
                note("its tests", raised[1])

    attempts.begin()
    try:
        pytest = importlib.import_module("pytest")
        for hook in (Plugin.pytest_cmdline_parse, Plugin.pytest_collection):
            pytest.hookimpl(hookwrapper=True)(hook)
        sys.argv = ["pytest", *arguments]
        code = int(pytest.main(["--collect-only", *arguments], plugins=[Plugin()]))
        if code not in (0, pytest.ExitCode.NO_TESTS_COLLECTED) and not failures:
            os._exit(code)  # the reason is on standard error
    except BaseException as error:
        if not failures:
            note("its tests", error)
    attempts.report({"tests": len(tests), "failures": failures})
    os._exit(0)
