"""Follows a process's communication.

Collectives are in torch's Flight Recorder. What that leaves out is noted here as it happens:
gloo's messages, who is in a group, and which thread is waiting. All of it is private to torch,
so any part may be absent, and then less is known.
"""

import contextlib
import inspect
import json
import os
import sys
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from ..shared import stacks
from ..shared.activity import JOIN, Activity, Operation, channel
from ..shared.job import Launch
from . import flight, hooks
from .connecting import with_connecting
from .device_waits import DeviceWaits
from .splits import Splits

_MESSAGES_KEPT = 16
_RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
_BUFFER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")


class Comms:
    def __init__(self, launch: Launch, joined: Callable[[int, int, bool], None]) -> None:
        """`joined` is told of each world: this process's rank, its size, and whether it is fake."""
        self._now, self._joined = launch.now, joined
        self._epoch = time.time() - self._now()
        self.groups: dict[str, tuple[int, ...]] = {}
        self._issued: Counter[str] = Counter()
        self.waiting: dict[int, Operation | None] = {}  # by thread; None for some collective
        self.limited: set[int] = set()  # those of the threads that will give up
        self.messages_done = 0
        self._delivered: deque[Operation] = deque(maxlen=_MESSAGES_KEPT)
        self._failed: Operation | None = None  # the last wait, if it failed with `_error`
        self._error = ""
        self.on_failure: Callable[[], object] = lambda: None  # of a wait, and on recovery from it
        self._made: dict[str, list[float]] = {}  # when a group of each name was made
        self._timeouts: dict[str, float] = {}
        self._posted: Counter[str] = Counter()
        self._messages: weakref.WeakKeyDictionary[Any, Operation] = weakref.WeakKeyDictionary()
        self._splits = Splits(self._recorder_time)
        self.device_waits = DeviceWaits(self._recorder_time)
        self._has_made_a_group = False
        hooks.when_imported("torch.distributed.distributed_c10d", self._wrap)
        if launch.job.device == "cuda":
            hooks.when_imported("torch", self.device_waits.watch)

    def _recorder_time(self) -> float:
        return round(time.time() - self._epoch, 6)

    def issue(self, group: str, members: tuple[int, ...]) -> int:
        """Count a collective of a group that torch does not record. Returns its number."""
        self.groups[group] = members
        self._issued[group] += 1
        return self._issued[group]

    def _wrap(self, c10d: ModuleType) -> None:
        hooks.wrap(c10d, "_new_process_group_helper", self._join)
        hooks.wrap(c10d, "_update_default_pg", self._made_default)
        self._splits.watch(c10d)
        hooks.wrap_virtual(c10d.Work, "wait", self._wait)
        hooks.wrap(c10d.ProcessGroup, "monitored_barrier", self._monitored)
        for method, name in (("send", "send"), ("recv", "recv"), ("recv_anysource", "recv")):
            hooks.wrap_virtual(c10d.ProcessGroup, method, partial(self._post, name))

    @contextlib.contextmanager
    def waiting_for(self, operation: Operation | None, limited: bool = False) -> Iterator[None]:
        """A wait that is `limited` has a timeout of its own: the program expects it may not end."""
        thread = threading.get_ident()
        if limited:
            self.limited.add(thread)
        self.waiting[thread] = operation
        recovered, self._failed, self._error = self._error, None, ""
        try:
            if recovered and not limited:
                self.on_failure()
            yield
        except Exception as error:
            self._failed, self._error = operation, stacks.text_of(error)
            if not limited:
                self.on_failure()
            raise
        finally:
            self.waiting.pop(thread, None)
            self.limited.discard(thread)

    def _join(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._made:
            _switch_recorders_on()
        given = inspect.signature(make).bind(*args, **kwargs).arguments
        try:
            size, rank, name = given["group_size"], given["group_rank"], given["group_name"]
            members = tuple(given["global_ranks_in_group"])
        except KeyError:
            return make(*args, **kwargs)
        self._made.setdefault(name, []).append(self._now())
        if rank is None:  # not a member
            return make(*args, **kwargs)
        group = self._group_at(name)
        self.groups[group] = members or tuple(range(size))
        if given.get("timeout") is not None:
            self._timeouts[group] = given["timeout"].total_seconds()
        if not members:
            self._joined(rank, size, "fake" in str(given.get("backend")))
        operation = Operation(group, JOIN, 0, self._now(), timeout=self._timeouts.get(group))
        with self.waiting_for(operation):
            return make(*args, **kwargs)

    def _made_default(self, update: Any, *args: Any, **kwargs: Any) -> Any:
        self._has_made_a_group = True
        return update(*args, **kwargs)

    def _group_at(self, name: str, at: float = float("inf")) -> str:
        """A destroyed group's name is used again, so the second group named `0` is `0/2`."""
        count = sum(made <= at for made in self._made.get(name, ()))
        return f"{name}/{count}" if count > 1 else name

    def _post(self, name: str, post: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
        work = post(group, *args, **kwargs)
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            tensors, *peer, tag = args
            if tensors[0].device.type == "cpu":  # the Flight Recorder has the others
                key = self._group_at(group.group_name)
                other = self.groups[key][peer[0]] if peer else None
                line = channel(key, name, other, tag)
                self._posted[line] += 1
                message = Operation(key, name, self._posted[line], self._now(), peer=other, tag=tag)
                sizes, timeout = (tuple(tensors[0].shape),), self._timeouts.get(key)
                self._messages[work] = replace(message, sizes=sizes, timeout=timeout)
        return work

    def _monitored(self, barrier: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
        """A monitored barrier is made of messages in C++, and is meant to time out."""
        name = self._group_at(group.group_name)
        key = f"{name} monitored"
        count = self.issue(key, self.groups.get(name, ()))
        with self.waiting_for(Operation(key, "monitored_barrier", count, self._now(), timeout=0)):
            return barrier(group, *args, **kwargs)

    def _wait(self, wait: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
        message = self._messages.pop(work, None)
        with self.waiting_for(message and replace(message, at=self._now()), bool(args or kwargs)):
            result = wait(work, *args, **kwargs)
        if message:
            self.messages_done += 1
            self._delivered.append(message)
        return result

    def progress(self) -> tuple[int, bool]:
        """How many operations have finished, and whether one is under way."""
        dumps = self._dumps(with_collectives=False)
        groups = [group for dump in dumps for group in dump.get("pg_status", {}).values()]
        done = [max(0, int(group["last_completed_collective"])) for group in groups]
        begun = [max(0, int(group["last_enqueued_collective"])) for group in groups]
        is_waiting = bool(self.waiting or self.device_waits.threads)
        return sum(done) + self.messages_done, is_waiting or done != begun

    def activity(self) -> tuple[Activity, list[str]]:
        """What the records hold now, and the backends that they name."""
        dumps, since = self._dumps(with_collectives=True), self.device_waits.issuing_since
        try:
            recorded = flight.read(dumps, self._epoch, self.groups, self._group_at, since)
            call_has_record = any(operation.at >= since for operation in recorded.operations)
            for thread, frame in sys._current_frames().items():
                if thread not in self.waiting and not call_has_record:
                    recorded = with_connecting(recorded, frame, self._group_at)
            recorded = self.device_waits.added_to(recorded)
        except (AttributeError, LookupError, TypeError, ValueError):  # a format that we do not know
            return Activity(answered=False), []
        waits = dict.fromkeys(filter(None, [*self.waiting.values(), self._failed]))
        delivered = [replace(message, done=True) for message in self._delivered.copy()]
        operations = [*self._splits.added_to(recorded.operations), *delivered]
        operations.sort(key=lambda operation: operation.at)
        activity = replace(
            recorded,
            issued={**recorded.issued, **self._issued},
            posted={**recorded.posted, **self._posted},
            operations=(*operations, *waits),
            wait_error=self._error,
        )
        return activity, flight.backends(dumps)

    def _dumps(self, *, with_collectives: bool) -> list[flight.Dump]:
        """The first dump makes the recorder, so it waits until the program has set that up."""
        return _dump(with_collectives) if self._has_made_a_group else []


def _dump(with_collectives: bool) -> list[flight.Dump]:
    c10d, dumps = sys.modules.get("torch._C._distributed_c10d"), []
    for name in _RECORDERS:
        with contextlib.suppress(AttributeError, TypeError, RuntimeError, ValueError):
            dumps.append(json.loads(getattr(c10d, name)(with_collectives, False)))
    return dumps


def _switch_recorders_on() -> None:
    """Give an older torch, which records nothing by default, the default of the newer ones."""
    is_older = [int(n) for n in sys.modules["torch"].__version__.split(".")[:2]] < [2, 13]
    if is_older and not any(name in os.environ for name in _BUFFER_SIZES):
        os.environ.update(dict.fromkeys(_BUFFER_SIZES, "2000"))
        _dump(with_collectives=False)
        for name in _BUFFER_SIZES:
            del os.environ[name]
