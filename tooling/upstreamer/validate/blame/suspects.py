"""Who is at fault, from what each rank was doing: who disagrees, and who keeps the rest waiting.

A strict majority decides a disagreement. Without one, all sides of it are named.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from upstreamer.evidence.wording import name_ranks, numbers, place_operation
from upstreamer.harness.shared import waits
from upstreamer.harness.shared.activity import Activity, Operation, channel
from upstreamer.harness.shared.waits import Activities


class Wait(NamedTuple):
    call: Operation  # that a rank waits in
    absent: set[int]  # the ranks that have not come to it


Waits = Mapping[int, Wait]  # by the rank that waits
Collective = dict[int, Operation]  # each member's part in one collective, by rank
K = TypeVar("K", bound=Hashable)
_MOST_SPLITS = 4  # that a detail lists


@dataclass(frozen=True)
class Suspects:
    ranks: tuple[int, ...]
    detail: str
    undecided: bool = False


def mismatches(records: Activities) -> list[Collective]:
    """The collectives on which members disagree, oldest first."""
    disputed = [c for c in waits.collectives(records).values() if waits.disagree(c, records)]
    return sorted(disputed, key=lambda collective: min(part.at for part in collective.values()))


def describe_difference(collective: Collective, records: Activities) -> str:
    if not waits.differ_in_kind(collective, records):
        return "splits that differ"
    if len({part.name for part in collective.values()}) > 1:
        return "different collectives"
    same_type = len({part.dtypes[:1] for part in collective.values()}) == 1
    return f"tensors of different {'sizes' if same_type else 'types'}"


def of_mismatch(collective: Collective, records: Activities) -> Suspects:
    difference, parts = describe_difference(collective, records), collective.items()
    camps = _camps({rank: waits.signature(part, records[rank].queued) for rank, part in parts})
    if camps[1:]:
        return _vote(camps, f"{difference}: {_who_is_where(reversed(camps), collective)}")
    splits = waits.unequal_splits(collective, records)
    pairs = [{split.sender, split.receiver} for split in splits]
    # A rank that disagrees with several others is outvoted by them.
    ranks = set.intersection(*pairs) or set.union(*pairs)
    told = [
        f"rank {sender} sends {sent} elements to rank {receiver}, which expects {expected}"
        for sender, receiver, sent, expected in splits[:_MOST_SPLITS]
    ]
    call = collective[splits[0].sender]
    detail = f"{difference} in {place_operation(replace(call, sizes=()))}: {'; '.join(told)}"
    return Suspects(tuple(sorted(ranks)), detail, undecided=len(ranks) > 1)


def of_members(group: str, records: Activities) -> Suspects:
    """Of ranks that made different groups under one name."""
    members = {rank: own.groups[group] for rank, own in records.items() if group in own.groups}
    camps = _camps(members)
    places = (f"[{numbers(members[camp[0]])}] on {name_ranks(camp)}" for camp in camps)
    detail = f"different members in group {group}: {'; '.join(places)}"
    if set(members) <= set(members[camps[0][0]]):
        return _vote(camps, detail)
    # Each made only its own group, and all of them should have made every one.
    return Suspects(tuple(sorted(members)), detail, undecided=True)


def as_of(time: float, activity: Activity) -> Activity:
    """A rank's record without the operations that it began after that time."""
    issued, posted = dict(activity.issued), dict(activity.posted)
    for late in (operation for operation in activity.operations if operation.at > time):
        line = channel(late.group, late.name, late.peer, late.tag)
        counts, key = (posted, line) if late.is_message else (issued, late.group)
        counts[key] = min(counts.get(key, 0), late.seq - 1)
    earlier = tuple(operation for operation in activity.operations if operation.at <= time)
    return replace(activity, issued=issued, posted=posted, operations=earlier)


def first_unjoined_waits(waiting: Mapping[int, Sequence[Operation]], records: Activities) -> Waits:
    """For each rank, the first of its operations that others have yet to join."""
    edges = {}
    for rank, operations in waiting.items():
        for operation in operations:
            if absent := waits.absent(rank, operation, records):
                edges[rank] = Wait(operation, absent)
                break
    return edges


def of_absence(absent: Sequence[int], edges: Waits) -> Suspects:
    """`absent` are waited for, and wait for nobody."""
    calls = {rank: edge.call for rank, edge in edges.items() if edge.absent & set(absent)}
    camps = _camps({rank: place_operation(call) for rank, call in calls.items()})
    # A receive from any rank does not say which of them should have sent.
    from_any = any(call.is_message and call.peer is None for call in calls.values())
    places = (
        f"{place_operation(calls[camp[0]])}, where {name_ranks(camp)} waited" for camp in camps
    )
    detail = f"{name_ranks(absent)} never came to {'; or to '.join(places)}"
    return Suspects(tuple(absent), detail, undecided=from_any and len(absent) > 1)


def of_cycle(edges: Waits, records: Activities) -> Suspects | None:
    """Of ranks that wait for each other, leaving out those that only wait for them."""
    reach = {rank: _reachable(rank, edges) for rank in edges}
    cycle = {rank for rank in edges if all(rank in reach.get(other, ()) for other in reach[rank])}
    if not cycle:
        return None
    calls = {rank: edges[rank].call for rank in cycle}
    # One missing message can block a whole pipeline. Blame the pair whose peer has moved on.
    unanswered = {
        rank: call.peer
        for rank, call in calls.items()
        if call.peer is not None and call.peer in calls and not calls[call.peer].is_message
    }
    if unanswered:
        return _of_messages(unanswered, edges, records)
    if any(call.is_message for call in calls.values()):
        camps = _camps({rank: (call.name, call.peer) for rank, call in calls.items()})
        detail = f"they wait for each other: {_who_is_where(camps, calls)}"
        return Suspects(tuple(sorted(cycle)), detail, undecided=True)
    camps = _camps({rank: (call.group, call.name, call.seq) for rank, call in calls.items()})
    detail = f"they wait for each other: {_who_is_where(reversed(camps), calls)}"
    # Only those at odds with the largest camp are outvoted: others may just be held up by them.
    largest, awaited_by_it = set(camps[0]), edges[camps[0][0]].absent
    if all(rank in awaited_by_it and edges[rank].absent & largest for rank in cycle - largest):
        return _vote(camps, detail)
    return Suspects(tuple(sorted(cycle)), detail, undecided=True)


def _of_messages(unanswered: Mapping[int, int], edges: Waits, records: Activities) -> Suspects:
    """Each of `unanswered` waits for a message with a peer, and that peer waits in a collective.

    Either the peer skipped its end of the message, or the waiter went past the collective. The
    other ranks' messages may tell which. If they have none, the two look just the same.
    """
    waiters, peers = sorted(unanswered), sorted(set(unanswered.values()))
    both = sorted({*waiters, *peers})
    calls = {rank: edge.call for rank, edge in edges.items()}
    detail = f"a message has no counterpart: {_who_is_where([[rank] for rank in both], calls)}"
    message, collective = calls[waiters[0]], edges[peers[0]]
    members = records[waiters[0]].groups.get(message.group, ())
    others = [rank for rank in members if rank not in both]

    def posted(rank: int, name: str, peer: int | None = None) -> int:
        start = f"{message.group} {name} {'' if peer is None else f'{peer} '}"
        counts = records[rank].posted if rank in records else {}
        return sum(count for key, count in counts.items() if key.startswith(start))

    lacking = "send" if message.name == "recv" else "recv"
    usual, *odd = _camps({rank: posted(rank, lacking) for rank in members})
    by_peers = min(posted(peer, lacking) for peer in peers)
    by_waiters = min(posted(waiter, message.name) for waiter in waiters)
    waiters_are_ahead = all(posted(rank, message.name) < by_waiters for rank in others)
    peers_are_behind = any(posted(rank, lacking) > by_peers for rank in others)
    if peers_are_behind and not waiters_are_ahead and odd == [peers] and len(usual) > len(peers):
        return Suspects(tuple(peers), f"{detail}; it made fewer {lacking}s than every other rank")

    size = len(records[peers[0]].groups.get(collective.call.group, ()))
    most_wait_for_them = collective.absent == set(waiters) and size > 2 * len(waiters)
    others_take_part = any(
        posted(rank, name) or posted(waiters[0], name, rank)
        for rank in others
        for name in ("send", "recv")
    )
    if waiters_are_ahead and not peers_are_behind and most_wait_for_them and others_take_part:
        return Suspects(tuple(waiters), f"{detail}; it went past what most ranks wait in")
    return Suspects(tuple(both), detail, undecided=True)


def _camps(position_by_rank: Mapping[int, K]) -> list[list[int]]:
    """The ranks that agree with each other, the largest camp first."""
    camps: dict[K, list[int]] = {}
    for rank, stand in sorted(position_by_rank.items()):
        camps.setdefault(stand, []).append(rank)
    return sorted(camps.values(), key=len, reverse=True)


def _vote(camps: list[list[int]], detail: str) -> Suspects:
    rest = [rank for camp in camps[1:] for rank in camp]
    if rest and len(camps[0]) > len(rest):
        return Suspects(tuple(sorted(rest)), detail)
    return Suspects(tuple(sorted(camps[0] + rest)), detail, undecided=True)


def _who_is_where(camps: Iterable[Sequence[int]], calls: Collective) -> str:
    return "; ".join(f"{name_ranks(camp)} in {place_operation(calls[camp[0]])}" for camp in camps)


def _reachable(start: int, edges: Waits) -> set[int]:
    reached, fringe = set[int](), {start}
    while fringe:
        fringe = {other for rank in fringe & edges.keys() for other in edges[rank].absent} - reached
        reached |= fringe
    return reached
