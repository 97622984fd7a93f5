"""A side's files in the cache, which stay from one `try` or `shell` to the next.

Running a copy keeps what tests write out of the user's folder. Keeping the copy means that a turn
writes only the edited files, and compiles only those. A record lists every file as it was prepared.
Whatever differs from it later is removed, and saved in the workspace first if it may be someone's
work.
"""

import glob
import itertools
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import msgspec

from upstreamer.base import files, locks
from upstreamer.editloop.working_files import is_cache, read_entry
from upstreamer.git.repository import Repository
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import PATCH_LIMIT

_Stamps = dict[bytes, tuple[int, int, int]]  # each path's mode, size and time
_FOLDER = (stat.S_IFDIR, 0, 0)


class _Record(msgspec.Struct):
    tree: str
    recipe: str  # of the compiled parts
    is_complete: bool  # whether those are up to date
    stamps: _Stamps


class KeptTree:
    def __init__(self, context: Context, series: str, repository: Repository, folder: Path) -> None:
        self._context, self._series, self._repository = context, series, repository
        self.folder, self.root = folder, folder / "tree"
        self.saved: Path | None = None  # where edits went
        self._record_file = folder / "record.msgpack"
        self._record: _Record | None = None
        with suppress(OSError, ValueError, msgspec.DecodeError):
            self._record = msgspec.msgpack.decode(self._record_file.read_bytes(), type=_Record)

    @classmethod
    @contextmanager
    def open(
        cls, context: Context, series: str, repository: Repository, *key: str, saves_new: bool
    ) -> Iterator["KeptTree"]:
        """Each command that runs at the same time gets a copy of its own.

        With `saves_new`, files that appear meanwhile are the user's, and not what a test left.
        """
        cache, name = context.cache, files.short_hash(context.workspace.root, series, *key)
        names = (cache.lock_file(f"side-{name}-{number}") for number in itertools.count())
        with locks.first_free(names) as lock:
            kept = cls(context, series, repository, cache.sides / lock.stem.removeprefix("side-"))
            kept.tidy(saves_new=True)  # after a command that was killed
            try:
                yield kept
            finally:
                kept.tidy(saves_new=saves_new)

    def update(self, tree: str, recipe: str, complete: Callable[[bool], None]) -> None:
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
            (self.folder / "pytest.ini").write_text("[pytest]\n")  # where pytest stops looking
        is_complete = False
        try:
            complete(old is None or not old.is_complete)
            is_complete = True
        finally:  # a failed build keeps what it made, for the next
            stamps = _stamps(self.root)
            for path, stamp in old.stamps.items() if old else ():
                if stamps.get(path) != stamp:
                    _remove_bytecode(self.root / os.fsdecode(path))
            self._record = _Record(tree, recipe, is_complete, stamps)
            files.write_atomic(self._record_file, msgspec.msgpack.encode(self._record))

    def _change(self, old: str, new: str) -> None:
        repository = self._repository
        changes = repository.changes(old, new)
        for path in (path for path, (was, now) in changes.items() if was and not now):
            # With any folder that is left empty, which Python would import as a package.
            above = [*map(str, reversed(Path(path).parents[:-1])), path]
            gone = next((part for part in above if not repository.entry(new, part)), path)
            _remove(self.root / gone)
        if written := {path: now for path, (_, now) in changes.items() if now}:
            with repository.index(repository.edited(None, written)) as env:
                write = ("checkout-index", "--all", "--force")
                repository.git(f"--work-tree={self.root}", *write, env=env)

    def tidy(self, *, saves_new: bool) -> None:
        """Remove new files. If any other has changed, the next `update` starts from nothing."""
        if (record := self._record) is None:
            return
        now = _stamps(self.root)
        changed = [path for path, stamp in record.stamps.items() if now.get(path) != stamp]
        added = sorted(now.keys() - record.stamps.keys())
        candidates = [*changed, *added] if saves_new else changed
        edited = [os.fsdecode(path) for path in candidates if now.get(path) != _FOLDER]
        if now:
            self._save([path for path in edited if not is_cache(path)], record.tree)
        if changed:
            self._forget()
            files.remove(self.folder)
        for path in added:
            _remove(self.root / os.fsdecode(path))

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

    def _forget(self) -> None:
        self._record = None
        self._record_file.unlink(missing_ok=True)


def _stamps(root: Path) -> _Stamps:
    stamps: _Stamps = {}
    top, folders = os.fsencode(root) + b"/", [b""]
    for folder in folders:
        with suppress(OSError), os.scandir(top + folder) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    stamps[folder + entry.name] = status.st_mode, status.st_size, status.st_mtime_ns
                elif entry.name != b"__pycache__":
                    stamps[folder + entry.name] = _FOLDER
                    folders.append(folder + entry.name + b"/")
    return stamps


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
