"""Whether a process can still do anything by itself. A wrong yes only costs time: say yes."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Collection
from types import FrameType

from . import stacks

_IDLE_SHARE = 0.3  # of a core, for one thread; gloo's polling takes less, and a transfer more
_GLANCE_SECONDS = 0.2
# These wait for collectives in C++. Elsewhere torch waits for stores, files and any future.
_WAIT_UNSEEN = (
    "torch._ops",
    "torch._tensor",
    "torch.autograd",
    "torch.distributed._functional_collectives",
    "torch.distributed.distributed_c10d",
    "torch.distributed.tensor",
    "torch.distributed.utils",
    "torch.nn.parallel",
)


def all_blocked(waiting: Collection[int]) -> bool:
    """Called from our own thread. `waiting` are the threads known to wait for communication.

    A wait in torch's C++, as in DDP's backward pass, is one that sleeps and is never woken.
    """
    known = {each.ident: each for each in threading.enumerate()}
    unexplained = []
    for ident, frame in sys._current_frames().items():
        thread = known.get(ident)
        if ident == threading.get_ident() or ident in waiting or _is_service(thread, frame):
            continue
        if thread is None or not _depends_on_others(frame):
            return False
        # After a fork, the main thread's own `native_id` is still its parent's.
        unexplained.append(os.getpid() if thread is threading.main_thread() else thread.native_id)
    wakings, used = list(map(_wakings, unexplained)), _seconds_used()
    time.sleep(_GLANCE_SECONDS)
    asleep = None not in wakings and wakings == list(map(_wakings, unexplained))
    busiest = max((now - used.get(name, 0) for name, now in _seconds_used().items()), default=0)
    return asleep and busiest < _IDLE_SHARE * _GLANCE_SECONDS


def _depends_on_others(frame: FrameType) -> bool:
    """Whether, asleep here, it waits for a collective, or for work from another thread."""
    module = frame.f_globals.get("__name__", "")
    idle = (module, frame.f_code.co_name) == ("concurrent.futures.thread", "_worker")
    return idle or module.startswith(_WAIT_UNSEEN)


def _is_service(thread: threading.Thread | None, frame: FrameType) -> bool:
    """A daemon that runs only a library's code, such as a progress bar's or a queue's."""
    if thread is None or not thread.daemon or isinstance(thread, threading.Timer):
        return False
    return all(
        stacks.is_library(each.f_code.co_filename) for each, _ in traceback.walk_stack(frame)
    )


def _seconds_used() -> dict[str, float]:
    """By each of the other threads."""
    found = {}
    for name in set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}:
        with contextlib.suppress(OSError), open(f"/proc/self/task/{name}/stat", "rb") as file:
            ticks = file.read().rpartition(b")")[2].split()[11:13]
            found[name] = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return found


def _wakings(thread: int | None) -> list[str] | None:
    try:
        with open(f"/proc/self/task/{thread}/status") as file:
            lines = file.read().splitlines()
    except OSError:
        return None
    counts = [line for line in lines if "ctxt_switches" in line]
    return counts if counts and any(line.startswith("State:\tS") for line in lines) else None
