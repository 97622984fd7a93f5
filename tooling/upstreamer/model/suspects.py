"""Who is at fault, from what each rank was doing: who disagrees, and who keeps the rest waiting.

A strict majority decides a disagreement. Without one, all sides of it are named.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from upstreamer.harness import waits
from upstreamer.harness.records import Activity, Operation, channel
from upstreamer.harness.waits import Activities
from upstreamer.model.wording import name_ranks, place_operation

Waits = Mapping[int, Sequence[Operation]]  # what each waiting rank waits in
Step = dict[int, Operation]  # one collective of one group, by rank
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Suspects:
    ranks: tuple[int, ...]
    detail: str
    undecided: bool = False


def _camps(stands: Mapping[int, K]) -> list[list[int]]:
    """The ranks that agree, the largest camp first."""
    camps: dict[K, list[int]] = {}
    for rank, stand in sorted(stands.items()):
        camps.setdefault(stand, []).append(rank)
    return sorted(camps.values(), key=len, reverse=True)


def _vote(camps: list[list[int]], detail: str) -> Suspects:
    rest = [rank for camp in camps[1:] for rank in camp]
    if rest and len(camps[0]) > len(rest):
        return Suspects(tuple(sorted(rest)), detail)
    return Suspects(tuple(sorted(camps[0] + rest)), detail, undecided=True)


def _each_in(camps: Iterable[Sequence[int]], doing: Step) -> str:
    return "; ".join(f"{name_ranks(camp)} in {place_operation(doing[camp[0]])}" for camp in camps)


def mismatches(ranks: Activities) -> list[Step]:
    """The collectives on which members disagree, oldest first."""
    steps: dict[tuple[str, int], Step] = {}
    for rank, activity in ranks.items():
        for each in activity.operations:
            if not each.is_message:
                steps.setdefault((each.group, each.seq), {})[rank] = each
    found = [step for step in steps.values() if waits.disagree(step, ranks)]
    return sorted(found, key=lambda step: min(each.at for each in step.values()))


def differing(step: Step) -> str:
    if len({each.name for each in step.values()}) > 1:
        return "different collectives"
    same_type = len({each.dtypes[:1] for each in step.values()}) == 1
    return f"tensors of different {'sizes' if same_type else 'types'}"


def of_mismatch(step: Step, ranks: Activities) -> Suspects:
    camps = _camps({rank: waits.signature(each, ranks[rank].queued) for rank, each in step.items()})
    return _vote(camps, f"{differing(step)}: {_each_in(reversed(camps), step)}")


def as_of(time: float, activity: Activity) -> Activity:
    """Without what was begun later: a rank that came after a timeout was absent."""
    issued, posted = dict(activity.issued), dict(activity.posted)
    for each in activity.operations:
        if each.at > time:
            line = channel(each.group, each.name, each.peer, each.tag)
            counts, key = (posted, line) if each.is_message else (issued, each.group)
            counts[key] = min(counts.get(key, 0), each.seq - 1)
    before = tuple(each for each in activity.operations if each.at <= time)
    return replace(activity, issued=issued, posted=posted, operations=before)


def awaited(waiting: Waits, ranks: Activities) -> dict[int, tuple[Operation, set[int]]]:
    """For each rank, the first operation that others have yet to join, and those others."""
    found = {}
    for rank, operations in waiting.items():
        for operation in operations:
            if missing := waits.absent(rank, operation, ranks):
                found[rank] = operation, missing
                break
    return found


def of_absence(roots: Sequence[int], edges: Mapping[int, tuple[Operation, set[int]]]) -> Suspects:
    """`roots` are waited for, and wait for nobody."""
    doing = {rank: each for rank, (each, missing) in edges.items() if missing & set(roots)}
    camps = _camps({rank: place_operation(each) for rank, each in doing.items()})
    # A receive from any rank does not say which of them should have sent.
    vague = len(roots) > 1 and any(each.is_message and each.peer is None for each in doing.values())
    places = (
        f"{place_operation(doing[camp[0]])}, where {name_ranks(camp)} waited" for camp in camps
    )
    detail = f"{name_ranks(roots)} never came to {'; or to '.join(places)}"
    return Suspects(tuple(roots), detail, vague)


def of_cycle(edges: Mapping[int, tuple[Operation, set[int]]], ranks: Activities) -> Suspects | None:
    """Of ranks that wait for each other, leaving out those that only wait for them."""
    reach = {rank: _reachable(rank, edges) for rank in edges}
    cycle = {rank for rank in edges if all(rank in reach.get(each, ()) for each in reach[rank])}
    if not cycle:
        return None
    doing = {rank: edges[rank][0] for rank in cycle}
    # Behind a missing message, a whole pipeline may wait. It starts where the peer has gone on.
    unanswered = {
        rank: each.peer
        for rank, each in doing.items()
        if each.peer in doing and each.peer is not None and not doing[each.peer].is_message
    }
    if unanswered:
        return _of_messages(unanswered, doing, ranks)
    camps = _camps({rank: (each.group, each.name, each.seq) for rank, each in doing.items()})
    detail = f"they wait for each other: {_each_in(reversed(camps), doing)}"
    if any(each.is_message for each in doing.values()):
        camps = _camps({rank: (each.name, each.peer) for rank, each in doing.items()})
        detail = f"they wait for each other: {_each_in(camps, doing)}"
        return Suspects(tuple(sorted(cycle)), detail, undecided=True)
    # Only those at odds with the largest camp are outvoted: others may just be held up by them.
    most, rest = set(camps[0]), cycle - set(camps[0])
    if not all(each in edges[camps[0][0]][1] and edges[each][1] & most for each in rest):
        return Suspects(tuple(sorted(cycle)), detail, undecided=True)
    return _vote(camps, detail)


def _of_messages(unanswered: Mapping[int, int], doing: Step, ranks: Activities) -> Suspects:
    """A missing send looks just like a receive too many, unless most ranks make that same send."""
    peers = sorted(set(unanswered.values()))
    both = sorted({*unanswered, *peers})
    detail = f"a message has no counterpart: {_each_in([[each] for each in both], doing)}"
    first = doing[min(unanswered)]
    lacking = "send" if first.name == "recv" else "recv"

    def total(rank: int) -> int:
        posted = ranks[rank].posted if rank in ranks else {}
        return sum(n for key, n in posted.items() if key.startswith(f"{first.group} {lacking} "))

    members = ranks[min(unanswered)].groups.get(first.group, ())
    usual, *odd = _camps({rank: total(rank) for rank in members})
    if odd == [peers] and len(usual) > len(peers) and total(peers[0]) < total(usual[0]):
        return Suspects(tuple(peers), f"{detail}; it made fewer {lacking}s than every other rank")
    return Suspects(tuple(both), detail, undecided=True)


def _reachable(start: int, edges: Mapping[int, tuple[Operation, set[int]]]) -> set[int]:
    found, fringe = set[int](), {start}
    while fringe:
        fringe = set[int]().union(*(edges[each][1] for each in fringe if each in edges)) - found
        found |= fringe
    return found
