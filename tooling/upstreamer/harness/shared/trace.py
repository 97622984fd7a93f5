"""The log of `--verbose`: each program that is started and each request, with its time."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

_START = time.monotonic()


@dataclass(frozen=True)
class Log:
    print: Callable[[str], None]
    without_secrets: Callable[[Sequence[str]], Sequence[str]]  # takes a command line


@dataclass
class Ending:
    text: str = "interrupted"


_log: Log | None = None


@contextmanager
def logging_to(log: Log) -> Iterator[None]:
    global _log
    _log = log
    try:
        yield
    finally:
        _log = None


def started(label: str, words: Sequence[object]) -> None:
    """Log a command line, or a request's method and address."""
    if _log:
        _print(label, shlex.join(_log.without_secrets([str(word) for word in words])))


@contextmanager
def timed(label: str, words: Sequence[object]) -> Iterator[Ending]:
    """Log the start at once, so that what hangs can be seen. The block says how it ended."""
    started(label, words)
    ending, began = Ending(), time.monotonic()
    try:
        yield ending
    finally:
        _print(label, f"{ending.text} after {time.monotonic() - began:.3f} s")


def _print(label: str, text: str) -> None:
    if _log:
        _log.print(f"[{time.monotonic() - _START:8.3f}] {label}: {text}")
