"""Finds the NCCL operations that a thread cannot get past.

NCCL's operations are queued on the GPU, and the host goes on. It stops later, in a call such as
`.item()`, which waits for everything on one stream. That may be an operation, or only a slow
kernel. So this notes which streams wait for each operation, and which stream is the current one.
What torch queues from C++ is not seen, and is known to hold up only a wait for the whole GPU.
"""

import contextlib
import math
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

from ..shared.activity import CONNECT, Activity, Operation
from . import hooks
from .syncs import Sync, SyncWatch

_KEPT = 256
_MESSAGES = ("send", "recv")
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "gather", "scatter", "barrier"),
    *("allgather", "_allgather_base", "all_gather_single"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("alltoall", "alltoall_base", "all_to_all_single"),
)
Stream = tuple[int, int]  # its GPU, and its number there


@dataclass(eq=False)
class _Call:
    """One call of a process group. Its record is the one that was made while it ran."""

    began: float
    ended: float = math.inf
    streams: set[Stream] = field(default_factory=set)  # that wait for its operation


@dataclass(eq=False)
class _WorkWait:
    """`Work.wait`, which stops the host in a barrier, and with TORCH_NCCL_BLOCKING_WAIT."""

    calls: list[_Call]


_Wait = _Call | _WorkWait | Sync


class DeviceWaits:
    def __init__(self, clock: Callable[[], float]) -> None:
        """`clock` is that of the recorder's entries."""
        self._clock = clock
        self._torch: Any = None  # unless it is watched
        self._inside_c10d: dict[int, _Call | _WorkWait] = {}  # by thread
        self._syncs = SyncWatch()
        self._main_stream: Stream | None = None
        self._calls: deque[_Call] = deque(maxlen=_KEPT)
        self._batch: list[_Call] = []  # messages that have no work until their batch ends
        self._works: weakref.WeakKeyDictionary[Any, list[_Call]] = weakref.WeakKeyDictionary()

    def watch(self, torch: ModuleType) -> None:
        self._torch = torch
        if (c10d := sys.modules.get("torch.distributed.distributed_c10d")) is None:
            return
        for name in (*_COLLECTIVES, *_MESSAGES, "_end_coalescing"):
            hooks.wrap_virtual(c10d.ProcessGroup, name, partial(self._issue, name))
        hooks.wrap_virtual(c10d.Work, "wait", self._wait)
        for name in ("_cuda_setStream", "_accelerator_setStream"):
            hooks.wrap(torch._C, name, self._switch_stream)
        for name in ("__enter__", "__exit__"):
            hooks.wrap(torch.cuda.Stream, name, self._switch_stream)

    def look(self) -> None:
        """The heartbeat calls this while an operation is under way."""
        if self._torch:
            self._syncs.look()

    @property
    def threads(self) -> dict[int, _Wait]:
        """The threads that may be waiting for the GPU, and what each is in."""
        sync, main = self._syncs.current, threading.main_thread().ident
        return {**({main: sync} if sync and main else {}), **self._inside_c10d}

    @property
    def issuing_since(self) -> float:
        """When the oldest call of a process group began that has not returned."""
        calls = (call for call in self.threads.values() if isinstance(call, _Call))
        return min((call.began for call in calls), default=math.inf)

    def added_to(self, activity: Activity) -> Activity:
        """Says whether a thread waits for the GPU, and marks the operations that hold it up."""
        queued = [op for op in activity.operations if op.on_device and not op.done]
        holders = [self._holders(wait, queued) for wait in self.threads.values()]
        waits = [operations for operations in holders if operations is not None]
        held = {*waits[0]} if len(waits) == 1 else ()  # the marks cannot tell two threads apart
        marked = (replace(op, holds_host=True) if op in held else op for op in activity.operations)
        return replace(activity, waits_for_device=bool(waits), operations=tuple(marked))

    def _holders(self, wait: _Wait, queued: Sequence[Operation]) -> list[Operation] | None:
        """Those of `queued` that must finish before the wait can. None if it is gloo's wait."""
        if isinstance(wait, _WorkWait):
            return [op for call in wait.calls for op in _record_of(call, queued)] or None
        if isinstance(wait, _Call):  # only a group's first collective has to meet all its members
            first = [op for op in _record_of(wait, queued) if op.seq == 1 and not op.is_message]
            return first or [op for op in queued if op.name == CONNECT]
        has_context = self._torch._C._cuda_hasPrimaryContext
        gpus = list(filter(has_context, range(self._torch.cuda.device_count())))
        if len(gpus) != 1:  # the wait may be for any of them
            return []
        if wait.stream == "all":
            return list(queued)
        stream = self._main_stream if wait.stream == "current" else (gpus[0], wait.stream)
        ahead = [call for call in self._calls.copy() if stream in call.streams]
        is_known = stream and stream[0] == gpus[0]
        return [op for call in ahead for op in _record_of(call, queued)] if is_known else []

    @contextlib.contextmanager
    def _inside(self, wait: _Call | _WorkWait) -> Iterator[None]:
        self._inside_c10d[thread := threading.get_ident()] = wait
        try:
            yield
        finally:
            self._inside_c10d.pop(thread, None)

    def _issue(self, name: str, issue: Any, *args: Any, **kwargs: Any) -> Any:
        self._calls.append(call := _Call(self._clock()))
        try:
            with self._inside(call):
                work = issue(*args, **kwargs)
        finally:
            call.ended = self._clock()
        calls = [call]
        if name == "_end_coalescing":
            calls, self._batch = [*self._batch, call], []
        if work is not None:
            with contextlib.suppress(TypeError):  # a Python group may return anything
                self._works[work] = calls
        elif name in _MESSAGES:
            self._batch.append(call)
        elif name in _COLLECTIVES:  # without `async_op`, it runs on the current stream
            self._hold_current_stream(calls)
        return work

    def _wait(self, wait: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
        calls = self._works.get(work, [])
        has_timeout = bool(args or kwargs)
        with contextlib.nullcontext() if has_timeout else self._inside(_WorkWait(calls)):
            result = wait(work, *args, **kwargs)
        self._hold_current_stream(calls)
        return result

    def _switch_stream(self, switch: Any, *args: Any, **kwargs: Any) -> Any:
        result = switch(*args, **kwargs)
        self._hold_current_stream([])
        return result

    def _hold_current_stream(self, calls: list[_Call]) -> None:
        """Each thread has a current stream of its own, which no other thread can ask for."""
        # Where the GPU has failed, the program is to meet that in its own next call.
        with contextlib.suppress(AssertionError, RuntimeError):
            if not self._torch.cuda.is_initialized():
                return
            current = self._torch.cuda.current_stream()
            stream = current.device_index, current.stream_id
            for call in calls:
                call.streams.add(stream)
            if threading.get_ident() == threading.main_thread().ident:
                self._main_stream = stream


def _record_of(call: _Call, operations: Sequence[Operation]) -> list[Operation]:
    """Nothing, if another thread began an operation during the call too."""
    during = [operation for operation in operations if call.began <= operation.at <= call.ended]
    return during if len(during) == 1 else []
