"""Takes in a rank's output, however much it is, and keeps a bounded log and what was asked for."""

import re
from collections import deque
from collections.abc import Mapping

END_BYTES = 1 << 20  # of a longer log, this much of the head and of the tail is kept
MOST_VALUES = 100_000  # of one figure, on all ranks together
_LINE_END_BYTES = 4096  # of a longer line, this much of each end is searched
_EXCERPT_BYTES = 32 << 10
_EXCERPTS = 4
_FAILURES = (b"Traceback (most recent call last)", b"Fatal Python error", b"terminate called")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Log:
    """The head, the tail, and the first failures between them."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = 0
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._tail: deque[bytes] = deque()
        self._tail_size = 0
        self._cut = 0
        self._excerpts = 0
        self._excerpt_left = 0

    def add(self, data: bytes) -> None:
        room = max(0, END_BYTES - self.size)
        self.size += len(data)
        if room:
            self._file.write(data[:room])
        if data := data[room:]:
            if self._tail and len(self._tail[-1]) < _EXCERPT_BYTES:
                self._tail[-1] += data
            else:
                self._tail.append(data)
            self._tail_size += len(data)
        while self._tail and self._tail_size - len(self._tail[0]) >= END_BYTES:
            self._drop(len(self._tail[0]))

    def _drop(self, count: int) -> None:
        data = self._tail.popleft()
        if data[count:]:
            self._tail.appendleft(data[count:])
        self._tail_size -= count
        # With a little of what follows, since a marker may lie across two reads.
        text, start = data[:count] + (self._tail[0][:64] if self._tail else b""), 0
        while start < count:
            if not self._excerpt_left:
                markers = _FAILURES if self._excerpts < _EXCERPTS else ()
                found = min(
                    [count, *(at for each in markers if (at := text.find(each, start)) >= 0)]
                )
                self._cut += found - start
                if (start := found) == count:
                    break
                self._say_cut()
                self._excerpts += 1
                self._excerpt_left = _EXCERPT_BYTES
            kept = data[start : min(count, start + self._excerpt_left)]
            self._file.write(kept)
            self._excerpt_left -= len(kept)
            start += len(kept)

    def _say_cut(self) -> None:
        if self._cut:
            self._file.write(b"\n[upstreamer cut %d bytes here]\n" % self._cut)
        self._cut = 0

    def close(self) -> None:
        if self._tail_size > END_BYTES:
            self._drop(self._tail_size - END_BYTES)
        self._say_cut()
        self._file.write(b"".join(self._tail))
        self._file.close()


class Search:
    """Looks through all of the output, cut or not, for figures and for a failure's text."""

    def __init__(self, figures: Mapping[str, str], wanted: str | None, most: int) -> None:
        self.values: dict[str, list[str]] = {name: [] for name in figures}
        self.overflowed: set[str] = set()
        self.matched: str | None = None
        self.last_line = ""
        self._figures = {name: re.compile(pattern, re.M) for name, pattern in figures.items()}
        self._wanted = re.compile(wanted, re.M) if wanted else None
        self._most = most
        self._partial = b""
        self._before = ""

    def add(self, data: bytes) -> None:
        data = self._partial + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1  # a last CR may be half a CRLF
        self._partial = _ends(data[end:])
        if last := data[-400:].strip():
            self.last_line = _text(last.splitlines()[-1])
        if end and (self._figures or self._wanted):
            lines = data[:end].splitlines()
            long = max(map(len, lines)) > 2 * _LINE_END_BYTES
            self._search(_text(b"\n".join(map(_ends, lines) if long else lines)) + "\n")

    def close(self) -> None:
        self.add(b"\n")

    def _search(self, text: str) -> None:
        for name, pattern in self._figures.items():
            found = self.values[name]
            found += (match[1][:40] for match in pattern.finditer(text) if match[1] is not None)
            if len(found) > self._most:
                del found[self._most :]
                self.overflowed.add(name)
        if self._wanted:
            text = self._before + text  # the pattern may span lines, and so reads
            self._before = (
                text[-_LINE_END_BYTES:].partition("\n")[2] if text[_LINE_END_BYTES:] else text
            )
            if match := self._wanted.search(text):
                start = text.rfind("\n", 0, match.start()) + 1
                end = text.find("\n", max(match.start(), match.end() - 1))
                self.matched = text[max(start, match.start() - 500) : end][:2000]
                self._wanted = None


def _ends(line: bytes) -> bytes:
    if len(line) <= 2 * _LINE_END_BYTES:
        return line
    return line[:_LINE_END_BYTES] + b" ... " + line[5 - _LINE_END_BYTES :]


def _text(data: bytes) -> str:
    return _COLOURS.sub("", data.decode(errors="replace"))
