"""Why a patch conflicts: the upstream commits that changed its lines, and where its code went."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from posixpath import splitext

from msgspec import Struct

from upstreamer.adapters.git.objects import Changes, Entry
from upstreamer.model.definitions import TELLING, Outline
from upstreamer.model.diff import Diff, FileDiff
from upstreamer.model.rebase import Conflict, Move
from upstreamer.ops.rebase.destination import Destination
from upstreamer.ops.rebase.timelines import Timeline

_ALIKE = 0.5  # the share of its lines that a function keeps under another name
_MOST_PLACES = 3
_STUB_LINES = 3  # what is left of a function that only calls its successor
_outline = lru_cache(maxsize=512)(Outline)


class _Found(Struct):
    moves: list[Move]
    files: list[Entry | None]


@dataclass(frozen=True)
class Edit:
    """One run of changed lines, with the line on each side: git conflicts when those change."""

    at: int
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]
    removed: tuple[bytes, ...]

    @property
    def adds_at_top_level(self) -> bool:
        """As a new function does, which is no part of the one above it."""
        added = [line for line in self.new if line not in self.old and line.strip()]
        return not self.removed and bool(added) and not added[0][:1].isspace()

    @property
    def telling(self) -> list[bytes]:
        """Its longest lines first, and those that it changes before its neighbours."""
        lines = sorted(self.old, key=lambda line: (line not in self.removed, -len(line.strip())))
        return [line.strip() for line in lines if len(line.strip()) >= TELLING]


@dataclass(frozen=True)
class Case:
    to: Destination
    timeline: Timeline
    pin: str
    before: str  # the tree that the patch applies to

    @cached_property
    def _upstream_changes(self) -> Changes:
        return self.to.objects.changes(self.to.objects.tree_of(self.pin), self.to.tree)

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
        before = self.to.objects.entry(self.before, file.old_path)
        outline = _outline(file.old_path, self.to.objects.content(before))
        # With all its lines still there, the conflict may come from their moving within the file.
        inside = (edit for edit in hit or edits if not edit.adds_at_top_level)
        functions = dict.fromkeys(filter(None, (outline.enclosing(edit.at) for edit in inside)))
        moves = tuple(
            move for name in functions for move in self._moves(file.old_path, name, [*steps][-1:])
        )
        gone = before is not None and entries[self.to.commit] is None
        return Conflict(path, patch, tuple(map(self.timeline.describe, commits)), moves, gone)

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

    def _moves(self, path: str, name: str, last_step: list[str]) -> list[Move]:
        """Searched again only once the old file or the new one has changed."""

        def with_files(moves: list[Move]) -> _Found:
            return _Found(moves, [self._entry(self.to.commit, move.path) for move in moves])

        return self.to.memo.recall(
            ("moved", self.pin, path, name, last_step),
            _Found,
            lambda: with_files(self._search(path, name)),
            lambda found: found == with_files(found.moves),
        ).moves

    def _search(self, path: str, name: str) -> list[Move]:
        """A new definition with the same name, or else one with most of the same lines."""
        objects = self.to.objects
        old, new = (_outline(path, self._content(at, path)) for at in (self.pin, self.to.commit))
        body, outermost = old.bodies[name], name.partition(".")[0].encode()
        is_stub = len(new.bodies[name]) <= min(_STUB_LINES, len(body) // 2)
        if name in new.starts and not (body and is_stub):
            return [Move(name, path, new.starts[name], name)] * new.has_passed_another(old, name)
        words = [b"def " + outermost, b"class " + outermost, *sorted(sorted(body), key=len)[-3:]]
        scored: defaultdict[float, list[Move]] = defaultdict(list)
        for other, pair in self._upstream_changes.items():
            if splitext(other)[1] != splitext(path)[1]:
                continue
            content = objects.content(pair[1])
            if not any(word in content for word in words):
                continue
            look_alikes, there = (_outline(other, objects.content(entry)) for entry in pair)
            for found in there.starts.keys() - look_alikes.starts.keys():
                share = len(body & there.bodies[found]) / max(len(body), 2)
                if found == name or share >= _ALIKE:
                    move = Move(name, other, there.starts[found], found)
                    scored[share + _ALIKE * (found == name)].append(move)
        best = sorted(scored[max(scored, default=0)], key=lambda move: (move.path, move.line))
        return best if len(best) <= _MOST_PLACES else []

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
