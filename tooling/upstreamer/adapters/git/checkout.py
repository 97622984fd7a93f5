"""The checkout that a user edits. It has its own objects, so it survives the loss of the cache."""

import os
from pathlib import Path

from upstreamer.adapters.git.command import git
from upstreamer.adapters.git.repository import COMMITTER, EXACT_BYTES, Repository
from upstreamer.base import files
from upstreamer.base.process import Finished
from upstreamer.model.errors import InputError, UnexportedError

BRANCH = "series"
PIN_TAG = "refs/tags/pin"
_BRANCH_REF = f"refs/heads/{BRANCH}"
_APPLIED = "refs/upstreamer/applied"  # what the patch files gave when they were last applied
_UNFINISHED = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisection",
}


class Checkout:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.repository = Repository(path / ".git")

    @property
    def exists(self) -> bool:
        return self.path.is_dir() and any(self.path.iterdir())

    def create(self, source: Repository, pin: str, tip: str) -> None:
        object_format = "sha256" if len(tip) == 64 else "sha1"
        with files.staged(self.path) as folder:
            options = (f"--initial-branch={BRANCH}", f"--object-format={object_format}")
            git(folder, "init", "--quiet", *options)
            new = Checkout(folder)
            new._git("config", "core.autocrlf", "false")
            files.write_atomic(folder / ".git" / "info" / "exclude", b"__pycache__/\n")
            files.write_atomic(folder / ".git" / "info" / "attributes", EXACT_BYTES.encode())
            new.move_to(source, pin, tip)

    def move_to(self, source: Repository, pin: str, tip: str) -> None:
        """Only for a checkout with no unexported work."""
        self._git("fetch", "--quiet", "--no-tags", "--update-shallow", "--", source.path, tip)
        switch = ("checkout", "--quiet", "--no-overwrite-ignore", "-B", BRANCH, tip)
        if (switched := self._git(*switch, check=False)).code != 0:
            raise UnexportedError(f"the checkout {self.path} is in the way: {switched.complaint}")
        refs = f"update {_APPLIED} {tip}\nupdate {PIN_TAG} {pin}\n"
        self.repository.git("update-ref", "--stdin", stdin=refs.encode())

    def uncommitted(self) -> list[str]:
        if self.repository.find_commit("HEAD") is None:
            return ["it is no longer a git repository with a commit"]
        found = [
            f"{what} is in progress"
            for name, what in _UNFINISHED.items()
            if (self.repository.path / name).exists()
        ]
        if changed := [path for state, path in self._status() if state != "!!"]:
            found.append(f"uncommitted changes to {_some(changed)}")
        return found

    def unexported(
        self, source: Repository | None = None, pin: str = "", tip: str = ""
    ) -> list[str]:
        """The work here that the patch files lack. Given what they make now, commits that equal
        those do not count: the user has already brought them over by hand."""
        found = self.uncommitted()
        applied = self.repository.find_commit(_APPLIED)
        heads = {self.repository.find_commit(name) for name in ("HEAD", _BRANCH_REF)}
        for head in sorted(head for head in heads if head and head not in (applied, tip)):
            if source is None or _outline(self.repository, pin, head) != _outline(source, pin, tip):
                return [*found, f"HEAD or the branch {BRANCH} is not where `apply` left it"]
        return found

    def irreplaceable(self) -> list[str]:
        """All that removing the checkout would lose, beyond what stops `apply`."""
        if found := self.unexported():
            return found
        if ignored := [path for _, path in self._status() if "__pycache__" not in path.split("/")]:
            found.append(f"ignored files: {_some(ignored)}")
        refs = self._git("for-each-ref", "--format=%(refname)").text.split()
        if others := [ref for ref in refs if ref not in (_BRANCH_REF, _APPLIED, PIN_TAG)]:
            found.append(f"other branches, tags or stashes: {_some(others)}")
        if (self.repository.path / "worktrees").is_dir():
            found.append("linked work trees")
        trees = set(self._git("log", "--format=%T", f"{PIN_TAG}..{_APPLIED}").text.split())
        left = self._git("log", "--reflog", "--format=%h %T %ce", f"^{_APPLIED}").text.splitlines()
        rows = (line.split(" ", 2) for line in left)
        if lost := [row[0] for row in rows if row[1] not in trees and row[2:] != [COMMITTER[1]]]:
            found.append(f"commits that only its reflog holds: {_some(lost)}")
        entries = self.repository.entries(_APPLIED)
        links = (path for path, (mode, _) in entries.items() if mode == "160000")
        if filled := [path for path in links if any((self.path / path).glob("*"))]:
            found.append(f"files in submodules: {_some(filled)}")
        flags = self._git("ls-files", "-v", "-z").text.split("\0")
        if hidden := [row[2:] for row in flags if row and row[0] != "H"]:
            found.append(f"files whose changes git was told to overlook: {_some(hidden)}")
        return found

    def copy_commits(self, target: Repository, pin: str) -> list[str]:
        """Copy the commits from the pin to HEAD into `target`, and return them oldest first."""
        head = self._git("rev-parse", "HEAD").text
        listed = self._git("rev-list", "--reverse", "--parents", head, f"^{pin}", check=False)
        rows = [line.split() for line in listed.text.splitlines()]
        chain = [pin, *(row[0] for row in rows)]
        if chain[-1] != head or [row[1:] for row in rows] != [[each] for each in chain[:-1]]:
            raise InputError(f"the commits in {self.path} are not one line that starts at the pin")
        target.git("fetch", "--quiet", "--no-tags", "--", self.repository.path, head)
        return chain[1:]

    def _status(self) -> list[tuple[str, str]]:
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignored")
        # As the user, so that what their own ignore file hides does not count as work.
        listing = self._git("--no-optional-locks", "status", *options, as_user=True).stdout
        return [(row[:2], row[3:]) for row in os.fsdecode(listing).split("\0") if row]

    def _git(self, *args: str | Path, as_user: bool = False, check: bool = True) -> Finished:
        where = (f"--git-dir={self.repository.path}", f"--work-tree={self.path}")
        return git(self.path, *where, *args, as_user=as_user, check=check)


def _outline(repository: Repository, pin: str, tip: str) -> bytes | None:
    """What patch files keep of some commits, and the commit that they start from."""
    log = repository.git("log", "--format=%T %an %ae%n%B", tip, f"^{pin}", check=False)
    based = repository.git("merge-base", "--is-ancestor", pin, tip, check=False)
    return log.stdout if log.code == based.code == 0 else None


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
