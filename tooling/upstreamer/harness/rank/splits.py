"""Notes how an `all_to_all` is split among the ranks, which the Flight Recorder leaves out."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from ..shared.activity import Operation
from . import hooks

_KEPT = 8


@dataclass
class _Call:
    sends: tuple[int, ...]
    receives: tuple[int, ...]
    began: float
    ended: float = math.inf


class Splits:
    def __init__(self, clock: Callable[[], float]) -> None:
        """`clock` is that of the recorder's entries, which are matched with the calls by time."""
        self._clock = clock
        self._calls: deque[_Call] = deque(maxlen=_KEPT)

    def watch(self, c10d: ModuleType) -> None:
        for method in ("all_to_all_single", "alltoall_base", "alltoall"):
            hooks.wrap_virtual(c10d.ProcessGroup, method, self._exchange)

    def added_to(self, operations: Sequence[Operation]) -> list[Operation]:
        """A call during which another thread began one too cannot be matched."""
        exchanges = [operation for operation in operations if operation.is_all_to_all]
        completed = {}
        for call in self._calls.copy():
            during = [own for own in exchanges if call.began <= own.at <= call.ended]
            if len(during) == 1:
                completed[during[0]] = replace(during[0], sends=call.sends, receives=call.receives)
        return [completed.get(operation, operation) for operation in operations]

    def _exchange(self, exchange: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
        call = _Call((), (), self._clock())
        with contextlib.suppress(AttributeError, LookupError, RuntimeError, TypeError):
            call.receives, call.sends = (_elements(args, side, group.size()) for side in (0, 1))
            if all(type(count) is int for count in call.sends + call.receives):  # not symbolic
                self._calls.append(call)  # now, since gloo may abort before the call returns
        try:
            return exchange(group, *args, **kwargs)
        finally:
            call.ended = self._clock()


def _elements(args: Sequence[Any], side: int, size: int) -> tuple[int, ...]:
    """For each member. The arguments are the output and the input, and then their rows, if any."""
    if isinstance(args[side], list):
        return tuple(tensor.numel() for tensor in args[side])
    tensor = args[side]
    rows = args[side + 2] or [tensor.shape[0] // size] * size
    return tuple(count * math.prod(tensor.shape[1:]) for count in rows)
