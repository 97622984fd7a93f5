"""Describes the interpreter that runs it, and tries imports in it."""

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
        "cuda": os.path.exists(f"{os.path.dirname(torch_file or '')}/lib/libtorch_cuda.so"),
        "locations": [
            path for spec in specs for path in spec.submodule_search_locations or [str(spec.origin)]
        ],
    }
    sys.stdout.write("\n" + json.dumps(description) + "\n")


def try_imports(*statements: str) -> None:
    """Print a line for each: how it failed, or null."""
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # packages print as they load
    faulthandler.enable()
    for statement in statements:
        faulthandler.dump_traceback_later(_IMPORT_SECONDS, exit=True)
        failure = None
        try:
            exec(statement, {})
        except BaseException as error:
            absent = error.name if isinstance(error, ModuleNotFoundError) else None
            frames = error.__traceback__ and error.__traceback__.tb_next
            failure = {
                "statement": statement,
                "error": f"{type(error).__name__}: {error}".strip().splitlines()[0],
                "absent": absent if absent and "." not in absent else None,
                "traceback": "".join(traceback.format_exception(type(error), error, frames)),
            }
        results.write(json.dumps(failure) + "\n")
        results.flush()
    os._exit(0)  # without waiting for the threads that they started
