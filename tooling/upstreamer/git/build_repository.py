"""The git repository that a build finds in its folder, for tools such as setuptools-scm."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base import files
from upstreamer.git.command import git
from upstreamer.git.repository import Repository


@dataclass(frozen=True)
class BuildRepository:
    """HEAD is the pin whatever the tree holds, and git sees no change to it.

    So both sides get the pin's version, and a patch cannot pass for a fix by raising that.
    """

    source: Repository
    pin: str
    tags: dict[str, str]  # the object of each tag's ref, for the pin and its ancestors

    @contextmanager
    def placed_in(self, folder: Path, tree: str) -> Iterator[None]:
        """`folder` holds the files of `tree`. It is a repository only during the block."""
        refs = dict(self.tags)
        if (stand_in := self.source.with_tree(self.pin, tree)) != self.pin:
            refs[f"refs/replace/{self.pin}"] = stand_in
        try:
            lent = self.source.lend(folder / ".git", self.pin)
            rows = "".join(f"update {ref} {target}\n" for ref, target in refs.items())
            lent.git("update-ref", "--stdin", stdin=rows.encode())
            lent.git("config", "core.bare", "false")
            git(folder, "reset", "--quiet", "--mixed")
            yield
        finally:
            files.remove(folder / ".git")
