"""Reads a tree's .gitmodules: where each of its submodules comes from."""

import os
import posixpath
import re
from collections import defaultdict

from upstreamer.git.repository import Repository


def addresses(repository: Repository, tree: str, url: str) -> dict[str, str]:
    """The URL for each path that `git clone --recursive` would fill. `url` is the tree's own."""
    listed = repository.git("config", "--blob", f"{tree}:.gitmodules", "--list", "-z", check=False)
    modules = defaultdict[str, dict[str, str]](dict)
    for row in os.fsdecode(listed.stdout).split("\0"):
        name, _, value = row.partition("\n")
        module, _, key = name.rpartition(".")
        modules[module][key] = value
    return {
        posixpath.normpath(keys["path"]): _absolute(keys["url"], url)
        for keys in modules.values()
        if {"path", "url"} <= keys.keys() and keys.get("update") != "none"
    }


def _absolute(address: str, base: str) -> str:
    """A submodule's URL may be relative to that of the repository which holds it."""
    if not address.startswith(("./", "../")):
        return address
    base = base.rstrip("/") + "/"
    while address.startswith(("./", "../")):
        step, _, address = address.partition("/")
        if step == "..":
            base = re.sub(r"[^/:]+/$", "", base)
    return base + address
