"""Why a patch conflicts: the upstream commits that changed its lines, and where its code went."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from upstreamer.adapters.git.objects import Entry
from upstreamer.model import definitions
from upstreamer.model.diff import Diff, FileDiff, split_lines
from upstreamer.model.rebase import Conflict, Move
from upstreamer.ops.rebase.destination import Destination
from upstreamer.ops.rebase.timelines import Timeline

_TELLING = 16  # a shorter line, such as `return None`, is found everywhere
_MOST_PLACES = 3


@dataclass(frozen=True)
class Edit:
    """One run of changed lines, with the line on each side: git conflicts when those change."""

    at: int
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]
    removed: tuple[bytes, ...]

    @property
    def telling(self) -> list[bytes]:
        """Its longest lines first, and those that it changes before its neighbours."""
        lines = sorted(self.old, key=lambda line: (line not in self.removed, -len(line.strip())))
        return [line.strip() for line in lines if len(line.strip()) >= _TELLING]


@dataclass(frozen=True)
class Case:
    to: Destination
    timeline: Timeline
    pin: str
    before: str  # the tree that the patch applies to

    def conflicts(self, patch: str, diff: Diff, paths: Sequence[str]) -> tuple[Conflict, ...]:
        found: dict[str, Conflict] = {}
        for file in diff.files:
            points = self.timeline.points([file.old_path])
            names = {
                commit: each.get(file.old_path, file.old_path) for commit, each in points.items()
            }
            for path in sorted({file.old_path, file.new_path, names[self.to.commit]}, reverse=True):
                if path in paths:
                    found[path] = self._explain(patch, file, path, names)
        # Such as a new file in a folder that upstream renamed.
        return tuple(found.get(path) or Conflict(path, patch) for path in paths or diff.paths)

    def _explain(self, patch: str, file: FileDiff, path: str, names: dict[str, str]) -> Conflict:
        edits = list(edits_of(file))
        entries = {commit: self._entry(commit, name) for commit, name in names.items()}
        now = self.to.objects.content(entries[self.to.commit])
        hit = [edit for edit in edits if not _has(now, edit.old) and not _has(now, edit.new)]
        steps = _changes(self._entry(self.pin, file.old_path), entries)
        key = ("culprits", self.pin, file.old_path, hit, steps)
        commits = self.to.memo.recall(key, list[str], lambda: self._culprits(file, hit, steps))
        lines = split_lines(
            self.to.objects.content(self.to.objects.entry(self.before, file.old_path))
        )
        moved: dict[str, list[Move]] = {}
        # With all its lines still there, the conflict may come from their moving within the file.
        for edit in hit or edits:
            name = definitions.enclosing(file.old_path, lines, edit.at)
            if name and not moved.get(name):
                moved[name] = self._moves(file.old_path, name, edit, [*steps][-1:])
        moves = tuple(move for each in moved.values() for move in each)
        return Conflict(path, patch, tuple(map(self.timeline.describe, commits)), moves)

    def _culprits(
        self, file: FileDiff, edits: list[Edit], steps: dict[str, Entry | None]
    ) -> list[str]:
        found = []
        old = self.to.objects.content(self._entry(self.pin, file.old_path))
        for commit, entry in steps.items():
            new = self.to.objects.content(entry)
            if any(_disturbs(edit, old, new) for edit in edits):
                found.append(commit)
            old = new
        return found or list(steps)

    def _moves(self, path: str, name: str, edit: Edit, last_step: list[str]) -> list[Move]:
        anchor = next(iter(edit.telling), b"")
        old, new = (split_lines(self._content(at, path)) for at in (self.pin, self.to.commit))
        here = definitions.find(path, new, name)
        if name in here and anchor in b"".join(new):
            passed = definitions.changed_places(path, old, new, name)
            return [Move(name, path, here[name], name)] * passed
        key = (self.pin, path, name, anchor, last_step)

        def new_places(other: str) -> dict[str, int]:
            """Those that the pin had as well are look-alikes."""
            now, then = (self._places(at, other, name, anchor) for at in (self.to.commit, self.pin))
            return {each: line for each, line in now.items() if each not in then}

        def search() -> list[str]:
            words = [name.rpartition(".")[2].encode(), *filter(None, [anchor])]
            others = self.to.repository.files_holding(
                self.to.commit, words, path.rpartition(".")[2]
            )
            return [other for other in others if new_places(other)]

        others = self.to.memo.recall(
            ("moved", *key), list[str], search, lambda old: all(map(new_places, old))
        )
        scored = [
            (
                (anchor in self._content(self.to.commit, other) and bool(anchor)) + (now == name),
                move,
            )
            for other in others
            for now, line in new_places(other).items()
            for move in [Move(name, other, line, now)]
        ]
        best = max((score for score, _ in scored), default=0)
        moves = [move for score, move in scored if score == best]
        # A method called `forward` in another class is no sign by itself.
        return moves if (best or "." not in name) and len(moves) <= _MOST_PLACES else []

    def _places(self, commit: str, path: str, name: str, anchor: bytes) -> dict[str, int]:
        """The definitions in a file that have this name, or that hold this line."""
        lines = split_lines(self._content(commit, path))
        holding = (at for at, line in enumerate(lines) if anchor and line.strip() == anchor)
        by_line = {definitions.enclosing(path, lines, at): at + 1 for at in holding}
        return {**{n: at for n, at in by_line.items() if n}, **definitions.find(path, lines, name)}

    def _entry(self, commit: str, path: str) -> Entry | None:
        return self.to.objects.entry(self.to.objects.tree_of(commit), path)

    def _content(self, commit: str, path: str) -> bytes:
        return self.to.objects.content(self._entry(commit, path))


def edits_of(file: FileDiff) -> Iterator[Edit]:
    for hunk in file.hunks:
        lines = [line for line in hunk.lines if not line.startswith(b"\\")]
        index, at = 0, hunk.start
        for is_context, group in groupby(lines, lambda line: line.startswith(b" ")):
            run = list(group)
            removed = tuple(line[1:] for line in run if line.startswith(b"-"))
            if not is_context:
                around = lines[max(index - 1, 0) : index + len(run) + 1]
                old, new = (tuple(e[1:] for e in around if e[:1] != mark) for mark in (b"+", b"-"))
                yield Edit(max(at - (not removed), 0), old, new, removed)
            index += len(run)
            at += len(run) if is_context else len(removed)


def _has(content: bytes, lines: tuple[bytes, ...]) -> int:
    return bool(lines) and (b"\n" + content + b"\n").count(b"\n" + b"".join(lines))


def _disturbs(edit: Edit, old: bytes, new: bytes) -> bool:
    if count := _has(old, edit.old):
        return _has(new, edit.old) < count
    return any(new.count(line) < old.count(line) for line in edit.telling)


def _changes(first: Entry | None, entries: dict[str, Entry | None]) -> dict[str, Entry | None]:
    """Only the states in which the file differs from the one before."""
    before = [first, *entries.values()]
    pairs = zip(entries.items(), before, strict=False)
    return {commit: entry for (commit, entry), earlier in pairs if entry != earlier}
