"""Earlier versions of a workspace, from the git repository that holds it."""

import os
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError
from upstreamer.git.command import git
from upstreamer.workspace.paths import is_record


def copy_out(root: Path, revision: str, folder: str, target: Path) -> str:
    """Write the files that `folder` had at `revision` below `target`. Returns the commit."""
    if (inside := git(root, "rev-parse", "--git-dir", as_user=True, check=False)).code != 0:
        raise InputError(
            f"the workspace has no earlier version to compare with: {inside.complaint}",
            "Keep the workspace in git, and commit its patches.",
        )
    name = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if (commit := git(root, "rev-parse", *name, as_user=True, check=False)).code != 0:
        raise InputError(f"the workspace's git repository has no commit {revision!r}")
    listing = git(root, "ls-tree", "-r", "-z", commit.text, "--", folder, as_user=True).stdout
    for row in filter(None, listing.split(b"\0")):
        info, path = os.fsdecode(row).split("\t", 1)
        if info.split()[1] == "blob" and not is_record(Path(path)):  # there may be thousands
            data = git(root, "cat-file", "blob", info.split()[2], as_user=True).stdout
            files.write_atomic(target / path, data)
    return commit.text
