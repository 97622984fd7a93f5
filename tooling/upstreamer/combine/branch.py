"""The branch in the user's repository. Its working files, index and other refs are not touched."""

from dataclasses import dataclass
from pathlib import Path

from upstreamer.base.errors import ConflictError, InputError, UnavailableError
from upstreamer.base.names import as_input_error, check_branch
from upstreamer.base.process import Finished
from upstreamer.git.command import git
from upstreamer.git.repository import AS_COMMITTER, Repository

_REFLOG_MESSAGE = "upstreamer combine"


@dataclass(frozen=True)
class Branch:
    repository: Path
    name: str

    def check(self) -> None:
        """Refuse a bad name or folder before any work is done."""
        with as_input_error():
            check_branch(self.name)
        if self.name == "HEAD":
            raise InputError("'HEAD' is not a valid branch name")
        inside = self._git("rev-parse", "--show-prefix")
        if inside.code != 0 or inside.text:
            cause = inside.complaint if inside.code else "it is a folder inside one"
            raise InputError(f"{self.repository} is not a git repository: {cause}")

    def require_free(self, commit: str) -> str:
        """Raises unless the branch may be set to `commit`. Returns where it is now, or ""."""
        now = self._git("rev-parse", "--verify", "--quiet", self._ref).text
        if now == commit:
            return now
        where = f"the branch {self.name} in {self.repository}"
        # The reflog tells an earlier result, which can be made again, from the user's own work.
        last = ("log", "--walk-reflogs", "--no-show-signature", "-1", "--format=%H %gs", self._ref)
        if now and self._git(*last, "--").text != f"{now} {_REFLOG_MESSAGE}":
            raise ConflictError(
                f"{where} exists, and is not as `combine` left it",
                "Nothing was changed. Choose another name, or rename that branch.",
            )
        if f"branch {self._ref}" in self._git("worktree", "list", "--porcelain").text.splitlines():
            raise ConflictError(
                f"{where} is checked out",
                "Nothing was changed. Choose another name, or switch away from it there.",
            )
        return now

    def set_to(self, source: Repository, commit: str) -> None:
        if (now := self.require_free(commit)) == commit:
            return
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        # Only version 2 of the protocol gives out a commit that no ref names.
        fetch = ("-c", "protocol.version=2", "fetch", *quietly, "--update-shallow")
        update = ("update-ref", "--no-deref", "--create-reflog", "-m", _REFLOG_MESSAGE)
        for command in ((*fetch, "--", source.path, commit), (*update, self._ref, commit, now)):
            if (done := self._git(*command)).code != 0:
                raise UnavailableError(
                    f"cannot make the branch {self.name} in {self.repository}: {done.complaint}"
                )

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    def _git(self, *args: str | Path) -> Finished:
        # As the user, whose settings say which folders of other owners are safe.
        return git(self.repository.absolute(), *args, env=AS_COMMITTER, as_user=True, check=False)
