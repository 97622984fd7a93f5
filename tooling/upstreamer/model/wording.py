"""Ranks, exits and operations, in the words that every output uses."""

import signal
from collections.abc import Iterable, Sequence
from itertools import groupby

from upstreamer.harness.records import END_OF_TEST, JOIN, Operation
from upstreamer.model.evidence import Cause, Position

DIFFERS = "the installed package differs from the pin in"
POSITION_HEADINGS = ("Rank", "Part", "State", "Collective", "Group", "Sequence", "Line")


def describe_exit(code: int | None) -> str:
    if code is None:
        return "stopped while still running"
    if code >= 0:
        return f"exit code {code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"


def numbers(ranks: Iterable[int]) -> str:
    """Such as `0, 1, 4-63`."""
    parts: list[str] = []
    for _, group in groupby(enumerate(sorted(ranks)), lambda each: each[1] - each[0]):
        run = [rank for _, rank in group]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run)
    return ", ".join(parts)


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {numbers(ranks)}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def name_operation(operation: Operation) -> str:
    """Such as `all_reduce of Float[4, 2]`."""
    if operation.is_message:
        peer = "any rank" if operation.peer is None else f"rank {operation.peer}"
        tag = f" with tag {operation.tag}" if operation.tag else ""
        return f"{operation.name} {'to' if operation.name == 'send' else 'from'} {peer}{tag}"
    if not operation.sizes:
        return operation.name
    more = f" and {len(operation.sizes) - 1} more" if operation.sizes[1:] else ""
    return f"{operation.name} of {''.join(operation.dtypes[:1])}{list(operation.sizes[0])}{more}"


def place_operation(operation: Operation) -> str:
    if operation.name == END_OF_TEST:
        return "the end of the test"
    if operation.name == JOIN:
        return f"the making of group {operation.group}"
    return f"{name_operation(operation)} (number {operation.seq} in group {operation.group})"


def name_suspects(cause: Cause) -> str:
    if not cause.ranks:
        return ""
    return name_ranks(cause.ranks) + " (the records do not say which)" * cause.undecided


def position_rows(table: Iterable[Position]) -> list[tuple[str, ...]]:
    """Ranks that are in the same place share a row."""
    rows: dict[tuple[str, ...], list[int]] = {}
    for each in table:
        number = "-" if each.sequence is None else str(each.sequence)
        place = (each.collective or "-", each.group or "-", number, each.line or "-")
        rows.setdefault((each.part, each.state, *place), []).append(each.rank)
    return [(numbers(ranks), *row) for row, ranks in rows.items()]
