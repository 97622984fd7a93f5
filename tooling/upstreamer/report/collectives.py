"""Each rank's last operations, lined up so that one row is one collective or one message."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from upstreamer.evidence.run import Side
from upstreamer.evidence.wording import name_operation, name_ranks
from upstreamer.harness.shared import waits
from upstreamer.harness.shared.activity import JOIN, Activity, Operation

_FINISHED, _UNFINISHED = 4, 2  # of each rank's last, and of its first
_MOST_ROWS, _MOST_LANES = 10, 8
_LETTERS = 10, 32  # across a lane
_OWN_LANES = 4  # beyond this many ranks, those that did the same share a lane
_Step = tuple[str, str, int]  # the group, the ends of a message, and the sequence number


@dataclass(frozen=True)
class Cell:
    state: Literal["done", "unfinished", "absent", "blank"]
    name: str = ""
    shape: str = ""
    differs: bool = False  # the ranks disagree about this row, and this lane is blamed


@dataclass(frozen=True)
class Lane:
    ranks: str
    part: str
    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class Picture:
    rows: tuple[tuple[str, int], ...]  # the group and the sequence number, oldest first
    lanes: tuple[Lane, ...]
    left_out: str  # the ranks that have no lane

    @property
    def letters(self) -> int:
        """A lane's width. Shapes are in smaller type, and often differ only at their ends."""
        cells = [cell for lane in self.lanes for cell in lane.cells]
        needed = [len(lane.ranks) for lane in self.lanes]
        needed += [max(len(cell.name), len(cell.shape) - 2) for cell in cells]
        return min(max([_LETTERS[0], *needed]), _LETTERS[1])


def picture(side: Side) -> Picture | None:
    """None unless the cause is about communication, and some rank has a record of any."""
    if side.cause is None or not side.cause.table:
        return None
    records = {rank.rank: rank.activity for rank in side.ranks if rank.activity}
    by_rank = {
        rank: {_step(rank, operation): operation for operation in activity.operations}
        for rank, activity in records.items()
    }
    if not (steps := _steps(records)):
        return None
    blamed = side.cause.ranks
    rows = [_row(step, by_rank, records, blamed) for step in steps]
    lanes: dict[tuple[int, str, tuple[Cell, ...]], list[int]] = {}
    for position in side.cause.table:
        own = position.rank if len(side.cause.table) <= _OWN_LANES else 0
        cells = tuple(row.get(position.rank, Cell("blank")) for row in rows)
        lanes.setdefault((own, position.part, cells), []).append(position.rank)
    kept = sorted(lanes, key=lambda key: lanes[key][0] not in blamed)[:_MOST_LANES]
    rest = [rank for key, ranks in lanes.items() if key not in kept for rank in ranks]
    return Picture(
        tuple((group, seq) for group, _, seq in steps),
        tuple(Lane(name_ranks(ranks), *key[1:]) for key, ranks in lanes.items() if key in kept),
        name_ranks(rest) if rest else "",
    )


def _step(rank: int, operation: Operation) -> _Step:
    if not operation.is_message:
        return operation.group, "", operation.seq
    ends = (rank, operation.peer) if operation.name == "send" else (operation.peer, rank)
    return operation.group, f"{ends} {operation.tag}", operation.seq


def _steps(records: Mapping[int, Activity]) -> list[_Step]:
    """Where the ranks stopped, and as much of what came before as there is room for."""
    began: dict[_Step, float] = {}
    open_steps = set()
    for rank, activity in records.items():
        finished = [operation for operation in activity.operations if operation.done][-_FINISHED:]
        for operation in [*finished, *waits.unfinished(activity)[:_UNFINISHED]]:
            step = _step(rank, operation)
            began[step] = min(operation.at, began.get(step, operation.at))
            if not operation.done:
                open_steps.add(step)
    kept = sorted(began, key=lambda step: (step in open_steps, began[step]))[-_MOST_ROWS:]
    return sorted(kept, key=lambda step: (began[step], step))


def _row(
    step: _Step,
    by_rank: Mapping[int, Mapping[_Step, Operation]],
    records: Mapping[int, Activity],
    blamed: tuple[int, ...],
) -> dict[int, Cell]:
    operations = {rank: own[step] for rank, own in by_rank.items() if step in own}
    rank, first = next(iter(operations.items()))
    differ = not first.is_message and waits.disagree(operations, records)
    cells = {
        rank: _cell(operation, differ and rank in blamed) for rank, operation in operations.items()
    }
    # A rank with no record may have made the call, and a receive from any rank awaits nobody.
    if first.peer is not None or not first.is_message:
        for other in waits.absent(rank, first, records) - set(operations):
            if other in records and records[other].answered and records[other].groups:
                cells[other] = Cell("absent", "not called")
    return cells


def _cell(operation: Operation, differs: bool) -> Cell:
    shape = name_operation(operation).removeprefix(operation.name).removeprefix(" of ").strip()
    name = "make group" if operation.name == JOIN else operation.name
    return Cell("done" if operation.done else "unfinished", name, shape, differs)
