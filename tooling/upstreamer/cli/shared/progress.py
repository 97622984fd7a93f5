"""What each rank is doing while a side runs.

A terminal has the lines redrawn. Any other output gets the lines that changed, every few seconds.
"""

import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from upstreamer.cli.shared.terminal import printable
from upstreamer.evidence.wording import counted, describe_exit, name_ranks
from upstreamer.harness.shared.reports import RankProgress

if TYPE_CHECKING:
    from rich.live import Live

_FIRST_SECONDS, _LATER_SECONDS = 1.0, 5.0
_MOST_LINES = 16


def lines_of(ranks: Sequence[RankProgress]) -> list[str]:
    """A line for each rank. Where there are many ranks, those in the same state share one."""
    lines: dict[object, tuple[list[int], str]] = {}
    for number, rank in enumerate(ranks):
        state = "waiting" if rank.waiting else "running"
        state = state if rank.exit_code is None else describe_exit(rank.exit_code)
        counts = {"operation": rank.operations, "test": rank.tests}
        text = ", ".join([state, *(counted(n, noun) for noun, n in counts.items() if n)])
        if rank.line:
            text += " | " + printable(re.sub(r"\s+", " ", rank.line))[:100]
        key = number if len(ranks) <= _MOST_LINES else state
        lines.setdefault(key, ([], text))[0].append(number)
    return [f"{name_ranks(numbers)}: {text}" for numbers, text in lines.values()]


class RankDisplay:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._live: Live | None = None
        self._shown: list[str] = []
        self._due = 0.0

    def __call__(self, ranks: Sequence[RankProgress]) -> None:
        self._show([f"  {line}" for line in lines_of(ranks)])

    def of_jobs(self, jobs: Mapping[str, Sequence[RankProgress]]) -> None:
        self._show([f"  {job}, {line}" for job, ranks in jobs.items() for line in lines_of(ranks)])

    def say(self, message: str) -> None:
        """Print a message, after taking the redrawn lines out of its way."""
        if self._live:
            self._show([])
        self._say(message)

    def _show(self, lines: list[str]) -> None:
        if not lines:
            if self._live:
                self._live.stop()
            self._live, self._shown, self._due = None, [], time.monotonic() + _FIRST_SECONDS
        elif sys.stderr.isatty():
            self._redraw(lines)
        elif time.monotonic() > self._due and lines != self._shown:
            for line in lines:
                if line not in self._shown and not line.endswith(": running"):
                    self._say(line)
            self._shown, self._due = lines, time.monotonic() + _LATER_SECONDS

    def _redraw(self, lines: list[str]) -> None:
        # Slow to load, and needed only on a terminal.
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            self._live = Live(
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(Text("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)
