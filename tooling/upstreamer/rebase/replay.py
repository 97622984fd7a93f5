"""An ordinary `git rebase` in the checkout, for the conflicts that only the user can resolve."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable

from upstreamer.base.errors import UnexportedError
from upstreamer.git.checkout import BRANCH, Checkout
from upstreamer.git.repository import AS_COMMITTER, SUBMODULE

MARKER = re.compile(rb"^(<{7}|>{7}) ", re.M)


class Replay:
    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self.repository = checkout.repository

    @property
    def in_progress(self) -> bool:
        return (self.repository.path / "rebase-merge").exists()

    @property
    def head(self) -> str:
        return str(self.repository.find_commit("HEAD"))

    @property
    def pick(self) -> str:
        """The commit that is in conflict."""
        return str(self.repository.find_commit("REBASE_HEAD"))

    def start(self, base: str, picks: Iterable[str]) -> None:
        todo = "".join(f"pick {commit}\n" for commit in picks)
        editor = {"GIT_SEQUENCE_EDITOR": f"printf %s {shlex.quote(todo)} >"}
        self._rebase("--interactive", "--empty=drop", "--onto", base, "HEAD", BRANCH, env=editor)

    def resume(self) -> None:
        # Left to `rebase --continue`, the message would lose its lines that start with '#'.
        if self.index_tree() != self.repository.tree_of("HEAD"):
            exact = ("--cleanup=verbatim", "--allow-empty-message", "--reuse-message=REBASE_HEAD")
            self.checkout.git("commit", "--quiet", *exact, env=AS_COMMITTER)
        self._rebase("--continue")

    def unmerged(self) -> dict[str, list[str]]:
        """Each conflicted file's stages, as mode, object id and number."""
        stages: dict[str, list[str]] = {}
        for row in self.checkout.paths("ls-files", "--unmerged", "-z"):
            stage, path = row.split("\t", 1)
            stages.setdefault(path, []).append(stage)
        return stages

    def unmerged_submodules(self) -> dict[str, str]:
        """Upstream's commit for each, or the patch's where upstream has removed it."""
        commits: dict[str, str] = {}
        for path, stages in self.unmerged().items():
            for mode, commit, number in map(str.split, stages):
                if mode == SUBMODULE and number != "1":
                    commits.setdefault(path, commit)
        return commits

    def unstaged(self) -> list[str]:
        return [path for state, path in self.checkout.status() if state[1] not in " !"]

    def with_markers(self, base: str, tree: str) -> list[str]:
        """The files that have more conflict markers in `tree` than in `base`."""
        paths = self.repository.changed_paths(base, tree)
        old, new = (self._markers(version, paths) for version in (base, tree))
        return [path for path in new if new[path] > old.get(path, 0)]

    def index_tree(self) -> str:
        return self.checkout.git("write-tree").text

    def work_tree(self) -> str:
        """All files as they are now, except ignored ones. The user's index is not touched."""
        with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
            env = {"GIT_INDEX_FILE": shutil.copy2(self.repository.path / "index", folder)}
            # Git cannot add a submodule that is not checked out, so one in conflict is upstream's.
            for path, commit in self.unmerged_submodules().items():
                self.checkout.git("update-index", "--cacheinfo", SUBMODULE, commit, path, env=env)
            self.checkout.git("add", "--all", env=env, as_user=True)
            return self.checkout.git("write-tree", env=env).text

    def staged_only(self, work_tree: str) -> str | None:
        """`work_tree` with the staged version of any files that were edited again since."""
        paths = [
            path for state, path in self.checkout.status() if state in ("MM", "AM", "MD", "AD")
        ]
        if not paths:
            return None
        rows = self.checkout.git("--literal-pathspecs", "ls-files", "--stage", "-z", "--", *paths)
        with self.repository.index(work_tree) as env:
            self.repository.git("update-index", "-z", "--index-info", stdin=rows.stdout, env=env)
            return self.repository.git("write-tree", env=env).text

    def take(self, tree: str) -> None:
        self.checkout.git("read-tree", "--reset", "-u", tree)

    def go_back(self, commit: str) -> None:
        """The caller has saved whatever this overwrites."""
        if self.in_progress:
            shutil.rmtree(self.repository.path / "rebase-merge")
        self.checkout.git("checkout", "--quiet", "--force", "-B", BRANCH, commit)
        self.repository.git("update-ref", "-d", "REBASE_HEAD", check=False)

    def restore(self, tree: str, paths: list[str]) -> None:
        """Write these files of `tree` into the folder, as uncommitted changes."""
        wanted = [path for path in self.repository.entries(tree, paths) if path in paths]
        with self.repository.index(tree) as env:
            self.checkout.git("checkout-index", "--force", "--", *wanted, env=env, check=False)

    def _markers(self, tree: str, paths: list[str]) -> dict[str, int]:
        entries = self.repository.entries(tree, paths) if paths else {}
        return {
            path: len(MARKER.findall(self.repository.blob(blob)))
            for path, (mode, blob) in entries.items()
            if mode.startswith("100")
        }

    def _rebase(self, *args: str, env: dict[str, str] | None = None) -> None:
        env = {**AS_COMMITTER, "GIT_EDITOR": "true", **(env or {})}
        command = ["-c", "rerere.enabled=false", "rebase", *args]
        done = self.checkout.git(*command, env=env, check=False)
        if done.code != 0 and b"CONFLICT" not in done.stdout:
            raise UnexportedError(
                f"git cannot rebase in {self.checkout.path}: {done.complaint}",
                "Mend that, then run `upstreamer rebase --abort` and rebase again.",
            )
