"""Why a patch conflicts: the upstream commits that changed its lines, and where its code went."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from posixpath import basename, splitext

from msgspec import Struct

from upstreamer.evidence.rebase_report import Conflict, Move, UpstreamState
from upstreamer.git.repository import Entry
from upstreamer.patches.diff import Diff, FileDiff, split_lines
from upstreamer.patches.outline import outline_of
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.landing.history import History
from upstreamer.rebase.landing.lines import differences, follow_span
from upstreamer.rebase.landing.timelines import Timeline
from upstreamer.workspace.pin import Pin

_ALIKE = 0.5  # the share of its lines that a function keeps under another name
_MOST_PLACES = 3
_STUB_LINES = 3  # what is left of a function that only calls its successor


class _Found(Struct):
    moves: list[Move]
    files: list[Entry | None]


class _Search(Struct):
    """The places in `tree` that a function may have gone to, each with its score."""

    tree: str
    places: list[tuple[float, Move]]


class _Followed(Struct, array_like=True):
    """Where some lines are after a change to their file, and whether it touched them."""

    spans: list[tuple[int, int]]
    touched: bool


@dataclass(frozen=True)
class Edit:
    """One run of changed lines, with the line on each side: git conflicts when those change."""

    at: int
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]
    removed: tuple[bytes, ...]
    span: range  # the lines that it removes and their two neighbours, even beyond the file

    @property
    def adds_at_top_level(self) -> bool:
        """As a new function does, which is no part of the one above it."""
        added = [line for line in self.new if line not in self.old and line.strip()]
        return not self.removed and bool(added) and not added[0][:1].isspace()


@dataclass(frozen=True)
class ConflictedPatch:
    to: Destination
    timeline: Timeline
    pin: str
    before: str  # the tree that the patch applies to
    pinned: Pin

    def conflicts(self, patch: str, diff: Diff, paths: Sequence[str]) -> tuple[Conflict, ...]:
        paths = list(dict.fromkeys(own for path in paths for own in self._real_paths(path, diff)))
        by_path: dict[str, Conflict] = {}
        for file in diff.files:
            points = self.timeline.points([file.old_path])
            names = {
                commit: names_there.get(file.old_path, file.old_path)
                for commit, names_there in points.items()
            }
            for path in sorted({file.old_path, file.new_path, names[self.to.commit]}, reverse=True):
                if path in paths:
                    by_path[path] = self._explain(patch, file, path, names)
        return tuple(by_path.get(path) or Conflict(path, patch) for path in paths or diff.paths)

    def _real_paths(self, path: str, diff: Diff) -> list[str]:
        """Git makes up a path for a file that is in a folder's way, as `NAME~SIDE`, and for a new
        file in a folder that upstream renamed. Name the files that the user knows instead."""
        for name in (path, path.rpartition("~")[0]):
            trees = (self.to.tree, self.before)
            if name in diff.paths or any(self.to.repository.entry(tree, name) for tree in trees):
                return [name]
        return [own for own in diff.paths if basename(own) == basename(path)]

    def _explain(self, patch: str, file: FileDiff, path: str, names: dict[str, str]) -> Conflict:
        edits = list(edits_of(file))
        entries = {commit: self._entry(commit, name) for commit, name in names.items()}
        now = self.to.repository.content(entries[self.to.commit])
        hit = [edit for edit in edits if not _has(now, edit.old) and not _has(now, edit.new)]
        before = self.to.repository.entry(self.before, file.old_path)
        # A new, deleted or binary file conflicts as a whole.
        spans = [] if file.creates or file.deletes else [edit.span for edit in hit or edits]
        commits = (
            *self._only_in_pin(file.old_path, before, spans),
            *self._only_in_destination(file.old_path, before, spans, entries),
        )
        # With all its lines still there, the conflict may come from their moving within the file.
        inside = [edit.at for edit in hit or edits if not edit.adds_at_top_level]
        functions = self._functions_at(file.old_path, before, inside)
        latest = entries[self.to.commit]
        moves = tuple(
            move for name in functions for move in self._moves(file.old_path, name, latest)
        )
        gone = before is not None and entries[self.to.commit] is None
        return Conflict(path, patch, commits, moves, gone)

    def _functions_at(self, path: str, entry: Entry | None, lines: list[int]) -> list[str]:
        def compute() -> list[str]:
            outline = outline_of(path, self.to.repository.content(entry))
            return list(dict.fromkeys(filter(None, map(outline.enclosing, lines))))

        return self.to.memo.recall(("functions", path, entry, lines), list[str], compute)

    def _only_in_destination(
        self, path: str, before: Entry | None, spans: list[range], entries: dict[str, Entry | None]
    ) -> list[UpstreamState]:
        """The commits or releases on the way to the destination that touched these lines."""
        start = self.timeline.start
        # Without a start, nothing shows what the first state changed.
        first = self._entry(start, path) if start else next(iter(entries.values()))
        versions: dict[str | None, Entry | None] = {None: first}
        versions.update(entries.items())
        return [
            self.timeline.describe(commit) for commit in self._touching(before, spans, versions)
        ]

    def _only_in_pin(
        self, path: str, before: Entry | None, spans: list[range]
    ) -> list[UpstreamState]:
        """On the way back to an older commit or another branch, those that are left behind."""
        to, pin = self.to, self.pinned.identity
        if self.pinned.file or to.pin.file or self.timeline.start == pin:
            return []
        history = History(to.repository, to.memo, pin)
        # Backwards, so each commit goes with the file as it was before that commit.
        versions: dict[str | None, Entry | None] = {None: self._entry(pin, path)}
        for at in reversed(range(max(history.first_after(to.commit), 1), len(history.commits))):
            if path in (step := history.step(at)).paths:
                path = next((old for old, new in step.renames.items() if new == path), path)
                versions[history.commits[at]] = self._entry(history.commits[at - 1], path)
        return [
            UpstreamState(commit, history.step(history.position[commit]).subject)
            for commit in reversed(self._touching(before, spans, versions))
        ]

    def _touching(
        self, before: Entry | None, spans: list[range], versions: dict[str | None, Entry | None]
    ) -> list[str]:
        """Follow some lines of `before` through versions of its file, and name each version that
        touched them, or without any lines, each that changed the file. None names no version."""
        culprits, followed = [], spans
        for (commit, new), old in zip(versions.items(), (before, *versions.values()), strict=False):
            touched = old != new and not spans
            if old != new and any(followed):
                follow = partial(self._follow, followed, old, new)
                step = self.to.memo.recall(("followed", followed, old, new), _Followed, follow)
                followed, touched = [range(*span) for span in step.spans], step.touched
            if commit and touched:
                culprits.append(commit)
        return culprits

    def _follow(self, spans: list[range], *versions: Entry | None) -> _Followed:
        old, new = (split_lines(self.to.repository.content(entry)) for entry in versions)
        changes = differences(old, new)
        results = [follow_span(span, changes, new) for span in spans]
        touched = any(is_hit for _, is_hit in results)
        return _Followed([(span.start, span.stop) for span, _ in results], touched)

    def _moves(self, path: str, name: str, latest: Entry | None) -> list[Move]:
        """Searched again only once the old file or the new one has changed."""

        def with_files(moves: list[Move]) -> _Found:
            return _Found(moves, [self._entry(self.to.commit, move.path) for move in moves])

        return self.to.memo.recall(
            ("moved", self.pin, path, name, latest),
            _Found,
            lambda: with_files(self._search(path, name)),
            lambda remembered: remembered == with_files(remembered.moves),
        ).moves

    def _search(self, path: str, name: str) -> list[Move]:
        """A new definition with the same name, or else one with most of the same lines."""
        old, new = (outline_of(path, self._content(at, path)) for at in (self.pin, self.to.commit))
        body = old.bodies[name]
        is_stub = len(new.bodies[name]) <= min(_STUB_LINES, len(body) // 2)
        if name in new.starts and not (body and is_stub):
            has_moved = new.has_passed_another(old, name)
            return [Move(name, path, new.starts[name], name)] if has_moved else []
        places = self._places(path, name, body)
        top = max((score for score, _ in places), default=0)
        best = [move for score, move in places if score == top]
        best.sort(key=lambda move: (move.path, move.line))
        return best if len(best) <= _MOST_PLACES else []

    def _places(self, path: str, name: str, body: set[bytes]) -> list[tuple[float, Move]]:
        """Only the files that have changed since the last search are read."""
        repository, key = self.to.repository, ("places", self.pin, path, name)
        last = self.to.memo.get(key, _Search)
        if last is None or not repository.has(last.tree):
            last = _Search(repository.tree_of(self.pin), [])
        changes = repository.changes(last.tree, self.to.tree)
        places = [(score, move) for score, move in last.places if move.path not in changes]
        outermost, ending = name.partition(".")[0].encode(), splitext(path)[1]
        words = [b"def " + outermost, b"class " + outermost, *sorted(sorted(body), key=len)[-3:]]
        for other, (_, entry) in changes.items():
            if splitext(other)[1] != ending:
                continue
            content = repository.content(entry)
            if not any(word in content for word in words):
                continue
            at_pin, there = (
                outline_of(other, self._content(self.pin, other)),
                outline_of(other, content),
            )
            for candidate in there.starts.keys() - at_pin.starts.keys():
                share = len(body & there.bodies[candidate]) / max(len(body), 2)
                if candidate == name or share >= _ALIKE:
                    move = Move(name, other, there.starts[candidate], candidate)
                    places.append((share + _ALIKE * (candidate == name), move))
        self.to.memo.put(key, _Search(self.to.tree, places))
        return places

    def _entry(self, commit: str, path: str) -> Entry | None:
        return self.to.entry(commit, path)

    def _content(self, commit: str, path: str) -> bytes:
        return self.to.repository.content(self._entry(commit, path))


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
                span = range(at - 1, at + len(removed) + 1)
                yield Edit(max(at - (not removed), 0), old, new, removed, span)
            index += len(run)
            at += len(run) if is_context else len(removed)


def _has(content: bytes, lines: tuple[bytes, ...]) -> int:
    return bool(lines) and (b"\n" + content + b"\n").count(b"\n" + b"".join(lines))
