"""Whether a failure is the one that `fails_with` declares."""

import re
from functools import lru_cache

from upstreamer.base import patterns
from upstreamer.evidence.run import LIMITS, Cause, Side
from upstreamer.harness.shared.job import DEADLOCK
from upstreamer.harness.shared.patterns import TracebackFilter
from upstreamer.workspace.settings import Validation

# The start of a word, also behind a regex's `\b`: not the middle of RuntimeError or "installed".
_NAMES_A_LIMIT = re.compile(r"timeout|(\\b|(?<![a-z]))(time|stall|wait)", re.I)


def matches(validation: Validation, cause: Cause) -> bool:
    if validation.fails_with is None:
        return cause.kind not in LIMITS
    if cause.matches_fails_with is not None:
        return cause.matches_fails_with
    return _is_in_message(validation.fails_with, cause.message)


def is_asked_for(validation: Validation, cause: Cause) -> bool:
    """Whether `fails_with` is set, and matches."""
    return validation.fails_with is not None and matches(validation, cause)


@lru_cache(maxsize=256)  # pooled runs repeat one message
def _is_in_message(fails_with: str, message: str) -> bool:
    # A worker's error often comes with its traceback in the message, and so with source lines.
    return patterns.is_found("fails_with", fails_with, TracebackFilter().without_frames(message))


def as_declared(validation: Validation, side: Side) -> bool:
    if side.cause is None:
        return False
    if validation.program == "command" and validation.fails_with and side.cause.kind not in LIMITS:
        return side.matched is not None
    return side.matched is not None or matches(validation, side.cause)


def ends_deadlocks(validation: Validation) -> bool:
    """A validation that expects to reach a limit, ours or torch's, is left to reach it."""
    declared = validation.fails_with or ""
    wants_limit = _NAMES_A_LIMIT.search(declared) and not _is_in_message(
        declared, f"hang: {DEADLOCK}"
    )
    return validation.end_deadlocks and not wants_limit
