"""A copy of the workspace for a job, so that later edits do not change what it runs.

Which helpers a program imports is known only when it runs, so every Python file is copied. So is
the rest of the folders that hold programs. All else is linked: it may be large, or private.
"""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from upstreamer.workspace.settings import Validation

_LARGEST = 64 << 20


def take(root: Path, copy: Path, validations: Iterable[Validation], skip: Collection[Path]) -> None:
    arguments = [word for validation in validations for word in validation.arguments]
    paths = [PurePosixPath(part) for word in arguments for part in word.split("::")[0].split("=")]
    whole = {"validation", *(path.parts[0] for path in paths if path.parts)}
    named = {root / part for path in paths for part in (path, *path.parents)}

    def visit(source: Path, target: Path, all_files: bool, above: frozenset[Path]) -> None:
        real = Path(os.path.realpath(source))
        hidden = source.name.startswith(".") and source not in named
        if source.name == "__pycache__" or real in skip:
            return
        if not hidden and os.path.isfile(source) and os.access(source, os.R_OK):
            if source.suffix == ".py" or (all_files and source.stat().st_size <= _LARGEST):
                shutil.copy(source, target)
                return
        elif not hidden and real not in above and _is_worth_entering(source, all_files):
            target.mkdir()
            for child in source.iterdir():
                visit(child, target / child.name, all_files, above | {real})
            return
        target.symlink_to(source)

    copy.mkdir()
    for entry in root.iterdir():
        visit(entry, copy / entry.name, entry.name in whole, frozenset([root]))


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _is_worth_entering(folder: Path, all_files: bool) -> bool:
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)):
        return False
    if is_environment(folder):
        return False
    return all_files or (not folder.is_symlink() and any(folder.rglob("*.py")))
