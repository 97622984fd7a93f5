"""The net change of some patches, and how it fits one upstream state."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Literal, TypeVar

from upstreamer.git.repository import Changes, Entry
from upstreamer.patches.file_kinds import affects_library
from upstreamer.rebase.destination import Destination
from upstreamer.rebase.landing.lines import has_word, is_distinctive, lines_left

# What merging a change into one upstream state does: nothing, something, or a conflict.
Fit = Literal["holds", "applies", "conflicts"]
Names = Mapping[str, str]  # what upstream has renamed some of the files to
Lines = Counter[bytes]
Edits = dict[str, tuple[list[bytes], list[bytes]]]  # the lines that each file loses, and gains
T = TypeVar("T")


class NetChange:
    """The change from the tree `old` to the tree `new`.

    Its questions take a state of upstream: a `commit`, and the `names` that the files have there.
    """

    def __init__(self, to: Destination, old: str, new: str, unseen: set[str]) -> None:
        """`unseen` files are left out, since no state that is searched could show them."""
        self._to, self._repository = to, to.repository

        def compute() -> tuple[Changes, str]:
            every = to.repository.changes(old, new)
            seen = {path: pair for path, pair in every.items() if path not in unseen}
            left_out = {path: every[path][0] for path in every if path not in seen}
            return seen, to.repository.edited(new, left_out)

        self.old = old
        self.files, self.new = to.memo.recall(
            ("net", old, new, sorted(unseen)),
            tuple[Changes, str],
            compute,
            lambda known: known[1] == new or to.repository.has(known[1]),
        )

    @cached_property
    def deciding_part(self) -> "NetChange":
        """What decides whether it has landed: all but its tests and docs, unless those are all."""
        accompanying = {path for path in self.files if not affects_library(path)}
        if len(accompanying) in (0, len(self.files)):
            return self
        return NetChange(self._to, self.old, self.new, accompanying)

    @cached_property
    def lines(self) -> dict[str, tuple[Lines, Lines]]:
        """Each file's lines before and after, without their order and without blank ones."""
        return {path: (self.count(old), self.count(new)) for path, (old, new) in self.files.items()}

    def merge_changes_nothing(self, commit: str, names: Names) -> bool:
        """Whether merging it there changes nothing."""

        def compute() -> bool:
            now = self.entries(commit, names)
            untouched = any(now[path] == old is not None for path, (old, _) in self.files.items())
            return (
                not untouched
                and self.has_added_lines(commit, names)
                and self.fit(commit, names) == "holds"
            )

        return self._recall("holds", commit, names, compute, bool)

    def has_added_lines(self, commit: str, names: Names) -> bool:
        """Whether the lines that it adds are there. This rules out most commits without a merge."""

        def compute() -> bool:
            for path, entry in self.entries(commit, names).items():
                # A file that is gone may have been renamed in a way that only a merge sees.
                if entry or self.files[path][0] is None:
                    content = self._repository.content(entry)
                    if not all(line in content for line in self._edits[path][1]):
                        return False
            return True

        return self._recall("may-hold", commit, names, compute, bool)

    def fit(self, commit: str, names: Names) -> Fit:
        merged = self._merged(commit, names)
        if merged is None:
            return "conflicts"
        return "holds" if merged == self._repository.tree_of(commit) else "applies"

    def is_there(self, commit: str, names: Names) -> bool:
        """Whether a state has it. Unlike `is_intact`, this needs no earlier landing to go by."""
        if not self.has_added_lines(commit, names):
            return False
        if self.merge_changes_nothing(commit, names):
            return self.is_intact(commit, names)
        # An edit beside it makes the merge conflict, so compare lines. For a pure removal, absent
        # lines are not enough.
        if self.only_removes or not self._has_its_counts(commit, names):
            return False
        left, total = self.lines_in_place(commit, names)
        return left == total and self.fit(commit, names) == "conflicts"

    def is_intact(self, commit: str, names: Names) -> bool:
        """For a change that has landed: whether it is still there, line for line."""

        def compute() -> bool:
            left, total = self.lines_in_place(commit, names)
            if left == total:
                return True
            # Only a merge finds a file that was deleted, and added elsewhere in a later commit.
            return self.merge_changes_nothing(commit, names) and self._has_its_counts(commit, names)

        return self._recall("intact", commit, names, compute, bool)

    def lines_in_place(self, commit: str, names: Names) -> tuple[int, int]:
        """How many of its changed lines are in place, and how many it has."""
        counts = [self._left_in(path, now) for path, now in self.entries(commit, names).items()]
        return sum(left for left, _ in counts), sum(total for _, total in counts)

    def applies_again(self, commit: str, names: Names) -> bool:
        """Whether it merges there, and then changes as much as it did at the pin."""

        def compute() -> bool:
            entries = self.entries(commit, names)
            if not all(self._has_old_text(path, now) for path, now in entries.items()):
                return False
            if (merged := self._merged(commit, names)) is None:
                return False
            again = self._repository.changes(self._repository.tree_of(commit), merged)
            return len(again) == len(self.files) and self._net(again) == self._net(self.files)

        return self._recall("applies-again", commit, names, compute, bool)

    def builds_on(self, earlier: "NetChange") -> bool:
        """Whether it removes a line that `earlier` adds, or the other way round."""
        for path in self.files.keys() & earlier.files.keys():
            (old, new), (first, second) = self.lines[path], earlier.lines[path]
            if (old - new) & (second - first) or (new - old) & (first - second):
                return True
            if None in (*self.files[path], *earlier.files[path]):
                return True
        return False

    @cached_property
    def _edits(self) -> Edits:
        def compute() -> Edits:
            return {path: ([*old - new], [*new - old]) for path, (old, new) in self.lines.items()}

        return self._to.memo.recall(("edits", self.old, self.new), Edits, compute)

    @cached_property
    def only_removes(self) -> bool:
        """Whether it only removes lines. Added imports do not count: upstream may add those too."""
        added = [line for _, lines in self._edits.values() for line in lines]
        removed = (line for lines, _ in self._edits.values() for line in lines)
        return not added or (
            not any(map(is_distinctive, added)) and any(map(is_distinctive, removed))
        )

    @cached_property
    def _renamed_from(self) -> dict[str, str]:
        """The old name of each file that the change itself renames."""
        if all(new for _, new in self.files.values()):
            return {}
        return {new: old for old, new in self._to.repository.renames(self.old, self.new).items()}

    def _left_in(self, path: str, now: Entry | None) -> tuple[int, int]:
        """What is not about lines, such as deleting the file or setting its mode, counts as one."""
        old, new = self.files[path]
        if new is None:
            return int(now is None), 1
        if old is None and path in self._renamed_from:
            old = self.files[self._renamed_from[path]][0]

        def compute() -> tuple[int, int]:
            contents = [self._repository.content(entry) for entry in (old, new, now)]
            if b"\0" in contents[1] or not contents[1]:
                return int(now == new), 1
            left, total = lines_left(path, *contents)
            if total == 0 or (old and old[0] != new[0]):
                return left + (now is not None and now[0] == new[0]), total + 1
            return left, total

        left, total = self._to.memo.recall(
            ("left", path, old, new, now), list, lambda: [*compute()]
        )
        return left, total

    def _has_its_counts(self, commit: str, names: Names) -> bool:
        """Whether added lines occur at least as often as after the change, and removed lines at
        most as often."""
        for path, entry in self.entries(commit, names).items():
            (old, new), now = self.lines[path], self.count(entry)
            if entry and any(now[line] < new[line] for line in new - old):
                return False
            if any(now[line] > new[line] for line in old - new if has_word(line)):
                return False
        return True

    def _has_old_text(self, path: str, now: Entry | None) -> bool:
        """Whether a file has the lines that the change removes. This spares most merges."""
        if (self.files[path][0] is None) != (now is None):
            return False
        content = self._repository.content(now)
        return all(line in content for line in self._edits[path][0])

    def _net(self, changes: Changes) -> Lines:
        """How many of each line these changes add; negative for lines that they remove."""
        net: Lines = Counter()
        for old, new in changes.values():
            net.update(self.count(new))
            net.subtract(self.count(old))
        return net

    def _merged(self, commit: str, names: Names) -> str | None:
        moves = {
            path: name
            for path, name in names.items()
            if path in self.files and self.files[path][1] and name not in self.files
        }
        old, new = (
            self._repository.edited(
                tree,
                {
                    **dict.fromkeys(moves),
                    **{name: self.files[path][side] for path, name in moves.items()},
                },
            )
            for side, tree in enumerate((self.old, self.new))
        )
        return self._to.merger.merge(old, self._repository.tree_of(commit), new).tree

    def entries(self, commit: str, names: Names) -> dict[str, Entry | None]:
        tree = self._repository.tree_of(commit)
        return {
            path: self._repository.entry(tree, names.get(path, path) if new else path)
            for path, (_, new) in self.files.items()
        }

    def count(self, entry: Entry | None) -> Lines:
        return Counter(filter(bytes.strip, self._repository.content(entry).split(b"\n")))

    def _recall(
        self, what: str, commit: str, names: Names, compute: Callable[[], T], kind: type[T]
    ) -> T:
        key = (what, self.old, self.new, commit, sorted(names.items()))
        return self._to.memo.recall(key, kind, compute)
