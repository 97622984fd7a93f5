"""Reads the user's identity, and commits from their own clone, which is never changed."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.base.names import as_input_error, check_argument
from upstreamer.base.process import Finished
from upstreamer.git.command import git
from upstreamer.git.repository import Repository
from upstreamer.importing.reader import parse_ident
from upstreamer.patches.diff import parse_diff
from upstreamer.patches.mail import decode
from upstreamer.patches.patch import Patch
from upstreamer.workspace.load import PATCH_LIMIT

_NOBODY = ("Unknown author", "unknown@invalid")
_TRUE_HISTORY = {
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": os.devnull,
    "GIT_NO_LAZY_FETCH": "1",
}


def identity(folder: Path) -> tuple[tuple[str, str], datetime]:
    """The author and date that a commit made in `folder` would get."""
    # Without this setting, git makes up an address that holds the machine's name.
    asked = ("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
    ident = git(folder, *asked, as_user=True, check=False)
    if ident.code != 0:
        return _NOBODY, datetime.now(UTC).replace(microsecond=0)
    return parse_ident(decode(ident.stdout).strip())


class OwnClone:
    """A clone, seen through `view`: a repository that borrows its objects but not its settings."""

    def __init__(self, path: Path, view: Repository) -> None:
        self._path = path
        self.view = view

    @classmethod
    @contextmanager
    def open(cls, path: Path, cached: Repository) -> Iterator["OwnClone"]:
        """The view borrows from `cached` too, which may have what a partial clone lacks."""
        wanted = ("--show-object-format", "--git-path", "objects", "--git-path", "shallow")
        answer = ask(path, "rev-parse", *wanted)
        if answer.code != 0:
            raise InputError(f"{path} is not in a git repository: {answer.complaint}")
        object_format, objects, shallow = answer.text.split("\n")
        stores = [(path / objects).resolve()]
        if cached.path.is_dir() and cached.object_format == object_format:
            stores.append(cached.path / "objects")
        with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
            view = Repository.create(Path(folder), object_format)
            alternates = b"".join(os.fsencode(store) + b"\n" for store in stores)
            (view.path / "objects" / "info" / "alternates").write_bytes(alternates)
            if (path / shallow).is_file():
                shutil.copyfile(path / shallow, view.path / "shallow")
            yield cls(path, view)

    def commits(self, revisions: str) -> list[str]:
        """The commits of the range A..B, oldest first."""
        with as_input_error():
            check_argument(revisions, "range")
        start, dots, end = revisions.partition("..")
        if not dots or end.startswith(".") or ".." in end:
            raise InputError(
                f"{revisions!r} is not a range A..B", "For one commit X, write --range 'X^..X'."
            )
        ends = self.resolve(end or "HEAD"), f"^{self.resolve(start or 'HEAD')}"
        listed = self.view.git("rev-list", "--reverse", "--topo-order", *ends).text.split()
        if not listed:
            raise InputError(
                f"the range {revisions} is empty in {self._path}", "Write the older commit first."
            )
        return listed

    def patches(
        self, commits: list[str], start: str, title: str | None = None
    ) -> tuple[list[Patch], list[str]]:
        """All that the commits change since `start`, and notes.

        With a merge among them, that is one patch: a merge may hold changes of its own, and the
        commits around it have other bases.
        """
        merges = self.view.git("rev-list", "--merges", commits[-1], f"^{start}").text.split()
        patches = [self.patch(commit, PATCH_LIMIT) for commit in commits if commit not in merges]
        if not (merges and patches):
            return patches, []
        first, diff = patches[0], self.view.diff(start, commits[-1], 3)
        body = "" if title else "\n\n".join([first.body, *(p.message for p in patches[1:])]).strip()
        whole = replace(first, subject=title or first.subject, body=body, verbatim=None, diff=diff)
        return [whole], [f"its {len(commits)} commits hold a merge, so they became one patch"]

    def patch(self, commit: str, limit: int) -> Patch:
        head, _, message = self.view.git("cat-file", "commit", commit).stdout.partition(b"\n\n")
        parents = re.findall(r"(?m)^parent (\w+)", decode(head))
        if len(parents) > 1:
            raise InputError(
                f"the commit {commit[:12]} is a merge, which cannot be one patch",
                "Rebase the branch, or give a range that leaves the merge out.",
            )
        if not parents or not self.view.find_commit(parents[0]):
            raise InputError(
                f"the commit {commit[:12]} has no parent in {self._path}",
                "Start the range at a commit of the same history. Deepen a shallow clone.",
            )
        text = self._diff(parents[0], commit)
        if len(text) + len(message) > limit:
            raise InputError(
                f"the commit {commit[:12]} is too large: the limit is {limit >> 20} MiB"
            )
        fields = dict(re.findall(rb"^(author|encoding) (.*)", head, re.M))
        charset = fields.get(b"encoding", b"utf-8").decode(errors="replace")
        try:
            author, date = parse_ident(decode(fields.get(b"author", b""), charset))
            return Patch.of_commit(*author, date, decode(message, charset), parse_diff(text)[0])
        except ValueError as error:
            raise InputError(f"the commit {commit[:12]}: {error}") from None

    def resolve(self, revision: str) -> str:
        with as_input_error():
            check_argument(revision, "revision")
        # In two steps, since a suffix would become a part of a search such as `:/text`.
        answer = ask(self._path, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
        commit = self.view.find_commit(answer.text) if re.fullmatch(r"\w+", answer.text) else None
        if answer.code != 0 or not commit:
            raise InputError(f"{self._path} has no commit {revision!r}")
        return commit

    def _diff(self, parent: str, commit: str) -> bytes:
        try:
            return self.view.raw_diff(parent, commit)
        except UnavailableError:
            self._fetch_missing(parent, commit)
            return self.view.raw_diff(parent, commit)

    def _fetch_missing(self, parent: str, commit: str) -> None:
        """Fetch the commit's files from a partial clone's origin, into the view."""
        promised = ask(self._path, "config", "--get-regexp", r"^remote\..*\.promisor$", "true").text
        names = re.findall(r"^remote\.(.*)\.promisor ", promised, re.M)
        names += ask(self._path, "config", "extensions.partialClone").text.split()
        if not names:
            raise InputError(f"{self._path} lacks files of the commit {commit[:12]}")
        url = ask(self._path, "remote", "get-url", "--", names[0]).text
        self.view.git("config", "remote.origin.url", url)
        self.view.git("config", "remote.origin.promisor", "true")
        reads_both = ("diff-tree", "-r", "--shortstat", "--no-textconv", parent, commit)
        fetched = self.view.git(*reads_both, as_user=True, check=False)
        if fetched.code != 0:
            raise UnavailableError(
                f"{self._path} is a partial clone, and cannot get the files of the commit "
                f"{commit[:12]}: {fetched.complaint.splitlines()[0]}",
                f"Run `git show {commit[:12]}` there, with the network on.",
            )


def ask(path: Path, *args: str) -> Finished:
    """Run a git command that only reads."""
    # As the user, whose settings say which folders of other owners are safe.
    return git(path.absolute(), *args, env=_TRUE_HISTORY, as_user=True, check=False)
