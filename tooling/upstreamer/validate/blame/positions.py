"""Completes a cause with the part that each rank played, and where it was."""

from collections.abc import Sequence

from msgspec.structs import replace

from upstreamer.evidence.run import Cause, Part, Position, Rank
from upstreamer.evidence.wording import describe_exit, name_operation, name_ranks, numbers
from upstreamer.harness.shared import waits
from upstreamer.validate.blame import endings


def with_detail(cause: Cause, detail: str) -> Cause:
    return replace(cause, detail="\n".join(filter(None, [cause.detail, detail])))


def with_positions(cause: Cause, ranks: Sequence[Rank]) -> Cause:
    parts = {rank.rank: _part(rank, cause) for rank in ranks}
    named = [rank for rank in ranks if rank.rank in cause.ranks]
    stacks = [rank.error.traceback for rank in named if rank.error]
    died = [rank for rank in named if endings.aborted(rank)]
    stacks += [rank.activity.stack for rank in [*died, *named] if rank.activity]
    for rank in named:
        if rank.activity and rank.activity.logged and cause.kind != "exception":
            cause = with_detail(cause, f"rank {rank.rank} had caught {rank.activity.logged[:500]}")
    if silent := [rank.rank for rank in named if rank.activity and not rank.activity.answered]:
        why = "as when the GIL is held or the process is stopped"
        cause = with_detail(cause, f"{name_ranks(silent)} did not answer, {why}")
    has_table = cause.kind in ("hang", "mismatch", "early-exit")
    return replace(
        cause,
        stack=next(filter(None, stacks), ""),
        waiting=tuple(rank for rank, part in parts.items() if part == "waiting"),
        collateral=tuple(rank for rank, part in parts.items() if part == "collateral"),
        table=tuple(_position(rank, parts[rank.rank]) for rank in ranks) if has_table else (),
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
    elif endings.waits_in(rank):
        state = "waits"
    else:
        state = "waits for a thread" if activity.waits_for_thread else "runs"
    line = (rank.error and rank.error.line) or (activity and activity.line) or None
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
