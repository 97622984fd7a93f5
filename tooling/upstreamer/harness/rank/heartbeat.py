"""A thread in each watched process, which shows its progress and answers the supervisor."""

import _thread
import contextlib
import ctypes
import faulthandler
import os
import sys
import threading
import time
import traceback
from collections import Counter
from dataclasses import replace
from typing import Any

from ..shared import messages, stacks
from ..shared.activity import Operation
from ..shared.devices import DEVICES
from ..shared.events import Beat, EventLog, State, UsedDevice, Watched
from ..shared.job import STACK_SIGNAL, count_of
from .comms import Comms
from .files import ImportWatch
from .threads import Threads

_BEAT_SECONDS = 0.1
_KEPT = 64  # of each group's last finished operations, and of its first unfinished ones
_Handler = ctypes.CFUNCTYPE(None)


class Heartbeat:
    def __init__(self, log: EventLog, comms: Comms, imports: ImportWatch) -> None:
        self.logged = ""  # the last exception that the program caught and printed
        self.threads = Threads()
        self._log, self._launch, self._comms, self._imports = log, log.launch, comms, imports
        self._pid, self._used_device = 0, False
        comms.on_failure = lambda: self._leave_last_word("failure")
        self.start()

    def start(self) -> None:
        """Begin to beat, unless this process does. Called again when it joins a group."""
        if self._pid != os.getpid():
            self._pid, self._main = os.getpid(), threading.get_ident()
            self._lock, self._stopped = threading.RLock(), False
            self._terminate: Any = None  # our C++ handler, and the one before it
            with contextlib.suppress(OSError):
                path = self._launch.file("stack", self._pid)
                stack = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                faulthandler.register(STACK_SIGNAL, stack)  # which needs no GIL
                self._log.add(Watched())
            _thread.start_new_thread(self._beat, ())  # unknown to `threading`, so to the program
        if self._comms.groups and not self._terminate:
            # gloo meets a tensor of the wrong size with std::terminate.
            handler = _Handler(self._before_termination)
            if previous := _set_terminate(handler):
                self._terminate = handler, previous

    def stop(self) -> None:
        """Call this before the interpreter is taken apart, when no thread may call into it."""
        if self._pid == os.getpid():
            with self._lock:
                self._stopped = True
            if self._terminate:
                _set_terminate(self._terminate[1])

    def write_state(self, question: int = 0, name: str = "state") -> list[str]:
        """Answer a question, or leave a last word. Returns the backends that were used."""
        self._note_device()
        if self._pid != os.getpid():
            return []
        with self._lock:
            comms, before = self._comms, self._comms.progress()
            at_device = comms.device_waits.threads.copy()
            waits_for_thread = self.threads.waits_for_another(self._main)
            blocked = question > 0 and (before[1] or waits_for_thread)
            unlimited = {*comms.waiting, *at_device} - comms.limited
            blocked = blocked and self.threads.all_blocked(
                unlimited, is_under_way=before[1], may_spin=bool(at_device)
            )
            activity, backends = comms.activity()
            frame = self.threads.caller(self._main, {*comms.waiting, *at_device})
            frames = traceback.extract_stack(frame) if frame else []
            handled: Any = sys._current_exceptions().get(self._main)
            handled = handled[1] if isinstance(handled, tuple) else handled
            is_unchanged = before == comms.progress() and at_device == comms.device_waits.threads
            blocked = blocked and is_unchanged
            activity = replace(
                stacks.with_stack(activity, frames, self._launch),
                waiting=blocked or bool(comms.waiting),
                blocked=blocked,
                waits_for_thread=waits_for_thread,
                dead_thread=self.threads.death,
                operations=_most_telling(activity.operations),
                handling=stacks.text_of(handled) if isinstance(handled, Exception) else "",
                logged=self.logged,
            )
            with contextlib.suppress(OSError):
                messages.store(self._launch.file(name, self._pid), State(question, activity))
        return backends

    def _beat(self) -> None:
        last, answered = None, count_of(self._launch.file("question"))
        while True:
            time.sleep(_BEAT_SECONDS)
            with self._lock, contextlib.suppress(Exception):
                if self._stopped:
                    return
                self._note_device()
                done, waiting = self._comms.progress()
                if waiting:
                    self._comms.device_waits.look()
                waiting = waiting or self.threads.waits_for_another(self._main)
                if (beat := Beat(self._imports.modules_run, done, waiting)) != last:
                    messages.store(self._launch.file("beat", self._pid), last := beat)
                if (asked := count_of(self._launch.file("question"))) > answered:
                    self.write_state(answered := asked)

    def _note_device(self) -> None:
        if not self._used_device and DEVICES[self._launch.job.device].is_in_use():
            self._used_device = True
            self._log.add(UsedDevice())

    def _leave_last_word(self, name: str) -> None:
        """For a process that may end at once, as by `os._exit` after a failed wait."""
        with contextlib.suppress(Exception):
            self.write_state(name=name)

    def _before_termination(self) -> None:
        self._leave_last_word("state")
        _Handler(self._terminate[1])()


def _set_terminate(handler: object) -> int | None:
    """Call `std::set_terminate`, which returns the previous handler."""
    try:
        change = ctypes.CDLL("libstdc++.so.6", os.RTLD_NOLOAD)._ZSt13set_terminatePFvvE
    except (OSError, AttributeError):
        return None
    change.restype, change.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    previous: int | None = change(handler)
    return previous


def _most_telling(operations: tuple[Operation, ...]) -> tuple[Operation, ...]:
    totals = Counter((operation.group, operation.done) for operation in operations)
    passed: Counter[tuple[str, bool]] = Counter()
    kept = []
    for operation in operations:
        passed[key := (operation.group, operation.done)] += 1
        if (totals[key] - passed[key] < _KEPT) if operation.done else (passed[key] <= _KEPT):
            kept.append(operation)
    return tuple(kept)
