"""Who is at fault, from what each rank was doing: who disagrees, and who keeps the rest waiting.

A strict majority decides a disagreement. Without one, all sides of it are named.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from upstreamer.evidence.wording import name_ranks, place_operation
from upstreamer.harness.shared import waits
from upstreamer.harness.shared.activity import Activity, Operation, channel
from upstreamer.harness.shared.waits import Activities


class Wait(NamedTuple):
    call: Operation  # that a rank waits in
    absent: set[int]  # the ranks that have not come to it


Waits = Mapping[int, Wait]  # by the rank that waits
Collective = dict[int, Operation]  # each member's part in one collective, by rank
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Suspects:
    ranks: tuple[int, ...]
    detail: str
    undecided: bool = False


def mismatches(records: Activities) -> list[Collective]:
    """The collectives on which members disagree, oldest first."""
    disputed = [c for c in waits.collectives(records).values() if waits.disagree(c, records)]
    return sorted(disputed, key=lambda collective: min(part.at for part in collective.values()))


def describe_difference(collective: Collective) -> str:
    if len({part.name for part in collective.values()}) > 1:
        return "different collectives"
    same_type = len({part.dtypes[:1] for part in collective.values()}) == 1
    return f"tensors of different {'sizes' if same_type else 'types'}"


def of_mismatch(collective: Collective, records: Activities) -> Suspects:
    parts = collective.items()
    camps = _camps({rank: waits.signature(part, records[rank].queued) for rank, part in parts})
    return _vote(
        camps, f"{describe_difference(collective)}: {_who_is_where(reversed(camps), collective)}"
    )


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
        return _of_messages(unanswered, calls, records)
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


def _of_messages(unanswered: Mapping[int, int], calls: Collective, records: Activities) -> Suspects:
    """A missing send looks just like a receive too many, unless most ranks make that same send."""
    peers = sorted(set(unanswered.values()))
    both = sorted({*unanswered, *peers})
    detail = f"a message has no counterpart: {_who_is_where([[rank] for rank in both], calls)}"
    first = calls[min(unanswered)]
    lacking = "send" if first.name == "recv" else "recv"

    def total(rank: int) -> int:
        posted = records[rank].posted if rank in records else {}
        return sum(n for key, n in posted.items() if key.startswith(f"{first.group} {lacking} "))

    members = records[min(unanswered)].groups.get(first.group, ())
    usual, *odd = _camps({rank: total(rank) for rank in members})
    if odd == [peers] and len(usual) > len(peers) and total(peers[0]) < total(usual[0]):
        return Suspects(tuple(peers), f"{detail}; it made fewer {lacking}s than every other rank")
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
