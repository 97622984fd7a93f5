"""The upstream states between a series' pin and its destination: commits, or releases."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from packaging.version import Version

from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.evidence.rebase_report import UpstreamState, short
from upstreamer.git import archives
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.landing import removals, rules
from upstreamer.rebase.landing.marks import Mark
from upstreamer.rebase.landing.net_change import Names, NetChange
from upstreamer.rebase.landing.rules import Fate
from upstreamer.upstream import releases
from upstreamer.workspace.pin import Pin

_RELEASES_BACK = 12  # how far to look from a git pin, which has no place among the releases


class Timeline(ABC):
    """Each state is named by a commit in the cached clone, even where it is a release."""

    start: str | None  # the last state that the pin already has, where that is known
    notes: list[str]
    _to: Destination

    @abstractmethod
    def points(self, paths: Iterable[str]) -> dict[str, Names]:
        """The states that may change these files, oldest first, and the destination last."""

    @abstractmethod
    def describe(self, commit: str) -> UpstreamState: ...

    @abstractmethod
    def just_before(self, commit: str) -> str | None:
        """The state that upstream had before this one, where that is known."""

    def fate(self, change: NetChange) -> Fate:
        """What upstream has done with a change, by the destination.

        The walk goes on from the last state that an earlier command reached on the same way.
        """
        memo, points = self._to.memo, self.points(change.files)
        order = list(points)
        earlier = dict(zip(order, (self.start, *order), strict=False))

        def key(count: int) -> tuple[object, ...]:
            way = self.start, self.just_before(order[0]), "".join(order[:count])
            return "fate", change.old, change.new, *way

        for done in range(len(order), 0, -1):
            if known := memo.get(key(done), tuple[Fate, bool]):
                fate, moved_away = known
                break
        else:
            there = self.start is not None and change.is_there(self.start, {})
            done, fate, moved_away = 0, Fate(always_there=there), False

        def lands(commit: str) -> bool:
            nonlocal moved_away
            state, before = (commit, points[commit]), earlier[commit]
            if not change.is_there(*state):
                moved_away = moved_away and change.merge_changes_nothing(*state)
                return False
            if not change.only_removes:
                return True
            # Lines that moved to another file look removed in every later state, so remember it.
            moved_away = (
                moved_away
                or removals.moved_to_other_file(self._to, change, self.just_before(commit), commit)
                or removals.was_copied(self._to, change, commit)
            )
            if moved_away or before is None:
                return not moved_away
            return not removals.moved_within_file(change, (before, points.get(before, {})), state)

        def is_intact(commit: str) -> bool:
            return change.is_intact(commit, points[commit])

        def is_taken_back(commit: str, landed: str | None) -> bool:
            says_so = landed is not None and self._says_undone(commit, landed)
            return says_so or change.applies_again(commit, points[commit])

        # A later way passes the destination only if that changed the files, so stop before it too.
        for count in (len(order) - 1, len(order)):
            if count > done:
                fate = rules.follow(fate, order[done:count], lands, is_intact, is_taken_back)
                memo.put(key(count), (fate, moved_away))
                done = count
        return fate

    def landed_in(self, change: NetChange, commit: str) -> str:
        """The commit id or version to report, for a change that was first seen in this state."""
        return self.describe(commit).id

    def last_commit_with_mark(
        self, marks: Sequence[Mark], paths: Iterable[str]
    ) -> tuple[UpstreamState, Mark] | None:
        """The last commit that shares one of these marks, and which."""
        return None

    def _says_undone(self, commit: str, landed: str) -> bool:
        return False


def timeline(to: Destination, pin: Pin, pin_commit: str, whole: NetChange) -> Timeline:
    if to.pin.file:
        return ReleaseTimeline(to, pin, pin_commit, whole)
    origin = to.origin_of(pin) if pin.file else pin_commit
    return CommitTimeline(
        to, to.history.first_after(origin) if origin else _guess_first(to, pin, whole)
    )


class CommitTimeline(Timeline):
    def __init__(self, to: Destination, first: int) -> None:
        self._to = to
        self._history = to.history
        self._first = first
        self._is_shallow = to.repository.is_shallow
        self.start = self._history.commits[first - 1] if first else None
        self.notes = []

    def points(self, paths: Iterable[str]) -> dict[str, Names]:
        history = self._history
        steps: dict[int, dict[str, str]] = {}
        for path in paths:
            for at, name in history.touching(path, self._first):
                steps.setdefault(at, {})[path] = name
        steps.setdefault(len(history.commits) - 1, {})
        points: dict[str, Names] = {}
        names: dict[str, str] = {}
        for at in sorted(steps):
            names = {path: name for path, name in {**names, **steps[at]}.items() if path != name}
            points[history.commits[at]] = names
        return points

    def describe(self, commit: str) -> UpstreamState:
        return UpstreamState(commit, self._history.step(self._history.position[commit]).subject)

    def landed_in(self, change: NetChange, commit: str) -> str:
        history, points = self._history, self.points(change.files)
        at, names = history.position[commit], points[commit]
        if at == 0 and self._is_shallow:
            self.notes.append(
                f"the source is shallow, so it may have landed before {short(commit)}"
            )
        # A file that was deleted, and added elsewhere later, changes in commits `points` skips.
        passed = [history.position[point] + 1 for point in points if history.position[point] < at]
        low = max(passed, default=min(self._first, at))
        if at > low and change.merge_changes_nothing(history.commits[at - 1], names):
            at = bisect_left(
                history.commits, True, low, at, key=lambda c: change.merge_changes_nothing(c, names)
            )
        commit = history.commits[at]
        return next(
            (part for part in history.merged_by(commit) if change.is_there(part, names)), commit
        )

    def last_commit_with_mark(
        self, marks: Sequence[Mark], paths: Iterable[str]
    ) -> tuple[UpstreamState, Mark] | None:
        history = self._history
        touching = {at for path in paths for at, _ in history.touching(path, self._first)}
        for mark in marks:
            positions = history.marked(mark, self._first)
            if positions := [at for at in positions if at in touching or mark.is_rare]:
                return self.describe(history.commits[max(positions)]), mark
        return None

    def just_before(self, commit: str) -> str | None:
        at = self._history.position[commit]
        return self._history.commits[at - 1] if at else None

    def _says_undone(self, commit: str, landed: str) -> bool:
        step, taken = (
            self._history.step(self._history.position[point]) for point in (commit, landed)
        )
        commits = (landed, *self._history.merged_by(landed)) if step.reverted_commits else ()
        names_it = any(part.startswith(tuple(step.reverted_commits)) for part in commits)
        return names_it or any(mark in taken.marks for mark in step.reverted_marks)


def _guess_first(to: Destination, release: Pin, whole: NetChange) -> int:
    """Where a release lies in git history: where its files were the same, or else by its date."""
    history, repository = to.history, to.repository
    by_date = bisect_right(
        history.dates, archives.packed_at(releases.fetch(to.context.cache, release))
    )
    blobs = {path: old[1] for path, (old, _) in whole.files.items() if old}
    steps = sorted({at for path in blobs for at, _ in history.touching(path, 0)})

    def is_alike(at: int) -> bool:
        tree = repository.tree_of(history.commits[at])
        return all((repository.entry(tree, path) or ("", ""))[1] == blobs[path] for path in blobs)

    if alike := list(filter(is_alike, steps)):
        return 1 + max((at for at in alike if at < by_date), default=alike[0])
    # A release is packed after it is cut, so the change may have landed before its date.
    for at in reversed([at for at in steps if at < by_date]):
        if not whole.deciding_part.is_there(history.commits[at], {}):
            return at + 1
    return 0


class ReleaseTimeline(Timeline):
    def __init__(self, to: Destination, pin: Pin, pin_commit: str, whole: NetChange) -> None:
        self._to = to
        self.notes = []
        self._versions = {to.commit: Version(str(to.pin.version))}  # newest first
        if pin.file:
            self._from_release(Version(str(pin.version)), pin_commit)
        else:
            self._from_git(pin_commit, whole)

    def points(self, paths: Iterable[str]) -> dict[str, Names]:
        names = {path: path for path in paths}
        points: dict[str, Names] = {}
        for commit in reversed(self._versions):
            if before := self.just_before(commit):
                names = {path: self._renamed(name, before, commit) for path, name in names.items()}
            points[commit] = {path: name for path, name in names.items() if path != name}
        return points

    def just_before(self, commit: str) -> str | None:
        newest_first = [*self._versions, self.start]
        return newest_first[newest_first.index(commit) + 1]

    def describe(self, commit: str) -> UpstreamState:
        return UpstreamState(str(self._versions[commit]), "a release")

    def _renamed(self, path: str, before: str, after: str) -> str:
        to = self._to
        old, new = to.repository.tree_of(before), to.repository.tree_of(after)
        if to.repository.entry(new, path) or not to.repository.entry(old, path):
            return path
        return to.memo.recall(
            ("renamed", old, new, path),
            str,
            lambda: to.repository.renames(old, new).get(path, path),
        )

    def _from_release(self, pinned: Version, pin_commit: str) -> None:
        goal = self._versions[self._to.commit]
        self.start = pin_commit if pinned <= goal else self._to.commit
        if pinned < goal:
            for version in self._earlier(pinned.is_prerelease):
                if version > pinned:
                    self._add(version)

    def _from_git(self, pin_commit: str, whole: NetChange) -> None:
        """Go back to a release that lacks the change, or that is older than the pin."""
        to, paths = self._to, [path for path, (old, _) in whole.files.items() if old]
        self.start, fix = None, whole.deciding_part
        known = to.repository.earlier_blobs(pin_commit, paths)

        def is_start(commit: str) -> bool:
            entries = (to.repository.entry(to.repository.tree_of(commit), path) for path in paths)
            is_older = bool(paths) and all(entry and entry[1] in known for entry in entries)
            return is_older or fix.applies_again(commit, {})

        if is_start(to.commit):
            self.start = to.commit
            return
        for version in self._earlier(False)[:_RELEASES_BACK]:
            if (commit := self._add(version)) and is_start(commit):
                del self._versions[commit]
                self.start = None if fix.is_there(commit, {}) else commit
                return
        if not fix.is_there(to.commit, {}):  # these releases may all be older than the pin
            self._versions = {to.commit: self._versions[to.commit]}

    def _earlier(self, prereleases: bool) -> list[Version]:
        goal = self._versions[self._to.commit]
        return [
            version
            for version in reversed(self._to.versions)
            if version < goal and (prereleases or goal.is_prerelease or not version.is_prerelease)
        ]

    def _add(self, version: Version) -> str | None:
        try:
            commit = self._to.release(version)
        except (InputError, UnavailableError) as error:
            self.notes.append(f"release {version} was not searched: {error.message}")
            return None
        self._versions[commit] = version
        return commit
