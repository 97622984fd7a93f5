"""Reads the files of a checkout or a clone as they are on disk, and writes nothing there."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base.errors import InputError
from upstreamer.base.locks import Say
from upstreamer.base.process import Finished
from upstreamer.git.command import git
from upstreamer.git.repository import FILE, LINK, SUBMODULE, Entry, Repository
from upstreamer.patches import file_kinds
from upstreamer.workspace.load import PATCH_LIMIT

_EXECUTABLE = "100755"
_CACHES = {"__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
# How `git ls-files -v` marks a file. Any other may differ from the index.
_UNCHANGED, _UNTRACKED, _SPARSE = "H", "?", "S"


@dataclass(frozen=True)
class WorkingFiles:
    root: Path
    indexed: dict[str, Entry]
    doubtful: set[str]  # the files that only the disk can tell of
    sparse: set[str]  # a sparse checkout may leave these out

    @classmethod
    def of(cls, root: Path) -> "WorkingFiles":
        """Unlike `git status`, this listing never refreshes the index."""
        wanted = ("--stage", "--modified", "--others", "--exclude-standard")
        listing = _ask(root, "ls-files", "-z", "-v", *wanted)
        if listing.code != 0:
            raise InputError(f"git cannot list the files of {root}: {listing.complaint}")
        files, untracked = cls(root, {}, set(), set()), set()
        for row in filter(None, os.fsdecode(listing.stdout).split("\0")):
            mark, rest = row[0], row[2:]
            if mark == _UNTRACKED:
                untracked.add(rest)
                continue
            fields, path = rest.split("\t", 1)
            files.indexed[path] = Entry(*fields.split()[:2])
            if mark != _UNCHANGED:
                files.doubtful.add(path)
            if mark.upper() == _SPARSE:
                files.sparse.add(path)
        environments = tuple(p.removesuffix("pyvenv.cfg") for p in untracked if "/pyvenv.cfg" in p)
        files.doubtful.update(
            p for p in untracked if not (is_cache(p) or p.startswith(environments))
        )
        return files

    def is_copy_of(self, repository: Repository, tree: str) -> bool:
        """Whether it has some of that tree's source files, as no other project would."""
        telling = {
            path
            for path in repository.entries(tree)
            if file_kinds.is_code(path) and file_kinds.affects_library(path) and path != "setup.py"
        }
        return not telling or not telling.isdisjoint(self.indexed)

    def as_tree(self, repository: Repository, similar: str, say: Say, *, is_release: bool) -> str:
        """The tree that committing everything would give, made by editing a `similar` one.

        Where that is made from a release, its files that git never had stay: compiled ones, say.
        """
        known = repository.entries(similar)
        edits: dict[str, Entry | None] = {} if is_release else dict.fromkeys(known)
        for path in self.doubtful | self.indexed.keys():
            indexed = self.indexed.get(path)
            is_absent = path in self.sparse and not os.path.lexists(self.root / path)
            is_trusted = path not in self.doubtful or is_absent
            if (
                indexed
                and (indexed.mode == SUBMODULE or (is_trusted and indexed == known.get(path)))
            ) or (indexed and is_trusted and repository.has(indexed.id)):
                edits[path] = indexed
            elif is_absent:
                edits[path] = known.get(path)
            elif indexed is None and os.lstat(self.root / path).st_size > PATCH_LIMIT:
                say(f"note: left out {path}, which is untracked and too large for a patch")
            else:
                edits[path] = read_entry(repository, self.root / path)
        changed = {path: entry for path, entry in edits.items() if entry != known.get(path)}
        return repository.edited(similar, changed)


def read_entry(repository: Repository, path: Path) -> Entry | None:
    """Store a file or a link in the repository. For anything else, or nothing, this is None."""
    if path.is_symlink():
        return Entry(LINK, repository.write_blob(os.fsencode(os.readlink(path))))
    if not path.is_file():
        return None
    mode = _EXECUTABLE if path.stat().st_mode & stat.S_IXUSR else FILE
    return Entry(mode, repository.write_blob(path.read_bytes()))


def is_cache(path: str) -> bool:
    return not _CACHES.isdisjoint(path.split("/"))


def top_of(folder: Path) -> Path | None:
    """The top of the git work tree that a folder is in."""
    answer = _ask(folder, "rev-parse", "--show-toplevel")
    return Path(answer.text) if answer.code == 0 else None


def branch_of(root: Path) -> str:
    return _ask(root, "branch", "--show-current").text


def _ask(folder: Path, *args: str) -> Finished:
    # As the user, whose settings say what is ignored, and which folders of other owners are safe.
    return git(folder.absolute(), *args, as_user=True, check=False)
