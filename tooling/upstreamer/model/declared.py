"""Whether a failure is the one that `fails_with` declares."""

import re

from upstreamer.harness.protocol import DEADLOCK
from upstreamer.model.evidence import Cause, Side
from upstreamer.model.series import Validation

# A worker's error often comes with its traceback in the message, and so with source lines.
_FRAMES = re.compile(r'^( +)File ".*", line \d+.*\n(\1 .*\n)*', re.M)
_NAMES_A_LIMIT = re.compile(r"time|stall|wait", re.I)


def matches(validation: Validation, cause: Cause) -> bool:
    if validation.fails_with is None:
        return cause.kind != "hang"
    return re.search(validation.fails_with, _FRAMES.sub("", cause.message)) is not None


def as_declared(validation: Validation, side: Side) -> bool:
    if side.cause is None:
        return False
    if validation.program == "command" and validation.fails_with and side.cause.kind != "hang":
        return side.matched is not None
    return side.matched is not None or matches(validation, side.cause)


def ends_deadlocks(validation: Validation) -> bool:
    """A validation that expects to reach a limit, ours or torch's, is left to reach it."""
    declared = validation.fails_with or ""
    wants_limit = _NAMES_A_LIMIT.search(declared) and not re.search(declared, f"hang: {DEADLOCK}")
    return validation.end_deadlocks and not wants_limit
