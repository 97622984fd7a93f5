"""Searching a program's output with the user's regexes: in bounded time, and past quoted source."""

import contextlib
import linecache
import re
import signal
from collections import deque
from collections.abc import Iterator

# In seconds of CPU time, so that a busy machine does not make a pattern too slow.
_LEAST_SECONDS, _SECONDS_PER_MILLION_CHARACTERS = 2.0, 10.0
TOO_SLOW = "takes too long to search for; is there a repeat inside a repeat, as in `(a+)+`?"

_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)')
_RANK_PREFIX = re.compile(r"^(\[\w+]: ?|\d+: )+")  # as torch, torchrun and srun write
_WARNING = re.compile(r"\.py:\d+: \w*Warning: ")
_PYTEST_FAILURE = re.compile(r"_+ .* _+ ?$")
_RICH_SOURCE = re.compile(r"\u2502 +(\u2771 +)?\d+ ")


class SlowPatternError(Exception):
    """A search has used up its time."""


@contextlib.contextmanager
def time_limit(text: str) -> Iterator[None]:
    """Raises SlowPatternError in a block that searches `text` for too long. Main thread only."""

    def interrupt(_number: int, _frame: object) -> None:
        raise SlowPatternError

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    seconds = _LEAST_SECONDS + _SECONDS_PER_MILLION_CHARACTERS * len(text) / 1e6
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


class TracebackFilter:
    """Removes the frames of tracebacks from text that arrives in pieces, and keeps their errors.

    A frame quotes `assert x, "wrong mean"` whatever that line raised, so it is no sign of that
    error. With `reads_files`, the quoted lines are also looked up in their files. That finds them
    where several processes print tracebacks into one log at once.
    """

    def __init__(self, reads_files: bool = False) -> None:
        self._reads_files = reads_files
        self._recent_source: deque[str] = deque(maxlen=64)
        # Where the last frame's heading began. Its source is indented from there, behind any
        # prefix such as `[rank0]: `.
        self._frame_column: int | None = None
        self._in_pytest_failure = self._after_warning = False

    def without_frames(self, text: str) -> str:
        return "".join(map(self._kept_of, text.splitlines(keepends=True)))

    def _kept_of(self, line: str) -> str:
        if heading := _FRAME.search(line):
            self._frame_column = heading.start()
            if self._reads_files and (source := linecache.getline(heading[1], int(heading[2]))):
                self._recent_source.append("    " + source.strip())
            before = line[: heading.start()]  # which may be an error's own words
            return f"{before}\n" if before.strip() else ""
        if self._frame_column is not None and line.startswith("  ", self._frame_column):
            return ""
        self._frame_column = None
        is_known_source = "    " in line and any(source in line for source in self._recent_source)
        is_quoted = self._is_quoted_by_pytest_or_warning(line) or _RICH_SOURCE.search(line)
        return "" if is_quoted or is_known_source else line

    def _is_quoted_by_pytest_or_warning(self, line: str) -> bool:
        line = _RANK_PREFIX.sub("", line)
        if line.startswith(("---", "===")):
            self._in_pytest_failure = False
        elif _PYTEST_FAILURE.match(line):
            self._in_pytest_failure = True
        may_quote = self._in_pytest_failure or self._after_warning
        self._after_warning = _WARNING.search(line) is not None
        return may_quote and line.startswith(("  ", ">"))
