"""Who waits for whom, and whether that can ever end. Pure rules over the ranks' records.

They are in the harness because a deadlock must be ended where the ranks run.
"""

import math
from collections.abc import Collection, Mapping

from .records import JOIN, Activity, Operation, channel

Activities = Mapping[int, Activity]
# A wait with a timeout this short ends by itself soon enough, and the program may expect that.
_SHORT_TIMEOUT = 4.0
_SAME_SIZE = ("all_reduce", "allreduce", "broadcast", "reduce", "gather")
_SAME_SIZE_ON_NCCL = ("_all_gather_base", "_reduce_scatter_base", "_broadcast_oop", "_reduce_oop")


def signature(operation: Operation, queued: bool) -> tuple[object, ...]:
    """What the members of a group must agree on. Only NCCL can gather uneven tensors."""
    name = operation.name
    if name in (*_SAME_SIZE, *_SAME_SIZE_ON_NCCL) or (name == "all_gather" and not queued):
        return name, sum(map(math.prod, operation.sizes)), operation.dtypes[:1]
    return (name, operation.dtypes[:1]) if name.startswith("all_to_all") else (name,)


def counterparts(group: str, seq: int, ranks: Activities) -> dict[int, Operation]:
    """What each rank did as that collective of that group."""
    return {
        rank: each
        for rank, activity in ranks.items()
        for each in activity.operations
        if each.seq == seq and each.group == group and not each.is_message
    }


def absent(rank: int, operation: Operation, ranks: Activities) -> set[int]:
    """Those who have not done their part in a rank's operation, or are not known to have."""
    members = ranks[rank].groups.get(operation.group, ())
    others = {each: ranks.get(each, Activity()) for each in members if each != rank}
    if operation.is_message:
        return _unmatched(rank, operation, ranks[rank], others)
    if operation.name == JOIN:
        return {each for each, own in others.items() if own.groups.get(operation.group) != members}
    return {
        each for each, own in others.items() if own.issued.get(operation.group, 0) < operation.seq
    }


def _unmatched(rank: int, operation: Operation, own: Activity, others: Activities) -> set[int]:
    def count(activity: Activity, name: str, peer: int | None) -> int:
        return activity.posted.get(channel(operation.group, name, peer, operation.tag), 0)

    if operation.peer is None:
        sent = sum(count(each, "send", rank) for each in others.values())
        taken = sum(count(own, "recv", peer) for peer in others) + operation.seq
        return set(others) if sent < taken else set()
    peer = others.get(operation.peer, Activity())
    if operation.name == "recv":
        matched = count(peer, "send", rank)
    else:
        matched = count(peer, "recv", rank) + count(peer, "recv", None)
    return {operation.peer} if matched < operation.seq else set()


def unfinished(activity: Activity) -> list[Operation]:
    return [each for each in activity.operations if not each.done]


def disagree(found: Mapping[int, Operation], ranks: Activities) -> bool:
    return len({signature(each, ranks[rank].queued) for rank, each in found.items()}) > 1


def deadlocked(ranks: Activities, running: Collection[int]) -> bool:
    """Whether every running rank is blocked, and only on operations that cannot finish."""

    def hopeless(rank: int, operation: Operation) -> bool:
        if operation.timeout is not None and operation.timeout <= _SHORT_TIMEOUT:
            return False
        return bool(absent(rank, operation, ranks)) or (
            not operation.is_message
            and disagree(counterparts(operation.group, operation.seq, ranks), ranks)
        )

    def stuck(rank: int) -> bool:
        waits = unfinished(ranks[rank]) if rank in ranks and ranks[rank].blocked else []
        return bool(waits) and all(hopeless(rank, each) for each in waits)

    return bool(running) and all(map(stuck, running))
