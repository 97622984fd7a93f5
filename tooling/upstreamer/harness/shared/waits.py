"""Who waits for whom, and whether that can ever end. Pure rules over the ranks' records.

They are in the harness because a deadlock must be ended where the ranks run.
"""

import math
from collections.abc import Collection, Mapping

from .activity import JOIN, Activity, Operation, channel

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


def disagree(operations: Mapping[int, Operation], ranks: Activities) -> bool:
    """Whether the ranks' parts in one collective do not fit together."""
    return len({signature(own, ranks[rank].queued) for rank, own in operations.items()}) > 1


def collectives(ranks: Activities) -> dict[tuple[str, int], dict[int, Operation]]:
    """Each rank's part in each collective, by its group and its number."""
    parts: dict[tuple[str, int], dict[int, Operation]] = {}
    for rank, activity in ranks.items():
        for operation in activity.operations:
            if not operation.is_message:
                parts.setdefault((operation.group, operation.seq), {})[rank] = operation
    return parts


def unfinished(activity: Activity) -> list[Operation]:
    return [operation for operation in activity.operations if not operation.done]


def absent(rank: int, operation: Operation, ranks: Activities) -> set[int]:
    """The ranks that have not done their part in this rank's operation, as far as is known."""
    group, members = operation.group, ranks[rank].groups.get(operation.group, ())
    others = {member: ranks.get(member, Activity()) for member in members if member != rank}
    if operation.is_message:
        return _unmatched(rank, operation, ranks[rank], others)
    if operation.name == JOIN:
        return {other for other, own in others.items() if own.groups.get(group) != members}
    return {other for other, own in others.items() if own.issued.get(group, 0) < operation.seq}


def _unmatched(rank: int, message: Operation, own: Activity, others: Activities) -> set[int]:
    def count(activity: Activity, name: str, peer: int | None) -> int:
        return activity.posted.get(channel(message.group, name, peer, message.tag), 0)

    if message.peer is None:
        sent = sum(count(other, "send", rank) for other in others.values())
        taken = sum(count(own, "recv", peer) for peer in others) + message.seq
        return set(others) if sent < taken else set()
    peer = others.get(message.peer, Activity())
    if message.name == "recv":
        matched = count(peer, "send", rank)
    else:
        matched = count(peer, "recv", rank) + count(peer, "recv", None)
    return {message.peer} if matched < message.seq else set()


def deadlocked(ranks: Activities, running: Collection[int]) -> bool:
    """Whether every running rank is blocked, and only on operations that cannot finish."""
    parts = collectives(ranks)

    def hopeless(rank: int, operation: Operation) -> bool:
        if operation.timeout is not None and operation.timeout <= _SHORT_TIMEOUT:
            return False
        return bool(absent(rank, operation, ranks)) or (
            not operation.is_message and disagree(parts[operation.group, operation.seq], ranks)
        )

    def stuck(rank: int) -> bool:
        waits = unfinished(ranks[rank]) if rank in ranks and ranks[rank].blocked else []
        return bool(waits) and all(hopeless(rank, operation) for operation in waits)

    return bool(running) and all(map(stuck, running))
