"""Gives each run of a side the tree as it was unpacked, and empty compile caches."""

import os
import shutil

from . import variables
from .protocol import Job


class Fresh:
    """Copying a tree for every repeat would cost more than the run, so only a changed one is."""

    def __init__(self, job: Job) -> None:
        self._caches = {variables.caches(job)}
        if job["node"] == 0:  # pytest's is in the folder that all nodes see
            self._caches.add(os.path.join(job["folder"], "caches"))
        self._states: dict[str, object] = {}

    def empty_caches(self) -> None:
        for folder in self._caches:
            shutil.rmtree(folder, ignore_errors=True)
            os.makedirs(folder, exist_ok=True)

    def is_changed(self, tree: str) -> bool:
        """Every node must look: over NFS, it may be long before one sees what another wrote."""
        return tree not in self._states or _state(tree) != self._states[tree]

    def restore(self, tree: str) -> None:
        original = f"{tree}.original"
        if tree not in self._states:
            shutil.copytree(tree, original, symlinks=True)
        else:
            shutil.rmtree(tree, ignore_errors=True)
            shutil.copytree(original, tree, symlinks=True)

    def remember(self, tree: str) -> None:
        os.listdir(os.path.dirname(tree))  # which makes NFS look the tree up again
        self._states[tree] = _state(tree)


def _state(tree: str) -> dict[str, tuple[int, int, int]]:
    paths = (
        os.path.join(folder, name)
        for folder, folders, files in os.walk(tree)
        for name in (*folders, *files)
    )
    found = {path: os.lstat(path) for path in paths}
    return {path: (each.st_size, each.st_mode, each.st_ctime_ns) for path, each in found.items()}
