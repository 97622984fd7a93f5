"""A series' hunks, and what its files hold with only some of them.

Each line is followed through all of the patches, with the hunks that add and remove it. So any set
of hunks gives a definite file, however close together they lie.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from upstreamer.patches.diff import Diff, FileDiff, Hunk, split_lines


@dataclass(frozen=True)
class Part:
    """A hunk; or all that a patch does to a file, where that is more than editing its text."""

    patch: str
    path: str
    line: int | None  # in the file as its patch leaves it
    heading: str
    requires: frozenset[int]  # the earlier parts whose work it changes


@dataclass
class _Line:
    text: bytes
    added_by: int | None = None
    removed_by: int | None = None


@dataclass
class Hunks:
    parts: list[Part] = field(default_factory=list)
    _lines: dict[str, list[_Line]] = field(default_factory=dict)
    _whole: dict[str, list[int]] = field(default_factory=dict)  # the parts that touch each path

    @classmethod
    def of(cls, diffs: Mapping[str, Diff], read: Callable[[str], bytes]) -> "Hunks":
        """Each diff must fit exactly where it says. `read` gives a file before any of them."""
        hunks = cls()
        changes = [(name, file) for name, diff in diffs.items() for file in diff.files]
        odd = {path for _, file in changes if not _is_edit(file) for path in _paths(file)}
        for name, file in changes:
            if file.old_path in odd:
                hunks._add_whole(name, file)
                continue
            if file.old_path not in hunks._lines:
                hunks._lines[file.old_path] = list(map(_Line, split_lines(read(file.old_path))))
            growth = 0
            for hunk in file.hunks:
                hunks._add_hunk(name, file.old_path, hunk, hunk.start + growth)
                growth += len(hunk.side(b"+")) - len(hunk.side(b"-"))
        return hunks

    def _add_whole(self, patch: str, file: FileDiff) -> None:
        earlier = frozenset(index for path in _paths(file) for index in self._whole.get(path, ()))
        for path in _paths(file):
            self._whole.setdefault(path, []).append(len(self.parts))
        self.parts.append(Part(patch, file.new_path, None, "", earlier))

    def _add_hunk(self, patch: str, path: str, hunk: Hunk, start: int) -> None:
        number, lines = len(self.parts), self._lines[path]
        living = [at for at, line in enumerate(lines) if line.removed_by is None]
        at = living[start - 1] + 1 if start else 0
        added, requires = iter(hunk.side(b"+")), set()
        marks = [line[:1] for line in hunk.lines if line[:1] != b"\\"]
        for mark in marks:
            while at < len(lines) and lines[at].removed_by is not None:
                at += 1
            text = b"" if mark == b"-" else next(added)
            if mark == b"+":
                lines.insert(at, _Line(text, number))
            elif mark == b"-":
                lines[at].removed_by = number
                requires.add(lines[at].added_by)
            at += 1
        first = start + 1 + next(at for at, mark in enumerate(marks) if mark != b" ")
        needs = frozenset(index for index in requires if index is not None)
        self.parts.append(Part(patch, path, first, hunk.heading.decode(errors="replace"), needs))

    def texts(self, kept: Collection[int]) -> dict[str, bytes]:
        return {
            path: b"".join(
                line.text
                for line in lines
                if (line.added_by is None or line.added_by in kept) and line.removed_by not in kept
            )
            for path, lines in self._lines.items()
        }

    def last_patches(self, kept: Collection[int]) -> dict[str, str]:
        """For the other files, the patch after which each is as those parts leave it."""
        return {
            path: self.parts[part].patch
            for path, parts in self._whole.items()
            for part in parts
            if part in kept
        }


def _paths(file: FileDiff) -> set[str]:
    return {file.old_path, file.new_path}


def _is_edit(file: FileDiff) -> bool:
    plain = (b"diff ", b"index ", b"--- ", b"+++ ")
    is_submodule = any(line.endswith(b" 160000\n") for line in file.header)
    return bool(file.hunks) and not is_submodule and all(h.startswith(plain) for h in file.header)
