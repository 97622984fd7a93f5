"""Why a side failed, and which ranks are at fault, from how each ended and what it was doing.

When one rank dies its peers fail too, often sooner on the clock than the culprit can report.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from upstreamer.harness import waits
from upstreamer.harness.protocol import TIMEOUT
from upstreamer.harness.records import Operation
from upstreamer.harness.waits import Activities
from upstreamer.model import endings, suspects
from upstreamer.model.evidence import Cause, Part, Position, Rank
from upstreamer.model.suspects import Step, Suspects
from upstreamer.model.wording import (
    describe_exit,
    name_operation,
    name_ranks,
    numbers,
    place_operation,
)

EARLY_EXIT = "early exit with code 0"
_ORDINARY_WAIT = 1.0  # seconds; a timeout can cut off a job that is only slow at any moment


def find_cause(ranks: Sequence[Rank], hang: str | None) -> Cause | None:
    """`hang` is what ended the side, if it was ended for not moving. None means that it passed."""
    if all(rank.passed for rank in ranks):
        return None
    records = {rank.rank: rank.activity for rank in ranks if rank.activity}
    # A peer's abort comes from a communication thread that lost the culprit.
    own = sorted(
        (rank for rank in ranks if endings.failed(rank) and not endings.is_victim(rank)),
        key=lambda rank: (
            endings.outlived_a_peer(rank),
            endings.aborted(rank),
            endings.failed_at(rank),
        ),
    )
    cause = _own_failure(own) if own else _no_own_failure(ranks, hang)
    steps = suspects.mismatches(records)
    if step := next((each for each in steps if _explains(each, own, ranks)), None):
        cause = _with_handled(_mismatch(cause, step, records), ranks)
    elif own:
        cause = _with_doubts(cause, ranks)
    else:
        cause = _with_handled(_by_waits(cause, ranks, records, hang), ranks)
    if steps and steps[0] is not step:
        earlier = suspects.of_mismatch(steps[0], records).detail
        cause = _adding(cause, f"the records also show {earlier}")
    return _with_the_others(cause, ranks)


def _own_failure(own: Sequence[Rank]) -> Cause:
    alike = [rank for rank in own if endings.signature(rank) == endings.signature(own[0])]
    # In the order of the ranks, so that the text does not depend on which was quicker.
    messages = dict.fromkeys(map(endings.message, sorted(alike, key=lambda rank: rank.rank)))
    return Cause(endings.kind(own[0]), _numbers(alike), "\n".join(messages))


def _with_doubts(cause: Cause, ranks: Sequence[Rank]) -> Cause:
    """A failure that looks like a rank's own may still be another's doing."""
    named = [rank for rank in ranks if rank.rank in cause.ranks]
    left = _numbers(rank for rank in ranks if rank.passed and not endings.outlived_a_peer(rank))
    if left and all(map(endings.outlived_a_peer, named)):
        detail = f"{name_ranks(cause.ranks)} had lost a peer, and {name_ranks(left)} had exited"
        return _naming(cause, Suspects(tuple(sorted({*cause.ranks, *left})), detail, True))
    # gloo aborts the receiver of a larger tensor than it expects, whichever of the two is wrong.
    for rank in filter(endings.aborted, named):
        if (activity := rank.activity) and not activity.queued and not activity.wait_error:
            for each in waits.unfinished(activity):
                peers = activity.groups.get(each.group, ()) if each.peer is None else [each.peer]
                detail = (
                    f"rank {rank.rank} aborted in {place_operation(each)}, as when sizes differ"
                )
                return _naming(cause, Suspects(tuple(sorted({*cause.ranks, *peers})), detail, True))
    return cause


def _no_own_failure(ranks: Sequence[Rank], hang: str | None) -> Cause:
    """What can be said without the records."""
    failed = sorted(filter(endings.failed, ranks), key=endings.failed_at)
    running = list(filter(endings.running, ranks))
    if waited := list(filter(endings.gave_up_waiting, failed)):
        among, message = list(ranks), f"hang: {endings.message(waited[0])}"
    elif not failed:
        among, message = running, f"hang: {hang}"
    elif left := [rank for rank in ranks if rank.passed and not endings.is_victim(rank)]:
        return Cause("early-exit", _numbers(left), EARLY_EXIT, undecided=len(left) > 1)
    else:
        among = [*failed, *running]
        return Cause("exception", _numbers(among), endings.message(failed[0]), len(among) > 1)
    return Cause("hang", _numbers(among), message, undecided=len(among) > 1)


def _explains(step: Step, own: Sequence[Rank], ranks: Sequence[Rank]) -> bool:
    """Whether the side failed in this collective, or straight after it."""
    if not own:
        return any(step.get(rank.rank) in endings.waits_in(rank) for rank in ranks)
    first = own[0]
    if first.activity is None or (operation := step.get(first.rank)) is None:
        return False
    before = [each for each in first.activity.operations if each.at <= endings.failed_at(first)]
    return operation in before and (operation == before[-1] or not operation.done)


def _naming(cause: Cause, found: Suspects) -> Cause:
    return replace(cause, ranks=found.ranks, undecided=found.undecided, detail=found.detail)


def _adding(cause: Cause, detail: str) -> Cause:
    return replace(cause, detail="\n".join(filter(None, [cause.detail, detail])))


def _mismatch(cause: Cause, step: Step, records: Activities) -> Cause:
    cause = _naming(cause, suspects.of_mismatch(step, records))
    if cause.kind == "hang":
        return cause
    message = f"{cause.message}\nmismatch: {suspects.differing(step)}"
    return replace(cause, kind="mismatch", message=message)


def _by_waits(cause: Cause, ranks: Sequence[Rank], records: Activities, hang: str | None) -> Cause:
    if gave_up := [endings.failed_at(rank) for rank in ranks if endings.gave_up_waiting(rank)]:
        records = {rank: suspects.as_of(min(gave_up), each) for rank, each in records.items()}
    waiting = _waiting(ranks, records, bool(gave_up))
    edges = suspects.awaited(waiting, records)
    ages = [rank.seconds - edges[rank.rank][0].at for rank in ranks if rank.rank in edges]
    if not ages:
        return cause
    if (hang or "").startswith(TIMEOUT.partition("{")[0]) and max(ages) < _ORDINARY_WAIT:
        return _adding(cause, "collectives were still finishing when the time ran out")

    wanted = {rank for _, missing in edges.values() for rank in missing}
    roots = [rank for rank in ranks if rank.rank in wanted and not waiting[rank.rank]]
    if left := _numbers(rank for rank in roots if rank.passed):
        found = suspects.of_absence(left, edges)
        callers = [rank for rank, (each, missing) in edges.items() if missing & set(left)]
        if len(left) > len(edges) and not any(edges[each][0].is_message for each in callers):
            message = f"mismatch: a collective that most ranks never made, or their {EARLY_EXIT}"
            kept = cause if cause.kind == "hang" else Cause("mismatch", (), message)
            return _naming(kept, Suspects(tuple(callers), found.detail))
        # Peers that had no connection yet hang, where others fail.
        return _naming(
            cause if cause.kind == "hang" else Cause("early-exit", (), EARLY_EXIT), found
        )
    if roots:
        return _naming(cause, suspects.of_absence(_numbers(roots), edges))
    cycle = suspects.of_cycle(edges, records)
    return _naming(cause, cycle) if cycle else cause


def _waiting(
    ranks: Sequence[Rank], records: Activities, rewound: bool
) -> dict[int, list[Operation]]:
    """What each rank waited in at the time of the records, which a timeout has `rewound`."""
    waiting: dict[int, list[Operation]] = {rank.rank: [] for rank in ranks}
    pending: dict[int, list[Operation]] = {}
    for rank in (each for each in ranks if each.rank in records):
        then = records[rank.rank].operations
        begun = waits.unfinished(records[rank.rank])
        if rewound and not endings.gave_up_waiting(rank):  # it may have gone on since
            held = [each for each in [*begun, *then[-1:]] if waits.absent(rank.rank, each, records)]
            found = [each for each in endings.waits_in(rank) if each in begun or each in held]
            begun = held
        else:
            found = endings.waits_in(rank)
        if found:
            waiting[rank.rank] = found
        elif not rank.passed:
            pending[rank.rank] = [each for each in begun if waits.absent(rank.rank, each, records)]
    # One that polls, or waits for a future, is as held up by an idle rank as one that blocks.
    idle = {rank for rank, operations in pending.items() if not operations}
    edges = suspects.awaited(pending, records)
    return waiting | {rank: [each] for rank, (each, missing) in edges.items() if missing & idle}


def _with_handled(cause: Cause, ranks: Sequence[Rank]) -> Cause:
    """A suspect that strayed while it cleaned up after an exception is the culprit."""
    handled = {rank.rank: text for rank in ranks if (text := endings.handling(rank))}
    if not handled or len(handled) == len(ranks) or not set(handled) <= set(cause.ranks):
        return cause
    texts = [f"while handling {text}" for text in dict.fromkeys(handled.values())]
    message = "\n".join([cause.message, *texts])
    return replace(cause, ranks=tuple(handled), message=message, undecided=False)


def _with_the_others(cause: Cause, ranks: Sequence[Rank]) -> Cause:
    parts = {rank.rank: _part(rank, cause) for rank in ranks}
    named = [rank for rank in ranks if rank.rank in cause.ranks]
    stacks = [rank.error.traceback for rank in named if rank.error]
    died = [rank for rank in named if endings.aborted(rank)]
    stacks += [rank.activity.stack for rank in [*died, *named] if rank.activity]
    for rank in named:
        if rank.activity and rank.activity.logged and cause.kind != "exception":
            cause = _adding(cause, f"rank {rank.rank} had caught {rank.activity.logged[:500]}")
    if silent := [rank.rank for rank in named if rank.activity and not rank.activity.answered]:
        why = "as when the GIL is held or the process is stopped"
        cause = _adding(cause, f"{name_ranks(silent)} did not answer, {why}")
    shown = cause.kind in ("hang", "mismatch", "early-exit")
    return replace(
        cause,
        stack=next(filter(None, stacks), ""),
        waiting=tuple(rank for rank, part in parts.items() if part == "waiting"),
        collateral=tuple(rank for rank, part in parts.items() if part == "collateral"),
        table=tuple(_position(rank, parts[rank.rank]) for rank in ranks) if shown else (),
    )


def _part(rank: Rank, cause: Cause) -> Part:
    if rank.rank in cause.ranks:
        return "suspect" if cause.undecided else "at fault"
    if rank.passed and not endings.is_victim(rank):
        return "finished"
    waited = endings.gave_up_waiting(rank) or (endings.running(rank) and endings.waits_in(rank))
    return "waiting" if waited else "collateral"


def _position(rank: Rank, part: Part) -> Position:
    activity = rank.activity
    if rank.error or rank.exit_code is not None:
        state = "raised" if rank.error else describe_exit(rank.exit_code)
    elif activity is None or not activity.answered:
        state = "no answer"
    else:
        state = "waits" if endings.waits_in(rank) else "runs"
    line = (activity and activity.line) or (rank.error and rank.error.where) or None
    if activity is None or not activity.operations:
        return Position(rank=rank.rank, part=part, state=state, line=line)
    current = endings.waits_in(rank) or waits.unfinished(activity)
    operation = current[0] if current else activity.operations[-1]
    members = activity.groups.get(operation.group)
    return Position(
        rank=rank.rank,
        part=part,
        state=f"{state} {'in' if current else 'after'}",
        group=f"{operation.group} [{numbers(members)}]" if members else operation.group,
        collective=name_operation(operation),
        sequence=operation.seq,
        line=line,
    )


def _numbers(ranks: Iterable[Rank]) -> tuple[int, ...]:
    return tuple(sorted(rank.rank for rank in ranks))
