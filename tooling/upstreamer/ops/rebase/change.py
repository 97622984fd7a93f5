"""The net change of some patches, and how it fits one upstream state."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from functools import cached_property
from typing import TypeVar

from upstreamer.adapters.git.objects import Entry
from upstreamer.base import files
from upstreamer.model.landing import Fit
from upstreamer.model.shipping import is_auxiliary, is_source
from upstreamer.ops.rebase.destination import Destination

Names = Mapping[str, str]  # what upstream has renamed some of the files to
Lines = Counter[bytes]
T = TypeVar("T")
_WORD = re.compile(rb"\w")


class Change:
    def __init__(self, to: Destination, old: str, new: str, unseen: set[str]) -> None:
        """`unseen` files are left out, since no state that is searched could show them."""
        self._to, self._objects = to, to.objects
        every = to.objects.changes(old, new)
        self.files = {path: pair for path, pair in every.items() if path not in unseen}
        left_out = {path: every[path][0] for path in every if path not in self.files}
        self.old, self.new = old, to.objects.edited(new, left_out)

    @cached_property
    def lines(self) -> dict[str, tuple[Lines, Lines]]:
        """Each file's lines before and after, without their order and without blank ones."""
        return {
            path: (self._count(old), self._count(new)) for path, (old, new) in self.files.items()
        }

    def holds(self, commit: str, names: Names) -> bool:
        """Whether merging it there changes nothing."""

        def compute() -> bool:
            now = self._entries(commit, names)
            untouched = any(now[path] == old is not None for path, (old, _) in self.files.items())
            return (
                not untouched
                and self.may_hold(commit, names)
                and self.fit(commit, names) == "holds"
            )

        return self._recall("holds", commit, names, compute, bool)

    def may_hold(self, commit: str, names: Names) -> bool:
        """Whether the lines that it adds are there. This rules out most commits without a merge."""

        def compute() -> bool:
            for path, entry in self._entries(commit, names).items():
                # A file that is gone may have been renamed in a way that only a merge sees.
                if entry or self.files[path][0] is None:
                    content = self._objects.content(entry)
                    if not all(line in content for line in self._added[path]):
                        return False
            return True

        return self._recall("may-hold", commit, names, compute, bool)

    def fit(self, commit: str, names: Names) -> Fit:
        moves = {
            path: name
            for path, name in names.items()
            if self.files[path][1] and name not in self.files
        }
        old, new = (
            self._objects.edited(
                tree,
                {
                    **dict.fromkeys(moves),
                    **{name: self.files[path][side] for path, name in moves.items()},
                },
            )
            for side, tree in enumerate((self.old, self.new))
        )
        ours = self._objects.tree_of(commit)
        merged = self._to.merger.merge(old, ours, new).tree
        return "conflicts" if merged is None else "holds" if merged == ours else "applies"

    def is_undone(self, commit: str, names: Names) -> bool:
        """For a change that was there: whether any of it has been taken back."""

        def compute() -> bool:
            fit = self.fit(commit, names)
            if fit != "conflicts":
                return fit == "applies"
            # Edits to one file must not hide that the fix in another was reverted.
            now = self._entries(commit, names)
            main = [path for path in now if not is_auxiliary(path)] or list(now)
            if any(self._is_restored(path, now[path]) for path in main):
                return True
            if any(self._has_old_hunk(path, now[path]) for path in main):
                return True
            # Added lines also leave a single file when upstream reworks a change that it keeps.
            return all(self._applies_again(path, now[path]) for path in main)

        return self._recall("undone", commit, names, compute, bool)

    def footprint(self, commit: str, names: Names) -> str:
        """Stays the same while upstream adds and removes none of the lines that this changes."""

        def compute() -> str:
            parts: list[object] = []
            for path, entry in self._entries(commit, names).items():
                (old, new), now = self.lines[path], self._count(entry)
                changed = sorted((old - new) + (new - old))
                # A change that only moves lines or sets a mode leaves no such trace.
                parts += [entry and entry[0], [now[line] for line in changed] or entry]
            return files.short_hash(*parts)

        return self._recall("footprint", commit, names, compute, str)

    def is_only_moved(self, earlier: tuple[str, Names], later: tuple[str, Names]) -> bool:
        """Whether it only removes lines, and the later state has as many of each as the earlier.

        To a merge, a line that upstream moved looks just like one that it removed.
        """
        if any(self._added.values()):
            return False
        was, now = (self._entries(*state) for state in (earlier, later))
        stays = []
        for path, (old, new) in self.lines.items():
            before, after = self._count(was[path]), self._count(now[path])
            stays += [after[line] >= before[line] > 0 for line in old - new]
        return bool(stays) and all(stays)

    def went_elsewhere(self, earlier: str | None, later: str) -> bool:
        """Whether it only removes lines, and other files gained at least half of them in a step.

        Code that moves is often indented anew and partly edited, so not every line has to match.
        Without an earlier state, the step starts at the pin.
        """
        if any(self._added.values()):
            return False
        objects = self._objects

        def compute() -> bool:
            own = [path for path in self.files if is_source(path)]
            gone = (self.lines[path][0] - self.lines[path][1] for path in own or self.files)
            removed = {line.strip() for lines in gone for line in lines if _WORD.search(line)}
            was, now = objects.tree_of(earlier) if earlier else self.old, objects.tree_of(later)
            old_names = {new: old for old, new in self._to.repository.renames(was, now).items()}
            gained: set[bytes] = set()
            for path, (_, entry) in objects.changes(was, now).items():
                if is_source(path) or not own:
                    before, after = (
                        Counter(map(bytes.strip, objects.content(each).split(b"\n")))
                        for each in (objects.entry(was, old_names.get(path, path)), entry)
                    )
                    gained.update(line for line in removed if after[line] > before[line])
            return bool(gained) and 2 * len(gained) >= len(removed)

        return self._to.memo.recall(("went", self.old, self.new, earlier, later), bool, compute)

    def builds_on(self, earlier: "Change") -> bool:
        """Whether it removes a line that `earlier` adds, or the other way round."""
        for path in self.files.keys() & earlier.files.keys():
            (old, new), (first, second) = self.lines[path], earlier.lines[path]
            if (old - new) & (second - first) or (new - old) & (first - second):
                return True
            if None in (*self.files[path], *earlier.files[path]):
                return True
        return False

    @cached_property
    def _added(self) -> dict[str, list[bytes]]:
        return {path: list(new - old) for path, (old, new) in self.lines.items()}

    def _is_restored(self, path: str, entry: Entry | None) -> bool:
        if entry is None or entry == self.files[path][0]:
            return entry is not None
        (old, new), now = self.lines[path], self._count(entry)
        back = [now[line] >= old[line] for line in old - new]
        return bool(back) and all(back) and all(now[line] <= old[line] for line in new - old)

    def _has_old_hunk(self, path: str, entry: Entry | None) -> bool:
        """Whether some run of lines that it replaces is back, between the same two neighbours.

        A line that it only removes proves less: an import, say, comes back for other reasons.
        """
        (before, after), counts = self.lines[path], self._count(entry)
        back = {line for line in before - after if counts[line] > after[line]}
        if not back:
            return False
        old, new, now = (self._objects.content(each) for each in (*self.files[path], entry))
        lines = old.split(b"\n")
        for tag, first, end, _, _ in SequenceMatcher(None, lines, new.split(b"\n")).get_opcodes():
            if tag == "replace" and back.intersection(lines[first:end]):
                hunk = b"\n".join(lines[max(first - 1, 0) : end + 1])
                if now.count(hunk) >= old.count(hunk) > new.count(hunk):
                    return True
        return False

    def _applies_again(self, path: str, entry: Entry | None) -> bool:
        """Whether a file has none of the lines added to it, and would take them cleanly."""
        (old, new), now = self.lines[path], self._count(entry)
        if entry is None or not new - old or any(now[line] > old[line] for line in new - old):
            return False
        base, theirs = (self._objects.only(tree, [path]) for tree in (self.old, self.new))
        ours = self._objects.edited(base, {path: entry})
        return self._to.merger.merge(base, ours, theirs).tree not in (None, ours)

    def _entries(self, commit: str, names: Names) -> dict[str, Entry | None]:
        tree = self._objects.tree_of(commit)
        return {
            path: self._objects.entry(tree, names.get(path, path) if new else path)
            for path, (_, new) in self.files.items()
        }

    def _count(self, entry: Entry | None) -> Lines:
        return Counter(filter(bytes.strip, self._objects.content(entry).split(b"\n")))

    def _recall(
        self, what: str, commit: str, names: Names, compute: Callable[[], T], kind: type[T]
    ) -> T:
        key = (what, self.old, self.new, commit, sorted(names.items()))
        return self._to.memo.recall(key, kind, compute)
