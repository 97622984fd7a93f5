"""The rules of blame. `find_cause` tries them in order, and the first that fits decides."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from upstreamer.evidence.run import Cause, Rank
from upstreamer.evidence.wording import name_ranks, place_operation
from upstreamer.harness.shared import waits
from upstreamer.harness.shared.activity import JOIN, Operation
from upstreamer.harness.shared.job import TIMEOUT
from upstreamer.validate.blame import endings, suspects
from upstreamer.validate.blame.positions import with_detail, with_positions
from upstreamer.validate.blame.suspects import Collective, Suspects

EARLY_EXIT = "early exit with code 0"
_EARLY_OR_EXTRA = f"{EARLY_EXIT}, or a call too many by the ranks that went on"
_ORDINARY_WAIT = 1.0  # seconds; a shorter wait at the timeout is normal in a slow job


def find_cause(ranks: Sequence[Rank], hang: str | None) -> Cause | None:
    """Why these ranks failed, or None if they passed. `hang` is the limit that ended them."""
    if all(rank.passed for rank in ranks):
        return None
    side = _FailedSide(ranks, hang)
    rules = (_mismatch, _own_failure, _absence, _different_members, _cycle)
    cause = next(filter(None, (rule(side) for rule in rules)), side.symptom)
    if side.fatal_mismatch or not side.own_failures:
        cause = _narrow_to_handlers(cause, ranks)
    if side.mismatches and side.mismatches[0] is not side.fatal_mismatch:
        earlier = suspects.of_mismatch(side.mismatches[0], side.records).detail
        cause = with_detail(cause, f"the records also show {earlier}")
    for group in side.disputed_groups[:1]:
        if (members := suspects.of_members(group, side.records).detail) not in cause.detail:
            cause = with_detail(cause, f"the records also show {members}")
    if set(cause.ranks) <= set(cause.seen_on):
        cause = replace(cause, seen_on=())
    return with_positions(_with_dead_threads(cause, ranks), ranks)


def _mismatch(side: "_FailedSide") -> Cause | None:
    """Rule 1. The side failed in a collective whose members disagree: the minority is at fault."""
    if (collective := side.fatal_mismatch) is None:
        return None
    cause = _blaming(side.symptom, suspects.of_mismatch(collective, side.records))
    if cause.kind == "hang":
        return cause
    message = f"{cause.message}\nmismatch: {suspects.describe_difference(collective, side.records)}"
    return replace(cause, kind="mismatch", message=message)


def _own_failure(side: "_FailedSide") -> Cause | None:
    """Rule 2. The earliest failure that is not a lost connection or a timed-out wait."""
    if not side.own_failures:
        return None
    cause, ranks = side.symptom, side.ranks
    blamed = [rank for rank in ranks if rank.rank in cause.ranks]
    exited = _numbers(rank for rank in ranks if rank.passed and not endings.outlived_a_peer(rank))
    if exited and all(map(endings.outlived_a_peer, blamed)):
        detail = f"{name_ranks(cause.ranks)} had lost a peer, and {name_ranks(exited)} had exited"
        return _also_suspecting(cause, exited, detail)
    # gloo aborts the receiver of a larger tensor than it expects, whichever of the two is wrong.
    for rank in filter(endings.aborted, blamed):
        if (activity := rank.activity) and not activity.queued and not activity.wait_error:
            for call in waits.unfinished(activity):
                peers = activity.groups.get(call.group, ()) if call.peer is None else [call.peer]
                where = f"rank {rank.rank} aborted in {place_operation(call)}"
                return _also_suspecting(cause, peers, f"{where}, as when sizes differ")
    if receivers := _numbers(filter(endings.was_sent_too_much, blamed)):
        detail = f"sizes differ between {name_ranks(receivers)} and a peer that no record names"
        return _also_suspecting(cause, _numbers(ranks), detail)
    return cause


def _absence(side: "_FailedSide") -> Cause | None:
    """Rule 3. Some ranks are waited for, and wait for nobody: they compute, sleep or have left."""
    edges = side.edges
    if not edges:
        return None
    longest = max(r.seconds - edges[r.rank].call.at for r in side.ranks if r.rank in edges)
    if (side.hang or "").startswith(TIMEOUT.partition("{")[0]) and longest < _ORDINARY_WAIT:
        return with_detail(side.symptom, "collectives were still finishing when the time ran out")

    awaited = {rank for edge in edges.values() for rank in edge.absent}
    absent = [
        rank for rank in side.ranks if rank.rank in awaited and not side.held_up_in[rank.rank]
    ]
    if left := list(filter(endings.has_left, absent)):
        return _of_leaving(side.symptom, left, edges)
    if not absent:
        return None
    cause = _blaming(side.symptom, suspects.of_absence(_numbers(absent), edges))
    if unknown := _numbers(filter(endings.waits_unrecorded, absent)):
        detail = f"{cause.detail}; a collective with no record held up {name_ranks(unknown)}"
        return _also_suspecting(cause, _numbers(filter(endings.running, side.ranks)), detail)
    return cause


def _different_members(side: "_FailedSide") -> Cause | None:
    """Rule 4. Ranks wait in a group that they made with different members."""
    waited_in = {call.group for calls in side.held_up_in.values() for call in calls}
    group = next((group for group in side.disputed_groups if group in waited_in), None)
    return _blaming(side.symptom, suspects.of_members(group, side.records)) if group else None


def _cycle(side: "_FailedSide") -> Cause | None:
    """Rule 5. Ranks wait for each other: the minority is at fault."""
    cycle = suspects.of_cycle(side.edges, side.records_at_first_timeout)
    return _blaming(side.symptom, cycle) if cycle else None


def _of_leaving(cause: Cause, left: Sequence[Rank], edges: suspects.Waits) -> Cause:
    """Either `left` ended too soon, or those who wait for them made a call too many."""
    gone = _numbers(left)
    absence = suspects.of_absence(gone, edges)
    calls = {rank: edge.call for rank, edge in edges.items() if edge.absent & set(gone)}
    # Every rank must join the world, so the wait for that is never a call too many.
    never_joined = not any(rank.activity and rank.activity.groups for rank in left)
    joining = all(call.name == JOIN for call in calls.values())
    if len(calls) > len(gone) or (joining and never_joined):
        blamed, failure = absence, Cause("early-exit", (), EARLY_EXIT)
    elif len(gone) > len(edges) and not any(call.is_message for call in calls.values()):
        message = f"mismatch: a collective that most ranks never made, or their {EARLY_EXIT}"
        blamed, failure = Suspects(tuple(calls), absence.detail), Cause("mismatch", (), message)
    else:
        blamed = Suspects(tuple(sorted({*gone, *calls})), absence.detail, undecided=True)
        failure = Cause("early-exit", (), _EARLY_OR_EXTRA)
    # Peers that had not connected yet hang instead of failing, so keep the kind `hang`.
    return _blaming(cause if cause.kind == "hang" else failure, blamed)


def _narrow_to_handlers(cause: Cause, ranks: Sequence[Rank]) -> Cause:
    """Blame only the suspects that were handling their own error, as in `finally: barrier()`."""
    handled = {rank.rank: text for rank in ranks if (text := endings.error_being_handled(rank))}
    if not handled or len(handled) == len(ranks) or not set(handled) <= set(cause.ranks):
        return cause
    texts = [f"while handling {text}" for text in dict.fromkeys(handled.values())]
    message = "\n".join([cause.message, *texts])
    return replace(cause, ranks=tuple(handled), message=message, undecided=False)


def _with_dead_threads(cause: Cause, ranks: Sequence[Rank]) -> Cause:
    """A hang at a rank whose thread has died most likely comes from that thread's exception."""
    named = (rank.activity for rank in ranks if rank.rank in cause.ranks and cause.kind == "hang")
    deaths = dict.fromkeys(own.dead_thread for own in named if own and own.dead_thread)
    texts = [f"after a thread died of {death}" for death in deaths]
    return replace(cause, message="\n".join([cause.message, *texts]))


class _FailedSide:
    """What the rules need to know about the ranks."""

    def __init__(self, ranks: Sequence[Rank], hang: str | None) -> None:
        self.ranks, self.hang = ranks, hang
        self.records = {rank.rank: rank.activity for rank in ranks if rank.activity}
        self.mismatches = suspects.mismatches(self.records)
        groups = dict.fromkeys(group for record in self.records.values() for group in record.groups)
        self.disputed_groups = [g for g in groups if waits.members_differ(g, self.records)]
        # Most telling first. An abort may come from a communication thread that lost the culprit.
        self.own_failures = sorted(
            (rank for rank in ranks if endings.failed(rank) and not endings.is_victim(rank)),
            key=lambda r: (endings.outlived_a_peer(r), endings.aborted(r), endings.failed_at(r)),
        )
        self._timeouts = [endings.failed_at(r) for r in ranks if endings.gave_up_waiting(r)]

    @cached_property
    def symptom(self) -> Cause:
        """What can be said from how the ranks ended, without their records."""
        ranks = self.ranks
        if own := self.own_failures:
            alike = [
                rank for rank in own if endings.failure_key(rank) == endings.failure_key(own[0])
            ]
            alike.sort(key=lambda rank: rank.rank)  # so that the text does not depend on timing
            message = "\n".join(dict.fromkeys(map(endings.message, alike)))
            return Cause(endings.kind(own[0]), _numbers(alike), message, seen_on=_numbers(alike))
        failed = sorted(filter(endings.failed, ranks), key=endings.failed_at)
        running = list(filter(endings.running, ranks))
        if timed_out := list(filter(endings.gave_up_waiting, failed)):
            message = f"hang: {endings.message(timed_out[0])}"
            seen_on = _numbers(timed_out)
            return Cause("hang", _numbers(ranks), message, len(ranks) > 1, seen_on=seen_on)
        if not failed:
            return Cause("hang", _numbers(running), f"hang: {self.hang}", len(running) > 1)
        went_on = [*failed, *running]
        left = [rank for rank in ranks if rank.passed and not endings.is_victim(rank)]
        if not left:
            message = endings.message(failed[0])
            return Cause("exception", _numbers(went_on), message, undecided=len(went_on) > 1)
        if len(went_on) <= len(left):
            return Cause("early-exit", _numbers([*left, *went_on]), _EARLY_OR_EXTRA, undecided=True)
        return Cause("early-exit", _numbers(left), EARLY_EXIT, undecided=len(left) > 1)

    @cached_property
    def fatal_mismatch(self) -> Collective | None:
        """The first mismatched collective that the side failed in, or straight after."""
        return next(filter(self._failed_in, self.mismatches), None)

    def _failed_in(self, collective: Collective) -> bool:
        if not self.own_failures:
            return any(collective.get(rank.rank) in endings.waits_in(rank) for rank in self.ranks)
        first = self.own_failures[0]
        if first.activity is None or (call := collective.get(first.rank)) is None:
            return False
        earlier = [op for op in first.activity.operations if op.at <= endings.failed_at(first)]
        return call in earlier and (call == earlier[-1] or not call.done)

    @cached_property
    def records_at_first_timeout(self) -> waits.Activities:
        """A rank that came after a wait had timed out was absent from it."""
        if not self._timeouts:
            return self.records
        moment = min(self._timeouts)
        return {rank: suspects.as_of(moment, record) for rank, record in self.records.items()}

    @cached_property
    def edges(self) -> suspects.Waits:
        return suspects.first_unjoined_waits(self.held_up_in, self.records_at_first_timeout)

    @cached_property
    def held_up_in(self) -> dict[int, list[Operation]]:
        """The operations that each rank was held up in."""
        records = self.records_at_first_timeout
        blocked: dict[int, list[Operation]] = {rank.rank: [] for rank in self.ranks}
        unblocked: dict[int, list[Operation]] = {}  # begun, and lacking a peer, but not waited for
        for rank in (rank for rank in self.ranks if rank.rank in records):
            begun, waited = waits.unfinished(records[rank.rank]), endings.waits_in(rank)
            if self._timeouts and not endings.gave_up_waiting(rank):  # it may have gone on since
                recent = [*begun, *records[rank.rank].operations[-1:]]
                held = [op for op in recent if waits.absent(rank.rank, op, records)]
                begun, waited = held, [op for op in waited if op in begun or op in held]
            if waited:
                blocked[rank.rank] = waited
            elif not rank.passed:
                unblocked[rank.rank] = [op for op in begun if waits.absent(rank.rank, op, records)]
        # A rank that polls or awaits a future counts as blocked if the rank that it needs is idle.
        idle = {rank for rank, operations in unblocked.items() if not operations}
        polling = suspects.first_unjoined_waits(unblocked, records)
        return blocked | {rank: [edge.call] for rank, edge in polling.items() if edge.absent & idle}


def _blaming(cause: Cause, blamed: Suspects) -> Cause:
    return replace(cause, ranks=blamed.ranks, undecided=blamed.undecided, detail=blamed.detail)


def _also_suspecting(cause: Cause, others: Iterable[int], detail: str) -> Cause:
    return _blaming(cause, Suspects(tuple(sorted({*cause.ranks, *others})), detail, undecided=True))


def _numbers(ranks: Iterable[Rank]) -> tuple[int, ...]:
    return tuple(sorted(rank.rank for rank in ranks))
