"""Three-way merges of trees, by git's `ort` strategy on every version, and never finer."""

import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec import Struct

from upstreamer.adapters.git.command import git
from upstreamer.adapters.git.objects import Entry, Objects, is_folder
from upstreamer.adapters.git.repository import AS_COMMITTER, ATTRIBUTES
from upstreamer.adapters.store.memo import Memo
from upstreamer.base import files
from upstreamer.base.process import Finished
from upstreamer.model.errors import UnavailableError

_MERGE_TREE_SINCE = (2, 38)


class Merged(Struct, frozen=True):
    tree: str | None  # None on a conflict
    conflicts: tuple[str, ...] = ()


class Merger:
    def __init__(
        self,
        objects: Objects,
        memo: Memo,
        version: tuple[int, ...],
        scratch: Path,
        stack: ExitStack,
    ) -> None:
        self._objects = objects
        self._memo = memo
        self._version = version
        self._scratch = scratch
        self._stack = stack

    def merge(self, base: str, ours: str, theirs: str) -> Merged:
        """`ours` with the change from `base` to `theirs`."""
        objects = self._objects
        if ours == base:
            return Merged(theirs)
        changes = objects.changes(base, theirs)
        if not all(self._in_place(base, ours, path, *pair) for path, pair in changes.items()):
            return self._by_git(base, ours, theirs)
        # No rename can matter. So git is needed only for files that both sides changed, and its
        # answer for those holds until upstream touches one of them again.
        now = {path: objects.entry(ours, path) for path in changes}
        result = {path: new for path, (old, new) in changes.items() if now[path] == old}
        if both := [path for path, pair in changes.items() if now[path] not in pair]:
            merged = self._by_git(*(objects.only(tree, both) for tree in (base, ours, theirs)))
            if merged.tree is None:
                return merged
            result.update({path: objects.entry(merged.tree, path) for path in both})
        return Merged(objects.edited(ours, result))

    def _in_place(
        self, base: str, ours: str, path: str, old: Entry | None, new: Entry | None
    ) -> bool:
        """Whether the file, or the folder that a new file goes in, is still where it was."""
        entry = self._objects.entry
        if new is None or is_folder(entry(ours, path)):
            return False
        if old is not None:
            return entry(ours, path) is not None
        for folder in map(str, PurePosixPath(path).parents[:-1]):
            if not is_folder(entry(ours, folder)) and (entry(ours, folder) or entry(base, folder)):
                return False
        return True

    def _by_git(self, base: str, ours: str, theirs: str) -> Merged:
        def compute() -> Merged:
            # Older gits find the merge base themselves, so give both sides this one as a parent.
            root = self._objects.commit(base)
            sides = self._objects.commit(ours, root), self._objects.commit(theirs, root)
            modern = self._version >= _MERGE_TREE_SINCE
            return self._in_memory(*sides) if modern else self._in_work_tree(*sides)

        return self._memo.recall(
            ("merge", base, ours, theirs),
            Merged,
            compute,
            lambda merged: merged.tree is None or self._objects.has(merged.tree),
        )

    def _in_memory(self, ours: str, theirs: str) -> Merged:
        options = ("--write-tree", "-z", "--name-only", "--no-messages")
        done = self._objects.repository.git("merge-tree", *options, ours, theirs, check=False)
        tree, *paths = os.fsdecode(done.stdout).split("\0")
        if done.code not in (0, 1) or not tree:
            raise _failed(done)
        return Merged(None, tuple(sorted(filter(None, paths)))) if done.code else Merged(tree)

    def _in_work_tree(self, ours: str, theirs: str) -> Merged:
        env = {
            **AS_COMMITTER,
            "GIT_OBJECT_DIRECTORY": str(self._objects.repository.path / "objects"),
        }

        def run(*args: str, check: bool = True) -> Finished:
            return git(self._work_tree, *args, env=env, check=check)

        run("reset", "--quiet", "--hard", ours)
        done = run("merge", "--strategy=ort", "--no-commit", "--no-ff", theirs, check=False)
        if done.code == 0:
            return Merged(run("write-tree").text)
        if done.code != 1 or b"CONFLICT" not in done.stdout:
            raise _failed(done)
        rows = os.fsdecode(run("ls-files", "--unmerged", "-z").stdout).split("\0")
        return Merged(None, tuple(sorted({row.split("\t", 1)[1] for row in rows if row})))

    @cached_property
    def _work_tree(self) -> Path:
        folder = self._stack.enter_context(files.scratch(self._scratch))
        object_format = self._objects.repository.git("rev-parse", "--show-object-format").text
        git(folder, "init", "--quiet", "--template=", f"--object-format={object_format}")
        files.write_atomic(folder / ".git" / "info" / "attributes", ATTRIBUTES.encode())
        # So that git writes only the files that conflict.
        git(folder, "config", "core.sparseCheckout", "true")
        files.write_atomic(folder / ".git" / "info" / "sparse-checkout", b"!/*\n")
        return folder


def _failed(done: Finished) -> UnavailableError:
    return UnavailableError(f"git cannot merge: {done.complaint}")
