"""A repository's objects: trees, diffs and commits, with no work tree involved."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from upstreamer.adapters.git.command import git
from upstreamer.base.process import Finished
from upstreamer.model.diff import Diff, parse_diff
from upstreamer.model.patch import Patch

# With a fixed committer, the same patches give the same commit ids on every machine.
COMMITTER = ("upstreamer", "upstreamer@invalid")
AS_COMMITTER = {"GIT_COMMITTER_NAME": COMMITTER[0], "GIT_COMMITTER_EMAIL": COMMITTER[1]}
# An upstream's own .gitattributes must change neither a diff nor the bytes that a side runs.
_EXACT_BYTES = "* -text -ident !eol !filter !working-tree-encoding\n"
# With `diff=python` a hunk's @@ line names its method, not just its class.
ATTRIBUTES = _EXACT_BYTES + "* !diff !merge\n*.py diff=python\n"
_PATHS_AT_ONCE = 500  # more may not fit on a command line


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, path: Path, object_format: str = "sha1") -> "Repository":
        git(path, "init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        (path / "info").mkdir(exist_ok=True)
        (path / "info" / "attributes").write_text(ATTRIBUTES)
        return cls(path)

    def git(
        self,
        *args: str | Path,
        stdin: bytes | IO[bytes] = b"",
        env: Mapping[str, str] | None = None,
        as_user: bool = False,
        check: bool = True,
    ) -> Finished:
        where = f"--git-dir={self.path}"
        return git(self.path, where, *args, stdin=stdin, env=env, as_user=as_user, check=check)

    @property
    def is_shallow(self) -> bool:
        return (self.path / "shallow").exists()

    def find_commit(self, revision: str) -> str | None:
        if not self.path.is_dir():
            return None
        name = f"{revision}^{{commit}}"
        found = self.git("rev-parse", "--verify", "--quiet", "--end-of-options", name, check=False)
        return found.text if found.code == 0 else None

    def subject(self, commit: str) -> str:
        return self.git("show", "--no-patch", "--format=%s", commit).text

    def tree_of(self, revision: str) -> str:
        return self.git("rev-parse", "--verify", f"{revision}^{{tree}}").text

    def entries(self, tree: str, paths: Sequence[str] = ()) -> dict[str, tuple[str, str]]:
        """The mode and object id of each file, or of those at or below `paths`."""
        if len(paths) > _PATHS_AT_ONCE:
            parts = (paths[at : at + _PATHS_AT_ONCE] for at in range(0, len(paths), _PATHS_AT_ONCE))
            return {path: each for part in parts for path, each in self.entries(tree, part).items()}
        listing = self.git("--literal-pathspecs", "ls-tree", "-r", "-z", tree, "--", *paths).stdout
        rows = (os.fsdecode(row).split("\t", 1) for row in listing.split(b"\0") if row)
        return {path: (info.split()[0], info.split()[2]) for info, path in rows}

    def blob(self, object_id: str) -> bytes:
        return self.git("cat-file", "blob", object_id).stdout

    def changed_paths(self, old: str, new: str) -> list[str]:
        listing = self.git("diff-tree", "-r", "-z", "--name-only", old, new).stdout
        return [os.fsdecode(path) for path in listing.split(b"\0") if path]

    def renames(self, old: str, new: str) -> dict[str, str]:
        options = ("-r", "-z", "--find-renames", "--diff-filter=R", "--name-status")
        fields = os.fsdecode(self.git("diff-tree", *options, old, new).stdout).split("\0")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def commits_changing(self, commit: str, path: str) -> list[str]:
        return self.git("--literal-pathspecs", "rev-list", commit, "--", path).text.split()

    def earlier_blobs(self, commit: str, paths: Sequence[str]) -> set[str]:
        """Every content that these files have had, up to `commit`."""
        walk = ("--literal-pathspecs", "rev-list", "--objects", "--no-object-names", commit)
        return set(self.git(*walk, "--", *paths).text.split()) if paths else set()

    def raw_diff(self, old: str, new: str, context: int = 3) -> bytes:
        options = ("--patch", "--find-renames", "--binary", "--full-index", f"--unified={context}")
        return self.git("diff-tree", *options, old, new).stdout

    def diff(self, old: str, new: str, context: int) -> Diff:
        """In the form that a series stores."""
        full, _ = parse_diff(self.raw_diff(old, new, context))
        return parse_diff(full.text())[0]

    def range_diff(
        self, old_base: str, old: Sequence[str], new_base: str, new: Sequence[str]
    ) -> str:
        """Compare two lines of commits, each given with the commit that it starts from."""
        if not old or not new:  # git refuses an empty range
            form = "{n}:  {commit} < -:  ------- " if old else "-:  ------- > {n}:  {commit} "
            return "".join(
                f"{form.format(n=number, commit=commit[:7])}{self.subject(commit)}\n"
                for number, commit in enumerate(old or new, 1)
            )
        # At the default factor, a small patch with one changed line counts as another patch.
        options = ("--no-color", "--no-notes", "--creation-factor=200")
        ranges = (f"{old_base}..{old[-1]}", f"{new_base}..{new[-1]}")
        return self.git("range-diff", *options, *ranges).stdout.decode(errors="replace")

    def commit(self, tree: str, parent: str, patch: Patch) -> str:
        date = f"@{max(0, int(patch.date.timestamp()))} {patch.date:%z}"
        env = {
            "GIT_AUTHOR_NAME": patch.author,
            "GIT_AUTHOR_EMAIL": patch.email,
            "GIT_AUTHOR_DATE": date,
            **AS_COMMITTER,
            "GIT_COMMITTER_DATE": date,
        }
        message = patch.message.encode()
        return self.git("commit-tree", tree, "-p", parent, stdin=message, env=env).text

    def commit_as_tool(self, tree: str, parent: str, subject: str) -> str:
        epoch = datetime.fromtimestamp(0, UTC)
        return self.commit(tree, parent, Patch(*COMMITTER, epoch, subject, "", Diff()))

    def is_ancestor(self, old: str, new: str) -> bool:
        return self.git("merge-base", "--is-ancestor", old, new, check=False).code == 0

    def as_patch(self, commit: str, diff: Diff) -> Patch:
        fields = self.git("show", "--no-patch", "--format=format:%an%x00%ae%x00%aI%x00%B", commit)
        author, email, date, message = fields.stdout.decode(errors="replace").split("\0", 3)
        return Patch.of_commit(author, email, datetime.fromisoformat(date), message, diff)

    @contextmanager
    def index(self, tree: str) -> Iterator[dict[str, str]]:
        """The environment for git commands that work on a private index holding `tree`."""
        with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
            env = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
            self.git("read-tree", tree, env=env)
            yield env

    def unpack(self, tree: str, folder: Path) -> None:
        folder.mkdir(parents=True)
        with self.index(tree) as env:
            self.git(f"--work-tree={folder}", "checkout-index", "--all", env=env)
