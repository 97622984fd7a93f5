"""The first-parent history of one upstream commit, indexed by the files that each step changed."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from upstreamer.git.memo import Memo
from upstreamer.git.repository import Repository
from upstreamer.rebase.landing import marks
from upstreamer.rebase.landing.marks import Mark


class CommitSummary(Struct, frozen=True, array_like=True):
    subject: str
    paths: list[str]
    renames: dict[str, str]
    marks: list[Mark]
    reverted_marks: list[Mark]
    reverted_commits: list[str]


def _first_parents(repository: Repository, memo: Memo, target: str) -> list[list[str]]:
    """Each commit's date, id and parents, oldest first. Git is asked only for those that the last
    such list lacks."""

    def walk(*ends: str) -> list[list[str]]:
        listed = repository.git("rev-list", "--first-parent", "--timestamp", "--parents", *ends)
        return [line.split() for line in reversed(listed.text.splitlines())]

    if repository.is_shallow:  # its oldest commit may gain parents
        return walk(target)
    rows, key = [], ("first-parents",)
    if (known := memo.get(key, list[list[str]])) and repository.has(known[-1][1]):
        newer = walk(target, f"^{known[-1][1]}")
        joint = newer[0][2:3] if newer else [target]
        rows = next(
            (known[: at + 1] + newer for at, row in enumerate(known) if row[1:2] == joint), []
        )
    rows = rows or walk(target)
    memo.put(key, rows)
    return rows


class History:
    """Positions count from the oldest commit. Steps are read only as far back as is asked."""

    def __init__(self, repository: Repository, memo: Memo, target: str) -> None:
        self._repository = repository
        self._memo = memo
        rows = _first_parents(repository, memo, target)
        self.commits = [row[1] for row in rows]
        self.dates = [int(row[0]) for row in rows]
        self.position = {commit: at for at, commit in enumerate(self.commits)}
        self._merges = {row[1] for row in rows if len(row) > 3}
        self._steps: dict[int, CommitSummary] = {}
        self._read_from = len(self.commits)
        self._by_path: defaultdict[str, list[int]] = defaultdict(list)
        self._by_mark: defaultdict[Mark, list[int]] = defaultdict(list)

    def first_after(self, commit: str) -> int:
        """The position of the oldest commit here that `commit` does not contain."""
        if commit in self.position:
            return self.position[commit] + 1
        walk = ("rev-list", "--first-parent", "--count", self.commits[-1], f"^{commit}")
        return len(self.commits) - int(self._repository.git(*walk).text)

    def step(self, at: int) -> CommitSummary:
        self._read(at)
        return self._steps[at]

    def touching(self, path: str, start: int) -> Iterator[tuple[int, str]]:
        """Each step from `start` on that changes a file, and the file's name after it."""
        self._read(start)
        while True:
            positions = self._by_path[path]
            if (index := bisect_left(positions, start)) == len(positions):
                return
            at = positions[index]
            path, start = self._steps[at].renames.get(path, path), at + 1
            yield at, path

    def marked(self, mark: Mark, start: int) -> list[int]:
        self._read(start)
        return [at for at in self._by_mark.get(mark, ()) if at >= start]

    def merged_by(self, commit: str) -> list[str]:
        """The commits that a merge brought in, oldest first."""
        if commit not in self._merges:
            return []
        walk = ("rev-list", "--topo-order", "--reverse", f"{commit}^@", f"^{commit}^1")
        return self._repository.git(*walk).text.split()

    def _read(self, start: int) -> None:
        if start >= self._read_from:
            return
        # `at > 0` is in the key, since a shallow clone's oldest commit may gain a parent later.
        keys = {at: ("step", self.commits[at], at > 0) for at in range(start, self._read_from)}
        steps = {at: self._memo.get(key, CommitSummary) for at, key in keys.items()}
        fresh = dict(self._log(self.commits[at] for at, step in steps.items() if step is None))
        by_path: defaultdict[str, list[int]] = defaultdict(list)
        for at, known in steps.items():
            step = self._steps[at] = known or fresh[self.commits[at]]
            if known is None:
                self._memo.put(keys[at], step)
            for path in step.paths:
                by_path[path].append(at)
            for mark in step.marks:
                self._by_mark[mark].append(at)
        for path, positions in by_path.items():
            self._by_path[path][:0] = positions
        self._read_from = start

    def _log(self, commits: Iterable[str]) -> Iterator[tuple[str, CommitSummary]]:
        if not (wanted := "".join(f"{commit}\n" for commit in commits)):
            return
        options = ("--no-walk=unsorted", "--stdin", "--diff-merges=first-parent", "--find-renames")
        form = ("--name-status", "-z", "--format=%x00%x00%H%x00.%B")
        listing = self._repository.git("log", *options, *form, stdin=wanted.encode()).stdout
        for record in listing.split(b"\0\0\0"):
            commit, message, *rest = record.strip(b"\0").split(b"\0")
            fields = map(os.fsdecode, rest)
            paths, renames = [], {}
            for status in fields:
                paths.append(next(fields))
                if status.strip().startswith("R"):
                    paths.append(next(fields))
                    renames[paths[-2]] = paths[-1]
            text = message[1:].decode(errors="replace")
            subject = text.strip().partition("\n")[0]
            reverted = marks.reverted_marks(text), marks.reverted_commits(text)
            summary = CommitSummary(subject, paths, renames, marks.of_message(text), *reverted)
            yield commit.decode(), summary
