"""How one rank ended: by a fault of its own, or because of another's."""

import re
import signal

from upstreamer.evidence.run import Rank
from upstreamer.evidence.wording import describe_exit
from upstreamer.harness.shared import waits
from upstreamer.harness.shared.activity import Operation

_FROM_TORCH = ("RuntimeError", "torch.")
_PEER_LOST = re.compile(
    r"Connection (closed|reset) by peer|Connection was likely closed|ncclRemoteError"
    r"|remote process exited|(gloo|pair\.cc).*(Broken pipe|Socket closed|Connection refused)"
)
_GAVE_UP_WAITING = re.compile(
    r"Timed out waiting \d+ms for (recv|send)|collective operation timeout|wait timeout after \d+"
    r"|failed to pass monitoredBarrier|Application timeout caused pair closure|Operation timed out!"
)


def failed(rank: Rank) -> bool:
    return bool(rank.error or rank.exit_code)


def running(rank: Rank) -> bool:
    return rank.exit_code is None and not rank.error


def has_left(rank: Rank) -> bool:
    """Whether it exited with 0, or is leaving its groups, which with NCCL waits for its peers."""
    stack = rank.activity.stack if rank.activity else ""
    return rank.passed or (running(rank) and ", in destroy_process_group\n" in stack)


def aborted(rank: Rank) -> bool:
    return rank.error is None and rank.exit_code == -signal.SIGABRT


def failed_at(rank: Rank) -> float:
    return rank.error.at if rank.error else rank.seconds


def lost_a_peer(rank: Rank) -> bool:
    if rank.activity and rank.activity.queued and _PEER_LOST.search(rank.abort_message):
        return True  # by NCCL's watchdog
    return any(_matches(text, _PEER_LOST) for text in _texts(rank))


def outlived_a_peer(rank: Rank) -> bool:
    """Whether its last wait lost a peer, even if it caught that and went on."""
    return rank.activity is not None and _matches(rank.activity.wait_error, _PEER_LOST)


def gave_up_waiting(rank: Rank) -> bool:
    if aborted(rank) and rank.activity and rank.activity.queued:  # NCCL's watchdog does that
        if rank.abort_message:
            return _GAVE_UP_WAITING.search(rank.abort_message) is not None
        unfinished = waits.unfinished(rank.activity)
        return any(op.timeout and op.at + op.timeout <= rank.seconds for op in unfinished)
    return any(_matches(text, _GAVE_UP_WAITING) for text in _texts(rank))


def is_victim(rank: Rank) -> bool:
    """Whether it failed because of another rank."""
    return lost_a_peer(rank) or gave_up_waiting(rank)


def _matches(text: str, pattern: re.Pattern[str]) -> bool:
    return text.startswith(_FROM_TORCH) and pattern.search(text) is not None


def _texts(rank: Rank) -> list[str]:
    texts = [rank.error.text, *rank.error.chain] if rank.error else []
    # A program may catch the error, and then exit.
    exited = rank.error.type == "SystemExit" if rank.error else rank.exit_code in range(256)
    if rank.activity and exited:
        texts += [rank.activity.wait_error, rank.activity.logged]
    return texts


def waits_in(rank: Rank) -> list[Operation]:
    """What it was waiting in when it was stopped, or when that failed."""
    activity = rank.activity
    if activity is None:
        return []
    if is_victim(rank):  # gloo marks a failed collective as done, so fall back to the last one
        last = [operation for operation in activity.operations[-1:] if not operation.is_message]
        return waits.unfinished(activity) or last
    waiting = running(rank) and (activity.waiting or activity.queued)
    return waits.unfinished(activity) if waiting else []


def waits_unrecorded(rank: Rank) -> bool:
    """Whether it waits in a collective that has no record, as when the Flight Recorder is off."""
    activity = rank.activity
    if activity is None or not running(rank) or waits.unfinished(activity):
        return False
    return activity.waiting and not activity.waits_for_thread


def was_sent_too_much(rank: Rank) -> bool:
    """By gloo's own words."""
    return aborted(rank) and "op.preamble.length <=" in rank.abort_message


def error_being_handled(rank: Rank) -> str:
    """The exception of its own that it was cleaning up after, as in `finally: barrier()`."""
    if rank.error:
        texts = list(rank.error.chain) if is_victim(rank) else []
    else:
        texts = [rank.activity.handling] if rank.activity else []
    own = [text for text in texts if not _matches(text, _PEER_LOST)]
    return next((text for text in own if not _matches(text, _GAVE_UP_WAITING)), "")


def failure_key(rank: Rank) -> tuple[str, str] | int | None:
    """What is equal for ranks that failed in the same way."""
    return (rank.error.type, rank.error.where) if rank.error else rank.exit_code


def kind(rank: Rank) -> str:
    if rank.error:
        return "exit" if rank.error.type == "SystemExit" else "exception"
    return "signal" if (rank.exit_code or 0) < 0 else "exit"


def message(rank: Rank) -> str:
    if rank.error:
        return rank.error.text
    return ": ".join(filter(None, [describe_exit(rank.exit_code), rank.abort_message]))
