"""Gives each run of a side the tree as it was unpacked, and empty compile caches."""

import os
import shutil

from . import variables
from .protocol import Job


class Fresh:
    """Copying a tree for every repeat would cost more than the run, so only a changed one is."""

    def __init__(self, job: Job) -> None:
        self._caches = variables.caches(job)
        self._states: dict[str, object] = {}

    def prepare(self, tree: str) -> None:
        shutil.rmtree(self._caches, ignore_errors=True)
        os.makedirs(self._caches, exist_ok=True)
        original = f"{tree}.original"
        if tree not in self._states:
            shutil.copytree(tree, original, symlinks=True)
        elif _state(tree) != self._states[tree]:
            shutil.rmtree(tree, ignore_errors=True)
            shutil.copytree(original, tree, symlinks=True)
        else:
            return
        self._states[tree] = _state(tree)


def _state(tree: str) -> dict[str, tuple[int, int, int]]:
    paths = (
        os.path.join(folder, name)
        for folder, folders, files in os.walk(tree)
        for name in (*folders, *files)
    )
    found = {path: os.lstat(path) for path in paths}
    return {path: (each.st_size, each.st_mode, each.st_ctime_ns) for path, each in found.items()}
