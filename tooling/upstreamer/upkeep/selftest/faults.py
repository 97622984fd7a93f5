"""The known faults, and the cause that each must be given. `program` has a function for each.

Saved recordings name these: rename none.
"""

import re
from dataclasses import dataclass

from upstreamer.evidence.run import Cause
from upstreamer.evidence.wording import name_suspects

_DEADLOCK = r"^hang: deadlock\b.*"
_MAJORITY = 3  # fewer ranks cannot outvote a culprit


@dataclass(frozen=True)
class Fault:
    culprit: str  # what that rank does
    kind: str  # a regex for the cause's kind
    says: str  # a regex for its message, followed by its detail
    fewest_ranks: int = 2

    def objection(self, cause: Cause, culprit: int, ranks: int) -> str | None:
        """What is wrong with this cause, if anything."""
        is_a_tie = ranks < _MAJORITY and cause.undecided and culprit in cause.ranks
        if (cause.ranks, cause.undecided) != ((culprit,), False) and not is_a_tie:
            return f"it names {name_suspects(cause) or 'no rank'}, and rank {culprit} is at fault"
        if not re.fullmatch(self.kind, cause.kind):
            return f"its kind is {cause.kind}, and should be {self.kind.replace('|', ' or ')}"
        if not re.search(self.says, f"{cause.message}\n{cause.detail}", re.S):
            return f"its message and detail should match {self.says}"
        return None


_THE_BUG = "ValueError: the bug"
_ON_EITHER = {
    "exception": Fault("raises", "exception", _THE_BUG),
    "segfault": Fault("crashes", "signal", "killed by SIGSEGV"),
    "order": Fault("uses two groups in another order", "hang", _DEADLOCK + "wait for each other"),
    "missing_send": Fault("skips a send", "hang", _DEADLOCK + "has no counterpart"),
    "dead_thread": Fault(
        "waits for its dead thread", "hang", _DEADLOCK + "a thread died of ZeroDivisionError"
    ),
    "sleep": Fault("sleeps", "hang", "^hang: stalled.*never came to all_reduce"),
    "slow_host": Fault("computes while the others wait, then raises", "exception", _THE_BUG),
}
_DIFFERENT = _DEADLOCK + "different collectives"
_EARLY_EXIT = "early exit with code 0"
_WITH_GLOO = {
    "early_exit": Fault("exits with 0", "early-exit", _EARLY_EXIT),
    "peers_exit": Fault("exits with 0, and the others with 1", "early-exit", _EARLY_EXIT),
    "peers_assert": Fault("crashes, and the others raise", "signal", "killed by SIGSEGV"),
    "caught": Fault("fails a test", "exception", _THE_BUG),
    "swallowed": Fault("catches its error, and exits", "exit", f"had caught {_THE_BUG}"),
    "cleanup": Fault(
        "raises, and waits in `finally`", "hang", f"{_DEADLOCK}while handling {_THE_BUG}"
    ),
    "skipped": Fault("skips a collective", "hang", _DIFFERENT),
    "idle_pool": Fault("skips one, beside idle threads", "hang", _DIFFERENT),
    "went_past": Fault("skips one, and waits for a message", "hang", _DEADLOCK + "went past", 3),
    "backward": Fault("skips DDP's backward pass", "hang", _DIFFERENT),
    "skipped_group": Fault("skips `new_group`", "hang", _DEADLOCK + "the making of group 1"),
    "extra": Fault("makes a collective too many", "mismatch", "most ranks never made", 3),
    "future": Fault("makes one too many, in a thread", "hang", _DIFFERENT),
    "smaller": Fault("reduces a smaller tensor", "mismatch", r"Float\[32]"),
    "larger": Fault("reduces a larger tensor", "mismatch", r"Float\[128]"),
    "dtype": Fault("reduces another type", "mismatch", "tensors of different types"),
    "splits": Fault("has other splits in all_to_all", "mismatch", "sends 12 elements to rank"),
}
# What NCCL does with collectives that do not fit together is undefined, so those are left out.
_WITH_NCCL = {
    "early_exit": Fault("exits with 0", "hang|early-exit", f"never came to|{_EARLY_EXIT}"),
    "device_wait": Fault(
        "skips what the others' GPUs wait for", "hang", _DEADLOCK + "wait for each other"
    ),
    "slow_kernel": Fault("waits for a slow kernel, then raises", "exception", _THE_BUG),
}
FAULTS = {"cpu": _ON_EITHER | _WITH_GLOO, "cuda": _ON_EITHER | _WITH_NCCL}  # by device
