"""The checkout that a user edits. It has its own objects, so it survives the loss of the cache."""

import os
from collections.abc import Mapping
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError, UnexportedError
from upstreamer.base.names import STOPPED_REBASE
from upstreamer.base.process import Finished
from upstreamer.base.wording import first_few
from upstreamer.git.command import git
from upstreamer.git.repository import ATTRIBUTES, COMMITTER, Repository

BRANCH = "series"
PIN_TAG = "refs/tags/pin"
_PARENT_TAG = "refs/tags/parent"  # the last commit of the series that this one is stacked on
_BRANCH_REF = f"refs/heads/{BRANCH}"
_APPLIED = "refs/upstreamer/applied"  # HEAD, when it last agreed with the patch files
_FILES = "refs/upstreamer/files"  # what the patch files gave then, unless that is the same commit
_ONTO = "refs/upstreamer/onto"  # where the last rebase with a conflict went
_OURS = (_ONTO, _BRANCH_REF, _APPLIED, _FILES, PIN_TAG, _PARENT_TAG)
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
        self.rebase_file = path / STOPPED_REBASE

    @property
    def exists(self) -> bool:
        return self.path.is_dir() and any(self.path.iterdir())

    @property
    def applied(self) -> str | None:
        return self.repository.find_commit(_APPLIED)

    @property
    def branch(self) -> str | None:
        return self.repository.find_commit(_BRANCH_REF)

    def create(self, source: Repository, pin: str, base: str, tip: str) -> None:
        object_format = "sha256" if len(tip) == 64 else "sha1"
        with files.staged(self.path) as folder:
            options = (f"--initial-branch={BRANCH}", f"--object-format={object_format}")
            git(folder, "init", "--quiet", *options)
            new = Checkout(folder)
            new.git("config", "core.autocrlf", "false")
            files.write_atomic(folder / ".git" / "info" / "exclude", b"__pycache__/\n")
            new.move_to(source, pin, base, tip)

    def move_to(self, source: Repository, pin: str, base: str, tip: str) -> None:
        """Only for a checkout with no unexported work."""
        self._set_attributes()
        self.fetch(source, tip)
        switch = ("checkout", "--quiet", "--no-overwrite-ignore", "-B", BRANCH, tip)
        if (switched := self.git(*switch, check=False)).code != 0:
            raise UnexportedError(f"the checkout {self.path} is in the way: {switched.complaint}")
        parent = None if base == pin else base
        self._set_refs({_APPLIED: tip, _FILES: None, PIN_TAG: pin, _PARENT_TAG: parent})

    def require_room(self, source: Repository, *trees: str) -> None:
        """Refuse to go to these trees over work that `git status` does not show."""
        if not self.exists:
            return
        # `git rebase` overwrites ignored files, and `git checkout --force` overlooked edits.
        ignored = set(self.paths("ls-files", "--others", "-z"))
        wanted = {path for tree in trees for path in source.entries(tree)} if ignored else set()
        in_the_way = sorted((ignored & _with_folders(wanted)) | (wanted & _with_folders(ignored)))
        if overlooked := self._overlooked():
            with self.repository.index("HEAD") as env:
                edited = self.paths("diff", "--name-only", "--diff-filter=M", "-z", env=env)
            in_the_way += [path for path in edited if path in overlooked]
        if in_the_way:
            raise UnexportedError(
                f"the checkout {self.path} has work that git was told to ignore or overlook, and "
                f"that a rebase could overwrite: {first_few(in_the_way)}",
                "Nothing was touched. Move it out of the checkout, and rebase then.",
            )

    def fetch(self, source: Repository, *commits: str) -> None:
        self.git("fetch", "--quiet", "--no-tags", "--update-shallow", "--", source.path, *commits)

    def mark_exported(self, head: str, source: Repository, tip: str) -> None:
        """`head` is now in the patch files, which give `tip`."""
        self.fetch(source, tip)
        self._set_refs({_APPLIED: head, _FILES: tip, _BRANCH_REF: head})

    def mark_onto(self, commit: str) -> None:
        """So that upstream's commits in the reflog are not taken for the user's."""
        self._set_refs({_ONTO: commit})

    def made_from(self, tip: str) -> bool:
        """Whether the patch files gave `tip` at the last `apply` or `export`."""
        return tip == (self.repository.find_commit(_FILES) or self.applied)

    def uncommitted(self) -> list[str]:
        if self.repository.find_commit("HEAD") is None:
            return ["it is no longer a git repository with a commit"]
        reasons = [
            f"{what} is in progress"
            for name, what in _UNFINISHED.items()
            if (self.repository.path / name).exists()
        ]
        if changed := [path for state, path in self.status() if state != "!!"]:
            reasons.append(f"uncommitted changes to {first_few(changed)}")
        return reasons

    def unexported(
        self, source: Repository | None = None, pin: str = "", tip: str = ""
    ) -> list[str]:
        """The work here that the patch files lack. Given what they make now, commits that equal
        those do not count."""
        work = self.uncommitted()
        if self.rebase_file.exists():
            return [*work, "`upstreamer rebase` is waiting for --continue or --abort"]
        for head in self._moved_heads():
            if head != tip and (source is None or not self.holds(head, source, pin, tip)):
                return [*work, f"HEAD or the branch {BRANCH} is not where `apply` left it"]
        return work

    def holds(self, head: str, source: Repository, pin: str, tip: str) -> bool:
        """Whether the commits up to `head` are, for a patch file, the same as those up to `tip`."""
        return _outline(self.repository, pin, head) == _outline(source, pin, tip)

    def set_aside(self) -> list[str]:
        """Give unexported commits a branch of their own, so that `move_to` loses nothing."""
        return [self.keep(head, "set-aside") for head in self._moved_heads()]

    def keep(self, commit: str, why: str) -> str:
        name = f"{why}-{commit[:8]}"
        self._set_refs({f"refs/heads/{name}": commit})
        return name

    def head_to_export(self) -> str:
        head, branch = (self.repository.find_commit(name) for name in ("HEAD", _BRANCH_REF))
        if head and branch and head != branch and not self.repository.is_ancestor(branch, head):
            # Someone who only looks at an earlier commit does not mean to drop the later ones.
            looking = self.git("symbolic-ref", "--quiet", "HEAD", check=False).code != 0
            if branch in self._moved_heads() or (
                looking and self.repository.is_ancestor(head, branch)
            ):
                raise UnexportedError(
                    f"in {self.path}, the branch {BRANCH} has commits that HEAD lacks",
                    f"Run `git switch {BRANCH}` to export those, or `git switch -C {BRANCH}` "
                    "to export HEAD.",
                )
        return str(head)

    def irreplaceable(self) -> list[str]:
        """All that removing the checkout would lose, beyond what stops `apply`."""
        if work := self.unexported():
            return work
        if ignored := [path for _, path in self.status() if "__pycache__" not in path.split("/")]:
            work.append(f"ignored files: {first_few(ignored)}")
        refs = self.git("for-each-ref", "--format=%(refname)").text.split()
        if others := [ref for ref in refs if ref not in _OURS]:
            work.append(f"other branches, tags or stashes: {first_few(others)}")
        if (self.repository.path / "worktrees").is_dir():
            work.append("linked work trees")
        trees = set(self.git("log", "--format=%T", f"{PIN_TAG}..{_APPLIED}").text.split())
        safe = (ref for ref in (_APPLIED, _ONTO) if ref in refs)
        exported = self.git("log", "--walk-reflogs", "--format=^%H", *safe).stdout
        walk = ("log", "--reflog", "--format=%h %T %ce", f"^{_APPLIED}", "--stdin")
        left = self.repository.git(*walk, stdin=exported).text.splitlines()
        rows = (line.split(" ", 2) for line in left)
        if lost := [row[0] for row in rows if row[1] not in trees and row[2:] != [COMMITTER[1]]]:
            work.append(f"commits that only its reflog holds: {first_few(lost)}")
        entries = self.repository.entries(_APPLIED)
        links = (path for path, (mode, _) in entries.items() if mode == "160000")
        if filled := [path for path in links if any((self.path / path).glob("*"))]:
            work.append(f"files in submodules: {first_few(filled)}")
        if hidden := self._overlooked():
            work.append(f"files whose changes git was told to overlook: {first_few(hidden)}")
        return work

    def copy_commits(self, target: Repository, base: str, head: str) -> list[str]:
        """Copy the commits from `base` to `head` into `target`, and return them oldest first."""
        listed = self.git("rev-list", "--reverse", "--parents", head, f"^{base}", check=False)
        rows = [line.split() for line in listed.text.splitlines()]
        chain = [base, *(row[0] for row in rows)]
        if chain[-1] != head or [row[1:] for row in rows] != [[parent] for parent in chain[:-1]]:
            start = "parent" if self.repository.find_commit(_PARENT_TAG) else "pin"
            raise InputError(
                f"the commits in {self.path} are not one line that starts at the {start}",
                f"Flatten merges with `git rebase {start}`. Move the pin with `upstreamer rebase`, "
                "and edit a parent's patches in its own checkout.",
            )
        target.git("fetch", "--quiet", "--no-tags", "--", self.repository.path, head)
        return chain[1:]

    def git(
        self,
        *args: str | Path,
        env: Mapping[str, str] | None = None,
        as_user: bool = False,
        check: bool = True,
    ) -> Finished:
        where = (f"--git-dir={self.repository.path}", f"--work-tree={self.path}")
        return git(self.path, *where, *args, env=env, as_user=as_user, check=check)

    def paths(self, *args: str, env: Mapping[str, str] | None = None) -> list[str]:
        return list(filter(None, os.fsdecode(self.git(*args, env=env).stdout).split("\0")))

    def _overlooked(self) -> list[str]:
        """The files marked --assume-unchanged or --skip-worktree."""
        return [row[2:] for row in self.paths("ls-files", "-v", "-z") if row[0] != "H"]

    def _moved_heads(self) -> list[str]:
        applied = self.applied
        heads = {self.repository.find_commit(name) for name in ("HEAD", _BRANCH_REF)}
        return sorted(head for head in heads if head and head != applied)

    def _set_refs(self, refs: Mapping[str, str | None]) -> None:
        lines = (f"update {ref} {to}\n" if to else f"delete {ref}\n" for ref, to in refs.items())
        self.repository.git(
            "update-ref", "--create-reflog", "--stdin", stdin="".join(lines).encode()
        )

    def _set_attributes(self) -> None:
        path = self.repository.path / "info" / "attributes"
        there = path.read_text() if path.exists() else ""
        if ATTRIBUTES not in there:
            files.write_atomic(path, (ATTRIBUTES + there).encode())

    def status(self) -> list[tuple[str, str]]:
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignored")
        # As the user, so that what their own ignore file hides does not count as work.
        listing = self.git("--no-optional-locks", "status", *options, as_user=True).stdout
        return [(row[:2], row[3:]) for row in os.fsdecode(listing).split("\0") if row]


def _outline(repository: Repository, pin: str, tip: str) -> bytes | None:
    """What patch files keep of some commits, and the commit that they start from."""
    log = repository.git("log", "--format=%T %an %ae%n%B", tip, f"^{pin}", check=False)
    return log.stdout if log.code == 0 and repository.is_ancestor(pin, tip) else None


def _with_folders(paths: set[str]) -> set[str]:
    return paths | {str(folder) for path in paths for folder in Path(path).parents}
