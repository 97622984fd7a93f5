"""Ranks, exits and operations, in the words that every output uses."""

import re
import signal
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby

from upstreamer.evidence.run import Cause, Position
from upstreamer.harness.shared.activity import CONNECT, END_OF_TEST, JOIN, Operation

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
    for _, group in groupby(enumerate(sorted(ranks)), lambda numbered: numbered[1] - numbered[0]):
        run = [rank for _, rank in group]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run)
    return ", ".join(parts)


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {numbers(ranks)}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def in_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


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
    if operation.name == CONNECT:
        return f"the first collective of group {operation.group}"
    return f"{name_operation(operation)} (number {operation.seq} in group {operation.group})"


def name_suspects(cause: Cause) -> str:
    if not cause.ranks:
        return ""
    doubt = " (the records do not say which)" if cause.undecided else ""
    seen = f", as seen on {name_ranks(cause.seen_on)}" if cause.seen_on else ""
    return name_ranks(cause.ranks) + doubt + seen


def position_rows(table: Iterable[Position]) -> list[tuple[str, ...]]:
    """Ranks that are in the same place share a row."""
    rows: dict[tuple[str, ...], list[int]] = {}
    for position in table:
        number = "-" if position.sequence is None else str(position.sequence)
        place = (position.collective or "-", position.group or "-", number, position.line or "-")
        rows.setdefault((position.part, position.state, *place), []).append(position.rank)
    return [(numbers(ranks), *row) for row, ranks in rows.items()]


def frames_of(traceback: str) -> list[str]:
    return re.split(r"^(?=  File )", traceback, flags=re.M)[1:]


def is_own_frame(frame: str) -> bool:
    """Whether a redacted frame is in the upstream or the validation, and not in a library."""
    return not re.match(r'  File "(site-packages/|<|python3|\.\.\./)', frame)
