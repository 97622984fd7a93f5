"""Errors that a user can act on, and the exit codes."""

import difflib
from collections.abc import Iterable, Mapping
from enum import IntEnum


class Exit(IntEnum):
    GOOD = 0
    NEGATIVE = 1
    INPUT = 2
    CONFLICT = 3
    UNAVAILABLE = 4
    BUG = 70


def worst(codes: Iterable[Exit]) -> Exit:
    """The exit code of a command that handled several series."""
    seen = set(codes)
    order = (Exit.BUG, Exit.INPUT, Exit.CONFLICT, Exit.NEGATIVE, Exit.UNAVAILABLE)
    return next((code for code in order if code in seen), Exit.GOOD)


class UpstreamerError(Exception):
    """`kind` is for scripts, `message` gives the cause, and `hint` says what to do."""

    kind = "internal"
    exit_code = Exit.BUG

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class InputError(UpstreamerError):
    kind = "input"
    exit_code = Exit.INPUT


class UsageError(InputError):
    kind = "usage"


class UnknownRevisionError(InputError):
    """The remote answered, and has no such branch, tag or commit."""


class UnknownSeriesError(InputError):
    """Some of a command's arguments name no series. `errors` has the error for each of them."""

    def __init__(self, errors: Mapping[str, InputError]) -> None:
        super().__init__("; ".join(error.message for error in errors.values()))
        self.errors = errors


class IntegrityError(InputError):
    """A file is not what its hash says, or is unsafe to unpack."""

    kind = "integrity"


class UnexportedError(InputError):
    """A checkout holds work that the patch files lack."""

    kind = "unexported"


class ConflictError(UpstreamerError):
    kind = "conflict"
    exit_code = Exit.CONFLICT


class UnavailableError(UpstreamerError):
    """Something outside is missing: the network, a program, or room on a disk."""

    kind = "unavailable"
    exit_code = Exit.UNAVAILABLE


class NoEnvironmentError(UnavailableError):
    """The environment that a validation needs cannot be made. `log` is the installer's output."""

    def __init__(self, message: str, hint: str | None = None, log: str = "") -> None:
        super().__init__(message, hint)
        self.log = log


class StaleError(UpstreamerError):
    kind = "stale"
    exit_code = Exit.NEGATIVE


class NotProvenError(UpstreamerError):
    """A step needed a verdict that the runs did not give."""

    kind = "not-proven"
    exit_code = Exit.NEGATIVE


class CheckError(UpstreamerError):
    """The series is not fit to be sent."""

    kind = "check"
    exit_code = Exit.NEGATIVE


class DeclinedError(CheckError):
    kind = "declined"


class NoEvidenceError(StaleError):
    kind = "no-evidence"


class InterruptedCommandError(UpstreamerError):
    kind = "interrupted"


# What bad input or a bad machine can cause. Any other exception is a bug.
EXPECTED_ERRORS = (UpstreamerError, OSError, RecursionError)


def explained(error: UpstreamerError | OSError | RecursionError) -> UpstreamerError:
    """One of the EXPECTED_ERRORS, in the form that is shown to the user."""
    if isinstance(error, UpstreamerError):
        return error
    if isinstance(error, RecursionError):  # only an input's own nesting makes our code recurse
        return InputError("a path, a value or a stack of series is nested too deeply to be handled")
    message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, IsADirectoryError | NotADirectoryError | FileExistsError):
        return InputError(message)
    return UnavailableError(message)


def suggest(word: str, choices: Iterable[str], label: str) -> str | None:
    """A hint for a mistyped `word`: the nearest choice, or else all of them under `label`."""
    known = sorted(choices)
    if near := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{near[0]}'?"
    if not known:
        return None
    return f"{label}: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."
