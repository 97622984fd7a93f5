"""Finds the main thread in a call that waits for the GPU, such as `.item()`, from its frame.

Those methods cannot be wrapped: torch and its compiler recognise them by identity.
"""

import ctypes
import dis
import sys
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Literal

_READS = ("item", "tolist", "cpu")  # of a tensor, which wait for the current stream
_CALLS = ("PUSH_NULL", "PRECALL", "CALL", "CALL_METHOD")
_LOOKS = 5  # in a row; on the CPU, a read takes microseconds


@dataclass(eq=False)
class Sync:
    stream: int | Literal["current", "all"]


class SyncWatch:
    def __init__(self) -> None:
        self._mark: _Mark | None = None
        self._sync: Sync | None = None
        self._looks = 0

    def look(self) -> None:
        """Call this now and then, from another thread."""
        if self._mark is None or self._mark.was_passed():
            self._sync, self._looks = None, 0
            self._mark = _Mark()
        self._looks += 1
        if self._looks == _LOOKS:
            frame = sys._current_frames().get(threading.main_thread().ident or 0)
            self._sync = frame and _sync_in(frame)

    @property
    def current(self) -> Sync | None:
        """The call that the main thread has stayed in. It is the same object while that lasts."""
        return self._sync if self._mark and not self._mark.was_passed() else None


class _Mark:
    """Tells whether the main thread has run any Python since. It must be kept until then.

    Frames cannot tell: a thread that loops over `.item()` is always found in that call, which is
    where it lets go of the GIL. But Python runs a pending call before the next instruction.
    """

    def __init__(self) -> None:
        self._python = python = ctypes.pythonapi  # which also finds libc's functions
        self._semaphore = ctypes.create_string_buffer(64)
        python.sem_init(self._semaphore, 0, 0)
        if python.Py_AddPendingCall(python.sem_post, self._semaphore) != 0:
            python.sem_post(self._semaphore)

    def was_passed(self) -> bool:
        self._python.sem_getvalue(self._semaphore, ctypes.byref(count := ctypes.c_int()))
        return count.value > 0


def _sync_in(frame: FrameType) -> Sync | None:
    module = frame.f_globals.get("__name__")
    if frame.f_code.co_name == "synchronize":
        if module in ("torch.cuda", "torch.accelerator"):
            return Sync("all")
        if module == "torch.cuda.streams":  # an event's does not say what it waits for
            stream = getattr(frame.f_locals.get("self"), "stream_id", None)
            return None if stream is None else Sync(stream)
    return Sync("current") if _method_being_called(frame) in _READS else None


def _method_being_called(frame: FrameType) -> object:
    """Its name, if it is given no arguments."""
    done = [step for step in dis.get_instructions(frame.f_code) if step.offset <= frame.f_lasti]
    if not done or done[-1].opname not in _CALLS:
        return None
    while done and done[-1].opname in _CALLS and not done[-1].arg:
        done.pop()
    is_method = done and done[-1].opname in ("LOAD_METHOD", "LOAD_ATTR")
    return done[-1].argval if is_method else None
