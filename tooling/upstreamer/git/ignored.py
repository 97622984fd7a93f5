"""Asks git which of a workspace's files the user has told it to ignore."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from upstreamer.base.errors import UnavailableError
from upstreamer.git.command import git


def ignored_paths(root: Path, paths: Iterable[str]) -> set[str]:
    """Those of `paths`, which start at `root`, that match an ignore rule and are not tracked.

    The `.gitignore` files count even where `root` is in no repository yet.
    """
    asked = {path: _up_to_first_link(root, path) for path in paths}
    if not asked:
        return set()
    listing = git(root, "ls-files", "-z", as_user=True, check=False)
    with tempfile.TemporaryDirectory() as empty:
        repository = []
        if listing.code != 0:
            git(Path(empty), "init", "--quiet", "--bare")
            repository = [f"--git-dir={empty}", f"--work-tree={root}"]
        # "./" keeps a name that starts with a colon from being read as pathspec magic.
        names = os.fsencode("".join(f"./{name}\0" for name in asked.values()))
        command = [*repository, "check-ignore", "--no-index", "-z", "--stdin"]
        answer = git(root, *command, stdin=names, as_user=True, check=False)
    if answer.code not in (0, 1):  # 1 says that none is ignored
        raise UnavailableError(f"git cannot tell which files are ignored: {answer.complaint}")
    matched = {name.removeprefix("./") for name in os.fsdecode(answer.stdout).split("\0")}
    matched -= set(os.fsdecode(listing.stdout).split("\0"))
    return {path for path, name in asked.items() if name in matched}


def _up_to_first_link(root: Path, path: str) -> str:
    """git knows a link to a folder as one file, and refuses a path that goes through it."""
    folders = reversed(PurePosixPath(path).parents[:-1])
    return next((str(folder) for folder in folders if (root / folder).is_symlink()), path)
