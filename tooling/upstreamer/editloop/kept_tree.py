"""A side's files in the cache, which stay from one `try` or `shell` to the next.

Running a copy keeps what tests write out of the user's folder. Keeping the copy means that a turn
writes only the edited files, and compiles only those. Whatever is changed in the copy is removed,
and saved in the workspace first if it may be someone's work.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from upstreamer.base import files
from upstreamer.editloop.working_files import is_cache, read_entry
from upstreamer.git.repository import Repository
from upstreamer.validate.tree_folder import TreeFolder, free_folder
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import PATCH_LIMIT


class KeptTree(TreeFolder):
    is_lenient = True

    def __init__(self, context: Context, series: str, repository: Repository, folder: Path) -> None:
        super().__init__(repository, folder)
        self._context, self._series = context, series
        self.saved: Path | None = None  # where edits went

    @classmethod
    @contextmanager
    def open(
        cls, context: Context, series: str, repository: Repository, *key: str, saves_new: bool
    ) -> Iterator["KeptTree"]:
        """With `saves_new`, files that appear meanwhile are the user's, and not a test's."""
        with free_folder(context.cache, context.workspace.root, series, *key) as folder:
            kept = cls(context, series, repository, folder)
            kept.tidy(saves_new=True)  # after a command that was killed
            try:
                yield kept
            finally:
                kept.tidy(saves_new=saves_new)

    def tidy(self, *, saves_new: bool) -> None:
        def rescue(changed: list[str], added: list[str], tree: str) -> None:
            candidates = [*changed, *added] if saves_new else changed
            self._save([path for path in candidates if not is_cache(path)], tree)

        self.remove_traces(rescue)

    def _save(self, paths: list[str], tree: str) -> None:
        """Move these files to the workspace, and write their changes as a patch beside them."""
        if not paths:
            return
        repository, workspace = self._repository, self._context.workspace
        there = [path for path in paths if os.path.lexists(self.root / path)]
        large = {path for path in there if os.lstat(self.root / path).st_size > PATCH_LIMIT}
        patch = b""
        if repository.has(tree):
            entries = {p: read_entry(repository, self.root / p) for p in paths if p not in large}
            patch = repository.raw_diff(tree, repository.edited(tree, entries))
            if not (patch or large):
                return
        folder = workspace.edits / self._series / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
        folder.mkdir(parents=True)
        for path in there:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.root / path, folder / path)
        self.saved = folder
        self._context.say(f"note: files were changed in the side's copy; they are kept in {folder}")
        if patch:
            files.write_atomic(patch_file := folder.with_suffix(".patch"), patch)
            self._context.say(f"hint: in your checkout or clone, run: git apply '{patch_file}'")
