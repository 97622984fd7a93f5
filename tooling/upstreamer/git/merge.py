"""Three-way merges of trees, by git's `ort` strategy on every version, and never finer."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec import Struct

from upstreamer.base import files
from upstreamer.base.errors import UnavailableError
from upstreamer.base.process import Finished
from upstreamer.git.command import git, version, version_numbers
from upstreamer.git.memo import Memo
from upstreamer.git.repository import AS_COMMITTER, ATTRIBUTES, Entry, Repository, is_folder

_MERGE_TREE_SINCE = (2, 38)


class Merged(Struct, frozen=True):
    tree: str | None  # None on a conflict
    conflicts: tuple[str, ...] = ()


@contextmanager
def open_merger(
    repository: Repository,
    memo: Memo | None = None,
    scratch: Path | None = None,
    *,
    follow_folders: bool = False,
) -> Iterator["Merger"]:
    """With `follow_folders`, a new file goes along with its renamed folder without a conflict."""
    with repository.batch(), ExitStack() as stack:
        scratch = scratch or Path(tempfile.gettempdir())
        yield Merger(repository, memo or Memo(), scratch, stack, follow_folders)


class Merger:
    def __init__(
        self,
        repository: Repository,
        memo: Memo,
        scratch: Path,
        stack: ExitStack,
        follow_folders: bool,
    ) -> None:
        self.repository, self._memo, self._scratch, self._stack = repository, memo, scratch, stack
        self._settings = ("-c", "merge.directoryRenames=true") if follow_folders else ()

    def merge(self, base: str, ours: str, theirs: str) -> Merged:
        """The tree `ours` with the change from `base` to `theirs`."""
        repository = self.repository
        if ours == base:
            return Merged(theirs)
        changes = repository.changes(base, theirs)
        if not all(self._in_place(base, ours, path, *pair) for path, pair in changes.items()):
            return self._by_git(base, ours, theirs)
        # No rename can matter. So git is needed only for files that both sides changed, and its
        # answer for those holds until upstream touches one of them again.
        now = {path: repository.entry(ours, path) for path in changes}
        result = {path: new for path, (old, new) in changes.items() if now[path] == old}
        if both := [path for path, pair in changes.items() if now[path] not in pair]:
            merged = self._by_git(*(repository.only(tree, both) for tree in (base, ours, theirs)))
            if merged.tree is None:
                return merged
            result.update({path: repository.entry(merged.tree, path) for path in both})
        return Merged(repository.edited(ours, result))

    def _in_place(
        self, base: str, ours: str, path: str, old: Entry | None, new: Entry | None
    ) -> bool:
        """Whether the file, or the folder that a new file goes in, is still where it was."""
        entry = self.repository.entry
        if new is None or is_folder(entry(ours, path)):
            return False
        if old is not None:
            return entry(ours, path) is not None
        return all(
            is_folder(entry(ours, folder)) or not (entry(ours, folder) or entry(base, folder))
            for folder in map(str, PurePosixPath(path).parents[:-1])
        )

    def _by_git(self, base: str, ours: str, theirs: str) -> Merged:
        def compute() -> Merged:
            # Older gits find the merge base themselves, so both sides get this one as a parent.
            root = self.repository.commit_as_tool(base, None, "Base")
            sides = [self.repository.commit_as_tool(tree, root, "Side") for tree in (ours, theirs)]
            return self._in_memory(*sides) if self._has_merge_tree else self._in_work_tree(*sides)

        def is_usable(merged: Merged) -> bool:
            return merged.tree is None or self.repository.has(merged.tree)

        return self._memo.recall(("merge", base, ours, theirs), Merged, compute, is_usable)

    @cached_property
    def _has_merge_tree(self) -> bool:
        return version_numbers(version()) >= _MERGE_TREE_SINCE

    def _in_memory(self, ours: str, theirs: str) -> Merged:
        command = ("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages")
        done = self.repository.git(*self._settings, *command, ours, theirs, check=False)
        tree, *paths = os.fsdecode(done.stdout).split("\0")
        if done.code not in (0, 1) or not tree:
            raise UnavailableError(f"git cannot merge: {done.complaint}")
        return Merged(None, tuple(sorted(filter(None, paths)))) if done.code else Merged(tree)

    def _in_work_tree(self, ours: str, theirs: str) -> Merged:
        env = {**AS_COMMITTER, "GIT_OBJECT_DIRECTORY": str(self.repository.path / "objects")}

        def run(*args: str, check: bool = True) -> Finished:
            return git(self._work_tree, *self._settings, *args, env=env, check=check)

        run("reset", "--quiet", "--hard", ours)
        done = run("merge", "--strategy=ort", "--no-commit", "--no-ff", theirs, check=False)
        if done.code == 0:
            return Merged(run("write-tree").text)
        if done.code != 1 or b"CONFLICT" not in done.stdout:
            raise UnavailableError(f"git cannot merge: {done.complaint}")
        rows = os.fsdecode(run("ls-files", "--unmerged", "-z").stdout).split("\0")
        return Merged(None, tuple(sorted({row.split("\t", 1)[1] for row in rows if row})))

    @cached_property
    def _work_tree(self) -> Path:
        folder = self._stack.enter_context(files.scratch(self._scratch))
        object_format = f"--object-format={self.repository.object_format}"
        git(folder, "init", "--quiet", "--template=", object_format)
        files.write_atomic(folder / ".git" / "info" / "attributes", ATTRIBUTES.encode())
        # With an empty sparse checkout, git writes only the files that conflict.
        git(folder, "config", "core.sparseCheckout", "true")
        files.write_atomic(folder / ".git" / "info" / "sparse-checkout", b"!/*\n")
        return folder
