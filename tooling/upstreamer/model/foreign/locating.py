"""Where a foreign hunk belongs: `placement`'s rules, and what the file it was made from adds.

By default git names only the class on an @@ line, which does not tell one method from its twin.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile

from upstreamer.model import placement
from upstreamer.model.diff import FileDiff, Hunk, split_lines
from upstreamer.model.placement import DEFINITION, where

Scope = tuple[bytes, ...]


class Text:
    """A file's lines, found also by a patch that lost their line ends or trailing whitespace."""

    def __init__(self, content: bytes) -> None:
        self.lines = split_lines(content)
        self._trimmed = [line.rstrip(b" \t\r\n") for line in self.lines]

    def find(self, block: list[bytes]) -> list[int]:
        found = placement.matches([line.rstrip(b" \t\r\n") for line in block], self._trimmed)
        return [at for at in found if self.holds(block, at)]

    def holds(self, block: list[bytes], at: int) -> bool:
        there = self.lines[at : at + len(block)]
        inside = 0 <= at <= len(self.lines) - len(block)
        return inside and all(map(_could_be, block, there))


def _could_be(written: bytes, line: bytes) -> bool:
    text, original = written.rstrip(b"\r\n"), line.rstrip(b"\r\n")
    same_end = written.endswith(b"\n") == line.endswith(b"\n")
    return same_end and text in (original, original.rstrip(b" \t"))


class Locator:
    """`base` is the file that the diff was made from, with its hunks at the lines they name."""

    def __init__(self, file: FileDiff, text: Text, base: Text | None) -> None:
        self._file = file
        self._text = text
        self._base = base
        self.notes: list[str] = []

    def starts(self) -> list[int]:
        """The line of each hunk. Raises ValueError rather than guess."""
        starts: list[int] = []
        free_from = shift = 0
        for hunk in self._file.hunks:
            starts.append(self._locate(hunk, free_from, hunk.start + shift))
            free_from, shift = starts[-1] + len(hunk.side(b"-")), starts[-1] - hunk.start
        return starts

    def results(self, hunk: Hunk) -> list[int]:
        """The places that hold what the hunk would make."""
        new = hunk.side(b"+")
        found = self._text.find(new) if new else []
        found = placement.in_scope(self._file, hunk, self._text.lines, found)
        if self._base:
            found = self._like_base(hunk, self._base, found, len(new), self._base.find(new))
        # Whitespace may be all that the hunk changes.
        if set(found) & set(self._text.find(hunk.side(b"-"))) and len(new) == len(hunk.side(b"-")):
            return [at for at in found if self._text.lines[at : at + len(new)] == new]
        return found

    def _locate(self, hunk: Hunk, free_from: int, expected: int) -> int:
        lines, old, new = self._text.lines, hunk.side(b"-"), hunk.side(b"+")
        found = [at for at in self._text.find(old) if at >= free_from]
        found = placement.candidates(self._file, hunk, lines, found)
        if self._base:
            found = self._like_base(hunk, self._base, found, len(old), [])
            if not found:
                scope = b".".join(self._scope(hunk, self._base.lines, hunk.start)).decode()
                place = f"belongs in {scope}, but matches" if scope else "matches"
                raise ValueError(f"{where(hunk)} {place} only a look-alike block")
        done = self.results(hunk)
        start = placement.choose(self._file, hunk, found, done)
        # Added lines can start as the context below them does; then the old lines match still.
        repeats = self._base and self._base.holds(new, hunk.start)
        if start in done and len(new) > len(old) and not repeats:
            raise ValueError(f"{where(hunk)} matches, but its result is there already")
        if not self._base:
            self._weigh(hunk, start, found, expected)
        return start

    def _weigh(self, hunk: Hunk, start: int, found: list[int], expected: int) -> None:
        """With no base, the block that was meant may have changed, and left only its twin."""
        lines, old = self._text.lines, hunk.side(b"-")
        if len(found) > 1:
            self.notes.append(
                f"{where(hunk)} matches in {len(found)} places, and went to that line"
            )
        if any(DEFINITION.match(line) for line in old[: _leading(hunk) + 1]):
            return
        near = (at for at in _similar(old, lines) if abs(at - start) >= len(old))
        rivals = placement.in_scope(self._file, hunk, lines, [at for at in near if at not in found])
        scope = self._scope(hunk, lines, start)
        if any(abs(at - expected) < abs(start - expected) for at in rivals):
            raise ValueError(
                f"{where(hunk)} matches at line {start + 1}, but a block that is nearer almost "
                "does: it may be a look-alike"
            )
        unnamed = bool(scope) and scope[-1] not in hunk.heading
        moved = start != hunk.start or self._file.old_blob is not None
        if moved and (rivals or unnamed):
            inside = f", in {b'.'.join(scope).decode()}" if scope else ""
            self.notes.append(
                f"{where(hunk)} was made for another version of the file, and went to line "
                f"{start + 1}{inside}: check that this is the place"
            )

    def _like_base(
        self, hunk: Hunk, base: Text, found: list[int], size: int, others: list[int]
    ) -> list[int]:
        """The places in the function that the hunk was in, and not around one of its twins."""
        old, lines = hunk.side(b"-"), self._text.lines
        scope = self._scope(hunk, base.lines, hunk.start)
        twins = [(at, len(old)) for at in base.find(old)] + [(at, size) for at in others]
        twins = [twin for twin in twins if twin[0] != hunk.start]
        kept = [at for at in found if self._scope(hunk, lines, at) == scope]
        if not kept and not twins and scope:
            # The function may have been renamed: its name is gone, and the other one is new.
            before, now = _names(base.lines), _names(lines)
            fresh = (at for at in found if set(self._scope(hunk, lines, at)[-1:]) - before)
            return [] if scope[-1] in now else list(fresh)
        twins = [twin for twin in twins if self._scope(hunk, base.lines, twin[0]) == scope]

        def agreement(at: int, start: int, length: int) -> tuple[int, int]:
            above = _agreeing(_outward(lines, at - 1, -1), _outward(base.lines, start - 1, -1))
            below = _agreeing(
                _outward(lines, at + size, 1), _outward(base.lines, start + length, 1)
            )
            return above, below

        def is_the_original(at: int) -> bool:
            own = agreement(at, hunk.start, len(old))
            scores = (agreement(at, *twin) for twin in twins)
            return all(own != each and own[0] >= each[0] and own[1] >= each[1] for each in scores)

        return [at for at in kept if is_the_original(at)]

    def _scope(self, hunk: Hunk, lines: list[bytes], start: int) -> Scope:
        """The classes and functions around the last line above the change, or the first in it."""
        if not self._file.old_path.endswith((".py", ".pyi")):
            return ()
        leading = _leading(hunk)
        above = lines[: start + leading]
        names: list[bytes] = []
        # The changed line itself is another one in a file that holds the result.
        changed = [line[1:] for line in hunk.lines[leading : leading + 1] if line[1:].strip()]
        depth = min((_indent(line) for line in changed), default=1 << 30)
        for line in reversed(above):
            if line.strip()[:1] not in (b"", b"#", b")") and _indent(line) < depth:
                depth = _indent(line)
                if found := DEFINITION.match(line):
                    names.insert(0, found[1])
            if not depth:
                break
        return tuple(names)


def _similar(block: list[bytes], lines: list[bytes]) -> list[int]:
    """Starts from which two thirds of the block's lines follow, give or take a line or two."""
    wanted = {line.strip(): at for at, line in enumerate(block) if line.strip()}
    votes = Counter(
        at - wanted[line.strip()] for at, line in enumerate(lines) if line.strip() in wanted
    )
    needed = max(2, 2 * len(wanted) / 3)
    return [at for at in votes if at >= 0 and sum(votes[at + step] for step in range(3)) >= needed]


def _outward(lines: list[bytes], start: int, step: int) -> Iterator[bytes]:
    yield from (lines[at] for at in range(start, len(lines) if step > 0 else -1, step))
    yield b""  # the file's edge is a likeness too


def _agreeing(first: Iterable[bytes], second: Iterable[bytes]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _names(lines: list[bytes]) -> set[bytes]:
    return {found[1] for line in lines if (found := DEFINITION.match(line))}


def _leading(hunk: Hunk) -> int:
    return sum(1 for _ in takewhile(lambda line: line.startswith(b" "), hunk.lines))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())
