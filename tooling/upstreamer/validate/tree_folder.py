"""A folder in the cache that holds a tree, and goes to the next by writing only what differs.

A record lists every file as it was prepared, which shows what a run has changed or left behind.
"""

import glob
import itertools
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from upstreamer.base import files, locks
from upstreamer.git.repository import Repository
from upstreamer.workspace.cache import Cache

Stamps = dict[bytes, tuple[int, int, int]]  # each path's mode, size and time
_RECORD, _PYTEST_INI, _TREE = "record.msgpack", "pytest.ini", "tree"


class Record(msgspec.Struct):
    tree: str
    recipe: str  # of the compiled parts
    is_complete: bool  # whether those are up to date
    stamps: Stamps


@contextmanager
def free_folder(cache: Cache, *key: object) -> Iterator[Path]:
    """Each command that runs at the same time gets one of its own."""
    name = files.short_hash(*key)
    names = (cache.lock_file(f"side-{name}-{number}") for number in itertools.count())
    with locks.first_free(names) as lock:
        yield cache.sides / lock.stem.removeprefix("side-")


class TreeFolder:
    # Whether bytecode stays, and a file counts as unchanged if its size and its time are.
    is_lenient = False

    def __init__(self, repository: Repository, folder: Path) -> None:
        self._repository, self.folder, self.root = repository, folder, folder / _TREE
        self._record: Record | None = None
        with suppress(OSError, ValueError, msgspec.DecodeError):
            self._record = msgspec.msgpack.decode((folder / _RECORD).read_bytes(), type=Record)

    def update(
        self, tree: str, recipe: str = "", complete: Callable[[bool], None] = lambda _: None
    ) -> None:
        """Make it hold `tree`. `complete` adds the compiled parts, and is told if it is new."""
        old, repository = self._record, self._repository
        if old and (old.tree, old.recipe, old.is_complete) == (tree, recipe, True):
            return
        self._forget()
        if old and old.recipe == recipe and repository.has(old.tree):
            self._change(old.tree, tree)
        else:
            old = None
            files.remove(self.folder)
            repository.unpack(tree, self.root)
            (self.folder / _PYTEST_INI).write_text("[pytest]\n")  # where pytest stops looking
        is_complete = False
        try:
            complete(old is None or not old.is_complete)
            is_complete = True
        finally:  # a failed build keeps what it made, for the next
            stamps = self._stamps()
            for path, stamp in old.stamps.items() if old else ():
                if stamps.get(path) != stamp:
                    _remove_bytecode(self.root / os.fsdecode(path))
            self._record = Record(tree, recipe, is_complete, stamps)
            files.write_atomic(self.folder / _RECORD, msgspec.msgpack.encode(self._record))

    def remove_traces(
        self, rescue: Callable[[list[str], list[str], str], None] | None = None
    ) -> None:
        """Remove new files. If any other has changed, the next `update` starts from nothing.

        `rescue` is first given the changed files, the new ones, and the tree.
        """
        if (record := self._record) is None:
            return
        now = self._stamps()
        changed, added = [], []
        if now != record.stamps:
            changed = [path for path, stamp in record.stamps.items() if now.get(path) != stamp]
            added = sorted(now.keys() - record.stamps.keys())
        if rescue and now:
            folders = {path for path, stamp in now.items() if stat.S_ISDIR(stamp[0])}
            edited, new = (
                [os.fsdecode(p) for p in ps if p not in folders] for ps in (changed, added)
            )
            rescue(edited, new, record.tree)
        beside = {path.name for path in self.folder.glob("*")} - {_RECORD, _PYTEST_INI, _TREE}
        if changed or (beside and not self.is_lenient):
            self._forget()
            files.remove(self.folder)
        for path in added:
            _remove(self.root / os.fsdecode(path))

    def _change(self, old: str, new: str) -> None:
        repository = self._repository
        changes = repository.changes(old, new)
        for path in (path for path, (was, now) in changes.items() if was and not now):
            # With any folder that is left empty, which Python would import as a package.
            above = [*map(str, reversed(Path(path).parents[:-1])), path]
            gone = next((part for part in above if not repository.entry(new, part)), path)
            _remove(self.root / gone)
        if written := {path: now for path, (_, now) in changes.items() if now}:
            with repository.index(written) as env:
                write = ("checkout-index", "--all", "--force")
                repository.git(f"--work-tree={self.root}", *write, env=env)

    def _forget(self) -> None:
        self._record = None
        (self.folder / _RECORD).unlink(missing_ok=True)

    def _stamps(self) -> Stamps:
        stamps: Stamps = {}
        top, folders, is_lenient = os.fsencode(self.root) + b"/", [b""], self.is_lenient
        for folder in folders:
            with suppress(OSError), os.scandir(top + folder) as entries:
                for entry in entries:
                    path, status = folder + entry.name, entry.stat(follow_symlinks=False)
                    if not stat.S_ISDIR(status.st_mode):
                        # No program can set the time of a file's last change back.
                        time = status.st_mtime_ns if is_lenient else status.st_ctime_ns
                        stamps[path] = status.st_mode, status.st_size, time
                    elif not (is_lenient and entry.name == b"__pycache__"):
                        stamps[path] = stat.S_IFDIR if is_lenient else status.st_mode, 0, 0
                        folders.append(path + b"/")
        return stamps


class KeptSides:
    """The folders of a run's sides. All series of an upstream use the same ones."""

    def __init__(self, cache: Cache, repository: Repository, stack: ExitStack) -> None:
        """They are this run's until `stack` is closed."""
        self._cache, self._repository, self._stack = cache, repository, stack
        self._sides: dict[str, tuple[TreeFolder, str]] = {}

    def lay_out(self, trees: Mapping[str, str]) -> dict[str, Path]:
        for side, tree in trees.items():
            path = self._stack.enter_context(free_folder(self._cache, self._repository.path, side))
            self._sides[side] = (folder := TreeFolder(self._repository, path)), tree
            self._stack.callback(folder.remove_traces)
            self.reset(side)
        return {side: folder.root for side, (folder, _) in self._sides.items()}

    def reset(self, side: str) -> None:
        """Leave nothing of an earlier run in the side's tree, or beside it."""
        folder, tree = self._sides[side]
        folder.remove_traces()
        folder.update(tree)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        files.remove(path)
    elif os.path.lexists(path):
        path.unlink()
        _remove_bytecode(path)


def _remove_bytecode(source: Path) -> None:
    """Python would take it for current after an edit of the same size within a second."""
    for compiled in (source.parent / "__pycache__").glob(f"{glob.escape(source.stem)}.*"):
        compiled.unlink()
