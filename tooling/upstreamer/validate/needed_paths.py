"""Looks for the files and folders that a validation lists under `needs`."""

import os
from collections.abc import Mapping
from pathlib import Path

from upstreamer.git.repository import Repository
from upstreamer.validate.environments.tree_files import TreeFiles
from upstreamer.workspace.settings import Validation


def missing(
    validation: Validation, workspace: Path, repository: Repository, trees: Mapping[str, str]
) -> str | None:
    """Why the validation must be skipped, if a path is missing. `trees` are by side.

    Every side must have it, or a before side that fails for want of a file would pass for the bug.
    """
    reasons = []
    for path in validation.needed_paths:
        if path.startswith(("/", "~")):
            if not os.path.exists(os.path.expanduser(path)):
                reasons.append(f"{path}, which is not on this machine")
        elif not os.path.exists(workspace / path):
            lacking = [side for side in trees if not TreeFiles(repository, trees[side]).has(path)]
            if lacking:
                tree = (
                    "the upstream's" if len(lacking) == len(trees) else f"the {lacking[0]} side's"
                )
                reasons.append(f"{path}, which is neither in {tree} tree nor in the workspace")
    return f"needs {'; and '.join(reasons)}" if reasons else None
