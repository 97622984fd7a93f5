"""Who waits for whom, and whether that can ever end. Pure rules over the ranks' records.

They are in the harness because a deadlock must be ended where the ranks run.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from .activity import CONNECT, JOIN, Activity, Operation, channel

Activities = Mapping[int, Activity]
# A wait with a timeout this short ends by itself soon enough, and the program may expect that.
_SHORT_TIMEOUT = 4.0
_SAME_SIZE = ("all_reduce", "allreduce", "broadcast", "reduce", "gather")
_SAME_SIZE_ON_NCCL = ("_all_gather_base", "_reduce_scatter_base", "_broadcast_oop", "_reduce_oop")


class UnequalSplit(NamedTuple):
    sender: int
    receiver: int
    sent: int  # elements
    expected: int


def signature(operation: Operation, queued: bool) -> tuple[object, ...]:
    """What the members of a group must agree on. Only NCCL can gather uneven tensors."""
    name = operation.name
    if name in (*_SAME_SIZE, *_SAME_SIZE_ON_NCCL) or (name == "all_gather" and not queued):
        return name, sum(map(math.prod, operation.sizes)), operation.dtypes[:1]
    return (name, operation.dtypes[:1]) if operation.is_all_to_all else (name,)


def disagree(operations: Mapping[int, Operation], ranks: Activities) -> bool:
    """Whether the ranks' parts in one collective do not fit together."""
    return differ_in_kind(operations, ranks) or bool(unequal_splits(operations, ranks))


def differ_in_kind(operations: Mapping[int, Operation], ranks: Activities) -> bool:
    return len({signature(own, ranks[rank].queued) for rank, own in operations.items()}) > 1


def unequal_splits(operations: Mapping[int, Operation], ranks: Activities) -> list[UnequalSplit]:
    """The pairs of ranks that disagree on what one sends the other in an all_to_all."""

    def by_peer(rank: int, counts: tuple[int, ...]) -> dict[int, int]:
        return dict(zip(ranks[rank].groups.get(operations[rank].group, ()), counts, strict=False))

    expected = {rank: by_peer(rank, own.receives) for rank, own in operations.items()}
    return [
        UnequalSplit(sender, receiver, sent, wanted)
        for sender, own in operations.items()
        for receiver, sent in by_peer(sender, own.sends).items()
        if (wanted := expected.get(receiver, {}).get(sender, sent)) != sent
    ]


def members_differ(group: str, ranks: Activities) -> bool:
    """torch names groups by counting them, so ranks that make different ones can share a name."""
    return len({own.groups[group] for own in ranks.values() if group in own.groups}) > 1


def collectives(ranks: Activities) -> dict[tuple[str, int], dict[int, Operation]]:
    """Each rank's part in each collective, by its group and its number."""
    parts: dict[tuple[str, int], dict[int, Operation]] = {}
    for rank, activity in ranks.items():
        for operation in activity.operations:
            if not operation.is_message and operation.name != CONNECT:  # which may be any of them
                parts.setdefault((operation.group, operation.seq), {})[rank] = operation
    return parts


def unfinished(activity: Activity) -> list[Operation]:
    return [operation for operation in activity.operations if not operation.done]


def with_all_messages(ranks: Activities) -> dict[int, Activity]:
    """Count NCCL's finished messages too, if every rank's records go back to its first.

    A small send can finish before its receive has begun. So to match only the unfinished messages
    is a guess, which will do for blame, and not for the proof of a deadlock.
    """
    if _lost_messages(ranks):
        return dict(ranks)

    def counted(activity: Activity) -> Activity:
        earlier = Counter(activity.uncounted)
        operations = tuple(
            replace(op, seq=op.seq + earlier[channel(op.group, op.name, op.peer, op.tag)])
            for op in activity.operations
        )
        posted = dict(Counter(activity.posted) + earlier)
        return replace(activity, posted=posted, operations=operations, uncounted={})

    return {rank: counted(activity) for rank, activity in ranks.items()}


def _lost_messages(ranks: Activities) -> bool:
    return any(activity.uncounted is None for activity in ranks.values())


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


def _same_call_with_other_types(collective: Mapping[int, Operation]) -> bool:
    parts = collective.values()
    return len({part.name for part in parts}) == 1 < len({part.dtypes[:1] for part in parts})


def deadlocked(ranks: Activities, running: Collection[int]) -> bool:
    """Whether every running rank is blocked, and only on what cannot finish."""
    parts = collectives(ranks)

    def hopeless(rank: int, operation: Operation) -> bool:
        if operation.timeout is not None and operation.timeout <= _SHORT_TIMEOUT:
            return False
        if members_differ(operation.group, ranks) and not ranks[rank].queued:
            return True  # gloo has connected it with the wrong peers, or with none
        if operation.is_message and operation.on_device and _lost_messages(ranks):
            return False
        collective = {} if operation.is_message else parts.get((operation.group, operation.seq), {})
        if operation.on_device and _same_call_with_other_types(collective):
            collective = {}  # NCCL moves bytes, and those may fit
        return bool(absent(rank, operation, ranks)) or disagree(collective, ranks)

    def stuck(rank: int) -> bool:
        if rank not in ranks or not ranks[rank].blocked:
            return False
        waits = unfinished(ranks[rank])
        # Which of gloo's operations a thread waits for is not known, so all must be hopeless.
        on_host = [operation for operation in waits if not operation.on_device]
        if not all(hopeless(rank, operation) for operation in on_host):
            return False
        if ranks[rank].waits_for_device:
            return any(hopeless(rank, operation) for operation in waits if operation.holds_host)
        return bool(on_host) if waits else ranks[rank].waits_for_thread

    return bool(running) and all(map(stuck, running))
