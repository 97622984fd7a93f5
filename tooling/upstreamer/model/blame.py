"""Why a side failed, from how its ranks ended.

When one rank dies its peers fail too, often sooner on the clock than the culprit can report.
"""

import re
import signal
from collections.abc import Sequence

from upstreamer.model.evidence import Cause, Rank

_FROM_TORCH = ("RuntimeError", "torch.")
_PEER_LOST = re.compile(
    r"Connection (closed|reset) by peer|Connection was likely closed|ncclRemoteError"
    r"|remote process exited|gloo.*(Broken pipe|Socket closed|Connection refused)"
)
_GAVE_UP_WAITING = re.compile(
    r"Timed out waiting \d+ms for (recv|send)|collective operation timeout|wait timeout after \d+"
    r"|failed to pass monitoredBarrier|Application timeout caused pair closure|Operation timed out!"
)


def find_cause(ranks: Sequence[Rank], hang: str | None) -> Cause | None:
    """`hang` is the limit that ended the side, if one did. None means that the side passed."""
    failed = sorted(
        (rank for rank in ranks if rank.error or rank.exit_code),
        # A peer's abort comes from a communication thread that lost the culprit.
        key=lambda rank: (_aborted(rank), _failed_at(rank)),
    )
    waited = [rank for rank in failed if _says(rank, _GAVE_UP_WAITING)]
    bereft = [rank for rank in failed if _says(rank, _PEER_LOST)]
    if own := [rank for rank in failed if rank not in waited and rank not in bereft]:
        alike = [rank for rank in own if _signature(rank) == _signature(own[0])]
        # In the order of the ranks, so that the text does not depend on which was quicker.
        messages = dict.fromkeys(map(_message, sorted(alike, key=lambda rank: rank.rank)))
        return Cause(_kind(own[0]), _numbers(alike), "\n".join(messages))

    running = [rank for rank in ranks if rank.exit_code is None and not rank.error]
    if waited:
        message = f"hang: {_message(waited[0])}"
        return Cause("hang", _numbers([*waited, *running]), message)
    if bereft:
        if left := [rank for rank in ranks if rank.passed]:
            return Cause("early-exit", _numbers(left), "early exit with code 0")
        return Cause("exception", _numbers(bereft), _message(bereft[0]))
    if running:
        return Cause("hang", _numbers(running), f"hang: {hang}")
    return None


def _says(rank: Rank, pattern: re.Pattern[str]) -> bool:
    texts = (rank.error.text, *rank.error.chain) if rank.error else ()
    return any(text.startswith(_FROM_TORCH) and pattern.search(text) for text in texts)


def _aborted(rank: Rank) -> bool:
    return rank.error is None and rank.exit_code == -signal.SIGABRT


def _failed_at(rank: Rank) -> float:
    return rank.error.at if rank.error else rank.seconds


def _signature(rank: Rank) -> tuple[str, str] | int | None:
    return (rank.error.type, rank.error.where) if rank.error else rank.exit_code


def _kind(rank: Rank) -> str:
    if rank.error:
        return "exit" if rank.error.type == "SystemExit" else "exception"
    return "signal" if (rank.exit_code or 0) < 0 else "exit"


def _message(rank: Rank) -> str:
    return rank.error.text if rank.error else describe_exit(rank.exit_code)


def _numbers(ranks: Sequence[Rank]) -> tuple[int, ...]:
    return tuple(sorted(rank.rank for rank in ranks))


def describe_exit(code: int | None) -> str:
    if code is None:
        return "stopped while still running"
    if code >= 0:
        return f"exit code {code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"
