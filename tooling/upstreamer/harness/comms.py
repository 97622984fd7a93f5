"""Follows a process's communication.

Collectives are in torch's Flight Recorder. What that leaves out is noted here as it happens:
gloo's messages, who is in a group, and which thread is waiting. All of it is private to torch,
so any part may be absent, and then less is known.
"""

import contextlib
import inspect
import json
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

from . import failures, flight, hooks
from .records import JOIN, Activity, Operation, channel

_MESSAGES_KEPT = 16


class Comms:
    def __init__(self, started: float, joined: Callable[[int, int], None]) -> None:
        """`joined` gets this process's rank and the world's size, whenever it enters a world."""
        self._started = started
        self._epoch = time.time() - self.now()
        self._joined = joined
        self.groups: dict[str, tuple[int, ...]] = {}
        self.issued: dict[str, int] = {}  # in groups that are not torch's
        self.waiting: dict[int, Operation | None] = {}  # by thread; None for some collective
        self.limited: set[int] = set()  # those of the threads that will give up
        self.messages_done = 0
        self._delivered: deque[Operation] = deque(maxlen=_MESSAGES_KEPT)
        self._failed: Operation | None = None
        self._error = ""
        self.on_failure: Callable[[], object] = lambda: None  # of a wait, and on recovery from it
        self._made: dict[str, list[float]] = {}
        self._timeouts: dict[str, float] = {}
        self._posted: Counter[str] = Counter()
        self._messages: weakref.WeakKeyDictionary[Any, Operation] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        hooks.when_imported("torch.distributed.distributed_c10d", self._wrap)

    def now(self) -> float:
        return round(time.monotonic() - self._started, 6)

    def _wrap(self, c10d: ModuleType) -> None:
        hooks.wrap(c10d, "_new_process_group_helper", self._join)
        hooks.wrap_virtual(c10d.Work, "wait", self._wait)
        hooks.wrap(c10d.ProcessGroup, "monitored_barrier", self._monitored)
        for name in ("send", "recv", "recv_anysource"):
            hooks.wrap_virtual(c10d.ProcessGroup, name, partial(self._post, name))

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
            self._failed, self._error = operation, failures.text_of(error)
            if not limited:
                self.on_failure()
            raise
        finally:
            self.waiting.pop(thread, None)
            self.limited.discard(thread)

    def _join(self, make: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(make).bind(*args, **kwargs).arguments
        try:
            size, rank, name = given["group_size"], given["group_rank"], given["group_name"]
            members = tuple(given["global_ranks_in_group"])
        except KeyError:
            return make(*args, **kwargs)
        self._made.setdefault(name, []).append(self.now())
        if rank is None:  # not a member
            return make(*args, **kwargs)
        group = self._group_at(name)
        self.groups[group] = members or tuple(range(size))
        if given.get("timeout") is not None:
            self._timeouts[group] = given["timeout"].total_seconds()
        if not members:
            self._joined(rank, size)
        operation = Operation(group, JOIN, 0, self.now(), timeout=self._timeouts.get(group))
        with self.waiting_for(operation):
            return make(*args, **kwargs)

    def _group_at(self, name: str, at: float = float("inf")) -> str:
        count = sum(each <= at for each in self._made.get(name, ()))
        return f"{name}/{count}" if count > 1 else name

    def _post(self, name: str, post: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
        work = post(group, *args, **kwargs)
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            tensors, *peer, tag = args
            if tensors[0].device.type == "cpu":  # the Flight Recorder has the others
                key = self._group_at(group.group_name)
                other = self.groups[key][peer[0]] if peer else None
                line = channel(key, name[:4], other, tag)
                self._posted[line] += 1
                self._messages[work] = Operation(
                    key,
                    name[:4],
                    self._posted[line],
                    self.now(),
                    sizes=(tuple(tensors[0].shape),),
                    peer=other,
                    tag=tag,
                    timeout=self._timeouts.get(key),
                )
        return work

    def _monitored(self, barrier: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
        """It is made of messages in C++, and is meant to time out."""
        name = self._group_at(group.group_name)
        key = f"{name} monitored"
        self.groups[key] = self.groups.get(name, ())
        count = self.issued[key] = self.issued.get(key, 0) + 1
        with self.waiting_for(Operation(key, "monitored_barrier", count, self.now(), timeout=0)):
            return barrier(group, *args, **kwargs)

    def _wait(self, wait: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
        message = self._messages.pop(work, None)
        with self.waiting_for(message and replace(message, at=self.now()), bool(args or kwargs)):
            result = wait(work, *args, **kwargs)
        if message:
            self.messages_done += 1
            self._delivered.append(message)
        return result

    def progress(self) -> tuple[int, bool]:
        """How many operations have finished, and whether one is under way."""
        groups = [each for dump in _dumps(False) for each in dump.get("pg_status", {}).values()]
        done = [max(0, int(each["last_completed_collective"])) for each in groups]
        begun = [max(0, int(each["last_enqueued_collective"])) for each in groups]
        return sum(done) + self.messages_done, bool(self.waiting) or done != begun

    def activity(self) -> tuple[Activity, list[str]]:
        """What the records hold now, and the backends that they name."""
        dumps = _dumps(True)
        try:
            found = flight.read(dumps, self._epoch, self.groups, self._group_at)
        except (LookupError, TypeError, ValueError):  # a format that we do not know
            return Activity(answered=False), []
        waits = dict.fromkeys(filter(None, [*self.waiting.values(), self._failed]))
        delivered = [replace(each, done=True) for each in self._delivered.copy()]
        operations = sorted([*found.operations, *delivered], key=lambda each: each.at)
        found = replace(
            found,
            issued={**found.issued, **self.issued},
            posted={**found.posted, **self._posted},
            operations=(*operations, *waits),
            wait_error=self._error,
        )
        return found, flight.backends(dumps)


def _dumps(with_collectives: bool) -> list[flight.Dump]:
    c10d = sys.modules.get("torch._C._distributed_c10d")
    dumps = []
    for name in ("_dump_fr_trace_json", "_dump_nccl_trace_json"):
        with contextlib.suppress(AttributeError, TypeError, RuntimeError, ValueError):
            dumps.append(json.loads(getattr(c10d, name)(with_collectives, False)))
    return dumps
