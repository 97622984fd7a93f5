"""Whether a proof's failure comes from the missing patches, and not from having run first.

The first side meets the cold cache, the slow download or the outage that then passes. So the
before side must fail again after an after side has run: as the control of a single pair, or in a
later pair of interleaved repeats.
"""

from collections import Counter
from collections.abc import Sequence

from upstreamer.evidence.expected_failure import as_declared
from upstreamer.evidence.run import Run, Side
from upstreamer.workspace.settings import Validation

_AGAIN = "when the before side ran again after the after side"


def doubt(validation: Validation, runs: Sequence[Run]) -> str | None:
    """Why these pooled runs, in which the before side failed as declared, do not show that."""
    for run in runs:
        for pair in run.pairs:
            control = pair.control
            if control is None or control.cause is None:
                continue
            said = control.cause.message.strip().partition("\n")[0][:200]
            if control.status == "failed" and not is_alike(validation, pair.before, control):
                return f"{_AGAIN}, as a control, it failed in another way: {said}"
            if control.status == "error" and run is runs[-1]:
                return f"the control, a second before side, does not count: {said}"
    if any(run.rules < 2 and _failures(run) for run in runs):
        return None

    again = [side for run in runs for side in _failures(run) if side is not run.pairs[0].before]
    if not again:
        passed = any(side.status == "passed" for run in runs for side in _later_befores(run))
        if not passed:
            return "the before side was not run again after the after side, as a control"
        return (
            f"{_AGAIN}, as a control, it passed: the failure may come from a cold cache, an "
            "outage or chance, and not from the missing patches. For a race, use --repeat"
        )
    errors = Counter(error_of(side) for run in runs for side in _failures(run))
    if validation.fails_with is None and all(errors[error_of(side)] < 2 for side in again):
        return f"{_AGAIN}, it never failed in the same way twice"
    return None


def error_of(side: Side) -> tuple[str, str]:
    """The kind of a failure, and its type: the exception's, or the signal or the exit code."""
    return (side.cause.kind, side.cause.message.partition(":")[0]) if side.cause else ("", "")


def is_alike(validation: Validation, before: Side, control: Side) -> bool:
    if validation.fails_with is not None:
        return as_declared(validation, control)
    return error_of(before) == error_of(control)


def _later_befores(run: Run) -> list[Side]:
    controls = [pair.control for pair in run.pairs if pair.control]
    return [*(pair.before for pair in run.pairs[1:]), *controls]


def _failures(run: Run) -> list[Side]:
    befores = [run.pairs[0].before, *_later_befores(run)]
    return [side for side in befores if side.status == "failed"]
