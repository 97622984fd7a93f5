"""Shows the ranks' output as it comes, and asks the user for a debugger's next command."""

import os
import sys
from contextlib import suppress

import click


class RankConsole:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json  # then standard output is taken
        self._partial: dict[int, bytes] = {}  # each rank's line that has not ended
        self._is_line_open = False
        self._last_rank: int | None = None

    @property
    def wants_colour(self) -> bool:
        is_terminal = (sys.stderr if self._as_json else sys.stdout).isatty()
        return is_terminal and not os.environ.get("NO_COLOR")

    def show(self, rank: int | None, output: bytes) -> None:
        if rank is None:
            self._write(None, output)
            return
        *lines, self._partial[rank] = (self._partial.get(rank, b"") + output).split(b"\n")
        for line in lines:
            self._write(rank, line + b"\n")

    def flush(self) -> None:
        for rank in sorted(self._partial):
            self._write(rank, self._partial.pop(rank))

    def end_line(self) -> None:
        if self._is_line_open:
            self._write(self._last_rank, b"\n")

    def ask(self, rank: int | None, prompt: str) -> str | None:
        self.end_line()
        prompt = _label(rank) + prompt
        if self._as_json or not (sys.stdout.isatty() and sys.stdin.isatty()):
            self._echo(prompt)
            line = sys.stdin.readline()
            if not (sys.stdin.isatty() and line):
                self._echo(line.rstrip("\n") + "\n")  # as a terminal would have shown it
            return line.rstrip("\r\n") if line else None
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` line editing and history)
        with suppress(EOFError):
            return input(prompt)
        return None

    def _write(self, rank: int | None, text: bytes) -> None:
        if not text:
            return
        if rank != self._last_rank:
            self.end_line()
        label = "" if self._is_line_open else _label(rank)
        self._last_rank, self._is_line_open = rank, not text.endswith(b"\n")
        self._echo(label + text.decode(errors="replace"))

    def _echo(self, text: str) -> None:
        click.echo(text, nl=False, err=self._as_json, color=True)


def _label(rank: int | None) -> str:
    return "" if rank is None else f"[rank {rank}] "
