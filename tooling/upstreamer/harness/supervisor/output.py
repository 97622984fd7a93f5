"""Takes in the ranks' output, however much it is, and keeps bounded logs and what was asked for."""

import os
import re
from collections import deque
from collections.abc import Callable, Mapping

from ..shared.job import Job
from ..shared.patterns import SlowPatternError, TracebackFilter, time_limit
from ..shared.reports import MOST_VALUES, Printed, Report, SideReport

END_BYTES = 1 << 20  # of a longer log, this much of the head and of the tail is kept
_LINE_END_BYTES = 4096  # of a longer line, this much of each end is searched
_EXCERPT_BYTES = 32 << 10
_EXCERPTS = 4
_TRACEBACK = b"Traceback (most recent call last)"
_FATAL_ERROR = b"Fatal Python error"
_FAILURE = re.compile(b"|".join(map(re.escape, [_TRACEBACK, _FATAL_ERROR, b"terminate called"])))
_WHAT = re.compile(rb"^  what\(\): +(.+)", re.M)  # of a C++ exception that nothing caught
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Output:
    """The logs of one side's ranks, and the searches in them."""

    def __init__(self, job: Job, folder: str, report: Callable[[Report], None]) -> None:
        ranks = job.processes
        self.to_user = report if job.interactive else lambda _report: None
        self._logs = [Log(os.path.join(folder, f"rank-{rank}.log")) for rank in ranks]
        most = MOST_VALUES // len(ranks)
        self.searches = [Search(job.figures, job.fails_with, most) for _ in ranks]

    @property
    def size(self) -> int:
        return sum(log.size for log in self._logs)

    def add(self, pieces: Mapping[int, str]) -> None:
        for rank, text in pieces.items():
            self._logs[rank].add(data := text.encode("latin-1"))
            self.searches[rank].add(data)
            self.to_user(Printed(rank, text))

    def note(self, rank: int, text: str) -> None:
        """Add our own words to a log. They are not searched."""
        self._logs[rank].add(data := f"\n[upstreamer: {text}]\n".encode())
        self.to_user(Printed(rank, data.decode("latin-1")))

    def close(self, report: SideReport) -> None:
        """Finish the logs, and add what the searches found to the report."""
        for rank, (log, search) in enumerate(zip(self._logs, self.searches, strict=True)):
            log.close()
            search.close()
            report.logs.append(log.path)
            report.figures.append({name: tuple(values) for name, values in search.values.items()})
            report.overflowed += sorted(search.overflowed)
            report.slow_patterns += filter(None, [search.slow_pattern])
            report.printed_traceback |= search.saw_traceback
            if search.matched is not None:
                report.matched[rank] = search.matched


class Log:
    """Keeps the head of the output, its tail, and excerpts at the first failures between them."""

    def __init__(self, path: str) -> None:
        self.path, self.size = path, 0
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._tail: deque[bytes] = deque()
        self._tail_size = self._cut = 0  # bytes in the tail, and dropped since the last write
        self._excerpts = self._excerpt_left = 0  # how many were begun, and the last one's room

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
        """Take bytes off the front of the tail, and write those that belong to an excerpt."""
        data = self._tail.popleft()
        if data[count:]:
            self._tail.appendleft(data[count:])
        self._tail_size -= count
        # With a little of what follows, since a marker may lie across two reads.
        text, start = data[:count] + (self._tail[0][:64] if self._tail else b""), 0
        while start < count:
            if not self._excerpt_left:
                marker = _FAILURE.search(text, start) if self._excerpts < _EXCERPTS else None
                next_start = min(count, marker.start()) if marker else count
                self._cut += next_start - start
                if (start := next_start) == count:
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
        self.slow_pattern: str | None = None  # the key that has it; nothing is searched after that
        self.last_line = ""
        self.saw_traceback = False
        self.abort_message = ""
        self._figures = {name: re.compile(pattern, re.M) for name, pattern in figures.items()}
        self._wanted = re.compile(wanted, re.M) if wanted else None
        self._most = most
        self._partial = b""
        self._before = ""
        self._tracebacks = TracebackFilter(reads_files=True)

    def add(self, data: bytes) -> None:
        data = self._partial + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1  # a last CR may be half a CRLF
        self._partial = _ends(data[end:])
        self.saw_traceback |= _TRACEBACK in data or _FATAL_ERROR + b": " in data
        if b"what():" in data and (what := _WHAT.search(data, 0, end)):
            self.abort_message = _text(what[1][:_LINE_END_BYTES]).strip()
        if last := data[-400:].strip():
            self.last_line = _text(last.splitlines()[-1])
        if end and (self._figures or self._wanted) and not self.slow_pattern:
            lines = data[:end].splitlines()
            long = max(map(len, lines)) > 2 * _LINE_END_BYTES
            self._search(_text(b"\n".join(map(_ends, lines) if long else lines)) + "\n")

    def close(self) -> None:
        self.add(b"\n")

    def _search(self, text: str) -> None:
        try:
            for name, pattern in self._figures.items():
                searching = f"the pattern of {name}"
                self._find_values(name, pattern, text)
            if self._wanted:
                searching = "fails_with"
                self._find_failure(self._wanted, self._tracebacks.without_frames(text))
        except SlowPatternError:
            self.slow_pattern = searching

    def _find_values(self, name: str, pattern: re.Pattern[str], text: str) -> None:
        values = self.values[name]
        with time_limit(text):
            values += (match[1][:40] for match in pattern.finditer(text) if match[1] is not None)
        if len(values) > self._most:
            del values[self._most :]
            self.overflowed.add(name)

    def _find_failure(self, pattern: re.Pattern[str], text: str) -> None:
        text = self._before + text  # the pattern may span lines, and so reads
        is_long = len(text) > _LINE_END_BYTES
        self._before = text[-_LINE_END_BYTES:].partition("\n")[2] if is_long else text
        with time_limit(text):
            match = pattern.search(text)
        if match:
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
