"""The upstream states between a series' pin and its destination: commits, or releases."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from packaging.version import Version

from upstreamer.adapters import archives, releases
from upstreamer.model import landing
from upstreamer.model.errors import InputError, UnavailableError
from upstreamer.model.landing import Fate
from upstreamer.model.pin import Pin
from upstreamer.model.rebase import Culprit, short
from upstreamer.ops.rebase.change import Change, Names
from upstreamer.ops.rebase.destination import Destination

_RELEASES_BACK = 12  # how far to look from a git pin, which has no place among the releases


class Timeline(ABC):
    start: str | None  # the last state that the pin already has, where that is known
    notes: list[str]

    @abstractmethod
    def points(self, paths: Iterable[str]) -> dict[str, Names]:
        """The states that may change these files, oldest first, and the destination last."""

    @abstractmethod
    def describe(self, commit: str) -> Culprit: ...

    def fate(self, change: Change) -> Fate:
        points = self.points(change.files)
        last, standing = next(reversed(points)), set()

        def undone(commit: str, landed: str | None) -> bool:
            # Most later commits edit other parts of the files, and need no merge.
            footprint = change.footprint(commit, points[commit])
            if (footprint not in standing or commit == last) and change.is_undone(
                commit, points[commit]
            ):
                return True
            standing.add(footprint)
            return self._says_undone(commit, landed) and not change.holds(commit, points[commit])

        earlier = dict(zip(points, (self.start, *points), strict=False))
        elsewhere = False

        def lands(commit: str) -> bool:
            nonlocal elsewhere
            state, before = (commit, points[commit]), earlier[commit]
            if not change.holds(*state):
                elsewhere = False
                return False
            # Once its lines are in another file, no later state of these files says they are gone.
            elsewhere = elsewhere or change.went_elsewhere(
                self._just_before(commit, before), commit
            )
            return not elsewhere and not (
                before and change.is_only_moved((before, points.get(before, {})), state)
            )

        there = self.start is not None and change.holds(self.start, {})
        return landing.follow(there, points, lands, undone)

    def landed_in(self, change: Change, commit: str) -> str:
        return self.describe(commit).id

    def namesake(self, marks: Sequence[str], paths: Iterable[str]) -> tuple[Culprit, str] | None:
        """The last commit that shares one of these marks, and which."""
        return None

    def _just_before(self, commit: str, earlier_point: str | None) -> str | None:
        return earlier_point

    def _says_undone(self, commit: str, landed: str | None) -> bool:
        return False


def timeline(to: Destination, pin: Pin, pin_commit: str, whole: Change) -> Timeline:
    if to.pin.file:
        return Releases(to, pin, pin_commit, whole)
    origin = to.origin_of(pin) if pin.file else pin_commit
    return Commits(to, to.history.first_after(origin) if origin else _guess_first(to, pin, whole))


class Commits(Timeline):
    def __init__(self, to: Destination, first: int) -> None:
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

    def describe(self, commit: str) -> Culprit:
        return Culprit(commit, self._history.step(self._history.position[commit]).subject)

    def landed_in(self, change: Change, commit: str) -> str:
        history, points = self._history, self.points(change.files)
        at, names = history.position[commit], points[commit]
        if at == 0 and self._is_shallow:
            self.notes.append(
                f"the source is shallow, so it may have landed before {short(commit)}"
            )
        # A file that was deleted, and added elsewhere later, changes in commits that were passed.
        passed = [history.position[each] + 1 for each in points if history.position[each] < at]
        low = max(passed, default=min(self._first, at))
        if at > low and change.holds(history.commits[at - 1], names):
            at = bisect_left(history.commits, True, low, at, key=lambda c: change.holds(c, names))
        commit = history.commits[at]
        return next(
            (each for each in history.merged_by(commit) if change.holds(each, names)), commit
        )

    def namesake(self, marks: Sequence[str], paths: Iterable[str]) -> tuple[Culprit, str] | None:
        history = self._history
        touching = {at for path in paths for at, _ in history.touching(path, self._first)}
        for mark in marks:
            found = history.marked(mark, self._first)
            if found := [at for at in found if at in touching or landing.is_telling(mark)]:
                return self.describe(history.commits[max(found)]), mark
        return None

    def _just_before(self, commit: str, earlier_point: str | None) -> str | None:
        at = self._history.position[commit]
        return self._history.commits[at - 1] if at else None

    def _says_undone(self, commit: str, landed: str | None) -> bool:
        if landed is None:
            return False
        step, taken = (
            self._history.step(self._history.position[each]) for each in (commit, landed)
        )
        return any(landed.startswith(each) or each in taken.marks for each in step.undoes)


def _guess_first(to: Destination, release: Pin, whole: Change) -> int:
    """Where a release lies in git history: where its files were the same, or else by its date."""
    history, objects = to.history, to.objects
    by_date = bisect_right(
        history.dates, archives.packed_at(releases.fetch(to.context.cache, release))
    )
    blobs = {path: old[1] for path, (old, _) in whole.files.items() if old}
    steps = sorted({at for path in blobs for at, _ in history.touching(path, 0)})

    def is_alike(at: int) -> bool:
        tree = objects.tree_of(history.commits[at])
        return all((objects.entry(tree, path) or ("", ""))[1] == blobs[path] for path in blobs)

    if alike := list(filter(is_alike, steps)):
        return 1 + max((at for at in alike if at < by_date), default=alike[0])
    # A release is packed after it is cut, so the change may have landed before its date.
    for at in reversed([at for at in steps if at < by_date]):
        if not whole.holds(history.commits[at], {}):
            return at + 1
    return 0


class Releases(Timeline):
    def __init__(self, to: Destination, pin: Pin, pin_commit: str, whole: Change) -> None:
        self._to = to
        self.notes = []
        self._versions = {to.commit: Version(str(to.pin.version))}  # newest first
        if pin.file:
            self._from_release(Version(str(pin.version)), pin_commit)
        else:
            self._from_git(pin_commit, whole)

    def points(self, paths: Iterable[str]) -> dict[str, Names]:
        return {commit: {} for commit in reversed(self._versions)}

    def describe(self, commit: str) -> Culprit:
        return Culprit(str(self._versions[commit]), "a release")

    def _from_release(self, pinned: Version, pin_commit: str) -> None:
        goal = self._versions[self._to.commit]
        self.start = pin_commit if pinned <= goal else self._to.commit
        if pinned < goal:
            for version in self._earlier(pinned.is_prerelease):
                if version > pinned:
                    self._add(version)

    def _from_git(self, pin_commit: str, whole: Change) -> None:
        """Go back to a release that lacks the change, or that is older than the pin."""
        to, paths = self._to, [path for path, (old, _) in whole.files.items() if old]
        self.start = None
        known = to.repository.earlier_blobs(pin_commit, paths)

        def is_start(commit: str) -> bool:
            entries = (to.objects.entry(to.objects.tree_of(commit), path) for path in paths)
            is_older = bool(paths) and all(entry and entry[1] in known for entry in entries)
            return is_older or whole.fit(commit, {}) == "applies"

        if is_start(to.commit):
            self.start = to.commit
            return
        for version in self._earlier(False)[:_RELEASES_BACK]:
            if (commit := self._add(version)) and is_start(commit):
                del self._versions[commit]
                self.start = None if whole.holds(commit, {}) else commit
                return
        if not whole.holds(to.commit, {}):  # these releases may all be older than the pin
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
