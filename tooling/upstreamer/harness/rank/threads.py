"""Whether any thread of this process can go on by itself. In doubt, the answer is that one can."""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from types import FrameType

from ..shared import stacks
from . import hooks

_IDLE_SHARE = 0.3  # of a core, for one thread; gloo's polling takes less, and a transfer more
_GLANCE_SECONDS = 0.2
_REST_SECONDS = 5  # a worker that is busy for longer has a transfer that nobody waited for
# These modules wait for collectives in C++. Elsewhere torch waits for stores, files and futures.
_WAIT_UNSEEN = (
    *("torch._ops", "torch._tensor", "torch.autograd", "torch.nn.parallel"),
    *("torch.distributed._functional_collectives", "torch.distributed.distributed_c10d"),
    *("torch.distributed.tensor", "torch.distributed.utils"),
)
# The functions of `threading` in which futures, queues, events and `join` wait.
_WAITS_FOR_A_THREAD = ("wait", "join", "_wait_for_tstate_lock", "_shutdown")


class Threads:
    def __init__(self) -> None:
        self.death = ""  # the exception that last ended a thread
        self._has_had_threads = False
        hooks.wrap(threading.Thread, "start", self._start)

    def _start(self, start: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        self._has_had_threads = True
        start(thread)

    def waits_for_another(self, ident: int) -> bool:
        """Whether this thread waits, with no timeout, for what only another one can do."""
        frame = sys._current_frames().get(ident)
        return self._has_had_threads and frame is not None and _is_parked(frame)

    def all_blocked(
        self, communicating: Collection[int], *, is_under_way: bool, may_spin: bool
    ) -> bool:
        """`communicating` are the threads that are known to wait for other ranks.

        A wait for another thread shows as one that sleeps and is never woken. So does a wait in
        torch's C++, as in DDP's backward pass, which counts only while an operation `is_under_way`.
        CUDA and NCCL `may_spin` while they wait. A busy thread then tells nothing, and so a sleep
        in torch's C++ might be a wait for one that computes.
        """
        known = {thread.ident: thread for thread in threading.enumerate()}
        sleepers, services, any_is_parked = [], [], False
        for ident, frame in sys._current_frames().items():
            thread = known.get(ident)
            if ident == threading.get_ident() or ident in communicating:
                continue
            if _is_service(thread, frame):
                services.append(frame)
                continue
            is_parked = self._has_had_threads and _is_parked(frame)
            waits_unseen = is_under_way and not may_spin and _module(frame).startswith(_WAIT_UNSEEN)
            if thread is None or not (is_parked or waits_unseen or _is_idle_worker(frame)):
                return False
            any_is_parked |= is_parked
            # After a fork, the main thread's own `native_id` is still its parent's.
            sleepers.append(os.getpid() if thread is threading.main_thread() else thread.native_id)
        if any_is_parked and (any(map(_may_wake_others, services)) or _handles_signals()):
            return False
        return _stay_asleep(sleepers, may_spin)

    def caller(self, main: int, communicating: Collection[int]) -> FrameType | None:
        """The frame of the thread that waits for other ranks, or else of the main thread."""
        frames = sys._current_frames()
        callers = [ident for ident in frames if ident in communicating]
        if not callers and self.waits_for_another(main):
            callers = [i for i, frame in frames.items() if _module(frame).startswith(_WAIT_UNSEEN)]
        return frames.get(main if main in callers or not callers else callers[0])


def let_gloo_come_to_rest() -> None:
    """Wait until gloo's worker threads sleep. Call this before the interpreter is taken apart.

    A worker takes the GIL to release a collective's tensors, after the program has been told that
    the collective is done. If Python is exiting by then, the process aborts. That happens at random
    to a program that does not destroy its group, and says nothing about the patches.
    """
    workers = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (task / "comm").read_bytes().startswith(b"pt_gloo_runloop"):
                workers.append(int(task.name))
    last, deadline = None, time.monotonic() + _REST_SECONDS
    while workers and time.monotonic() < deadline:
        wakings = list(map(_wakings_if_asleep, workers))
        if all(wakings) and wakings == last:
            return
        last = wakings
        time.sleep(0.002)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_parked(frame: FrameType) -> bool:
    if _module(frame) != "threading" or frame.f_code.co_name not in _WAITS_FOR_A_THREAD:
        return False
    return frame.f_locals.get("timeout") in (None, -1)


def _is_idle_worker(frame: FrameType) -> bool:
    return (_module(frame), frame.f_code.co_name) == ("concurrent.futures.thread", "_worker")


def _is_service(thread: threading.Thread | None, frame: FrameType) -> bool:
    """Whether this is a daemon that runs only a library's code, as a progress bar's does."""
    if thread is None or not thread.daemon or isinstance(thread, threading.Timer):
        return False
    frames = traceback.walk_stack(frame)
    return all(stacks.is_library(caller.f_code.co_filename) for caller, _ in frames)


def _may_wake_others(service: FrameType) -> bool:
    """As the thread does that takes in the results of a pool of processes."""
    modules = {_module(caller) for caller, _ in traceback.walk_stack(service)}
    return not _is_parked(service) and "tqdm._monitor" not in modules


def _handles_signals() -> bool:
    """Whether the program has a handler of its own, through which another process may wake it."""
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    codes = (getattr(h, "__code__", None) for h in handlers if h is not signal.default_int_handler)
    return any(code is None or not stacks.is_library(code.co_filename) for code in codes)


def _stay_asleep(threads: Iterable[int | None], may_spin: bool) -> bool:
    """Whether these threads sleep through a glance, in which no other one does much."""
    threads = list(threads)
    wakings, used = list(map(_wakings_if_asleep, threads)), _seconds_used()
    time.sleep(_GLANCE_SECONDS)
    asleep = all(wakings) and wakings == list(map(_wakings_if_asleep, threads))
    busiest = max((now - used.get(name, 0) for name, now in _seconds_used().items()), default=0)
    return asleep and (may_spin or busiest < _IDLE_SHARE * _GLANCE_SECONDS)


def _seconds_used() -> dict[str, float]:
    """The CPU time of each of the other threads."""
    seconds = {}
    for name in set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/self/task/{name}/stat").read_bytes().rpartition(b")")[2].split()
            seconds[name] = sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")
    return seconds


def _wakings_if_asleep(thread: int | None) -> list[str]:
    with contextlib.suppress(OSError):
        if "State:\tS" in (status := Path(f"/proc/self/task/{thread}/status").read_text()):
            return [line for line in status.splitlines() if "ctxt_switches" in line]
    return []
