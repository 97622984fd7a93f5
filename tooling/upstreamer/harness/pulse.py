"""A thread in each watched process, which shows its progress and answers the supervisor."""

import _thread
import contextlib
import ctypes
import faulthandler
import glob
import os
import signal
import sys
import threading
import time
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

from . import failures, stacks, threads
from .comms import Comms
from .imports import ImportWatch
from .protocol import Events, Launch, process_file, question_file, size_of, write_whole
from .records import Operation

STACK_SIGNAL = signal.SIGRTMIN + 7  # one that no training code uses
_BEAT_SECONDS = 0.1
_KEPT = 64  # of each group's last finished operations, and of its first unfinished ones
_Handler = ctypes.CFUNCTYPE(None)


class Pulse:
    def __init__(self, launch: Launch, events: Events, comms: Comms, imports: ImportWatch) -> None:
        self.logged = ""
        self._launch, self._events, self._comms, self._imports = launch, events, comms, imports
        self._pid = 0
        self._used = False
        comms.on_failure = self._after_failure

    def start(self) -> None:
        if self._pid == os.getpid():
            self._before_termination()
            return
        self._pid, self._main = os.getpid(), threading.get_ident()
        self._lock, self._stopped = threading.RLock(), False
        self._terminate: Any = None
        with contextlib.suppress(OSError):
            stack = os.open(self._file("stack"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            faulthandler.register(STACK_SIGNAL, stack)  # which needs no GIL
            self._events.add("watched")
        self._before_termination()
        _thread.start_new_thread(self._beat, ())  # unknown to `threading`, and so to the program

    def stop(self) -> None:
        """Before the interpreter is taken apart, when no other thread may call into it."""
        if self._pid == os.getpid():
            with self._lock:
                self._stopped = True
            if self._terminate:
                _set_terminate(self._terminate[1])

    def _file(self, kind: str) -> str:
        return process_file(self._launch["folder"], kind, os.getpid())

    def _beat(self) -> None:
        last: object = None
        answered = size_of(question_file(self._launch["folder"]))
        while True:
            time.sleep(_BEAT_SECONDS)
            with self._lock, contextlib.suppress(Exception):
                if self._stopped:
                    return
                self._note_device()
                finished, waiting = self._comms.progress()
                now = {"imports": self._imports.modules_run, "finished": finished}
                if (now, waiting) != last:
                    last = now, waiting
                    write_whole(self._file("pulse"), {**now, "waiting": waiting})
                if (asked := size_of(question_file(self._launch["folder"]))) > answered:
                    answered = asked
                    self.write_state(asked)

    def _note_device(self) -> None:
        device = self._launch["job"]["device"]
        if not self._used and device != "cpu" and _uses(device):
            self._used = True
            self._events.add("device")

    def _after_failure(self) -> None:
        """A program may meet a failed wait with `os._exit`, which leaves no last word."""
        with contextlib.suppress(Exception):
            self.write_state(final=True, kind="failure")

    def write_state(self, question: int = 0, final: bool = False, kind: str = "state") -> list[str]:
        """Returns the backends that have carried a collective."""
        self._note_device()
        if self._pid != os.getpid():
            return []
        with self._lock:
            before = self._comms.progress()
            unlimited = set(self._comms.waiting) - self._comms.limited
            blocked = not final and before[1] and threads.all_blocked(unlimited)
            activity, backends = self._comms.activity()
            frames = stacks.of_thread(sys._current_frames().get(self._main))
            handled: Any = sys._current_exceptions().get(self._main)
            handled = handled[1] if isinstance(handled, tuple) else handled
            roots = [self._launch["side"]["tree"], self._launch["job"]["workspace"]]
            blocked = blocked and before == self._comms.progress()
            activity = replace(
                activity,
                waiting=blocked or bool(self._comms.waiting),
                blocked=blocked,
                operations=_most_telling(activity.operations),
                line=stacks.line_of(frames, roots),
                stack=stacks.text_of(frames),
                handling=failures.text_of(handled) if isinstance(handled, Exception) else "",
                logged=self.logged,
            )
            state = {"question": question, "activity": asdict(activity)}
            with contextlib.suppress(OSError):
                write_whole(self._file(kind), state)
        return backends

    def _before_termination(self) -> None:
        """gloo meets a tensor of the wrong size with std::terminate. Leave the records first."""
        if self._terminate or not self._comms.groups:
            return

        def leave_records() -> None:
            with contextlib.suppress(Exception):
                self.write_state(final=True)
            _Handler(self._terminate[1])()

        handler = _Handler(leave_records)
        if previous := _set_terminate(handler):
            self._terminate = handler, previous


def _set_terminate(handler: object) -> int | None:
    try:
        change = ctypes.CDLL("libstdc++.so.6", os.RTLD_NOLOAD)._ZSt13set_terminatePFvvE
    except (OSError, AttributeError):
        return None
    change.restype, change.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    previous: int | None = change(handler)
    return previous


def _most_telling(operations: tuple[Operation, ...]) -> tuple[Operation, ...]:
    totals = Counter((each.group, each.done) for each in operations)
    seen: Counter[tuple[str, bool]] = Counter()
    kept = []
    for each in operations:
        seen[key := (each.group, each.done)] += 1
        if (totals[key] - seen[key] < _KEPT) if each.done else (seen[key] <= _KEPT):
            kept.append(each)
    return tuple(kept)


def _uses(device: str) -> bool:
    if device == "cuda":
        return bool(getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)())
    opened = map(os.path.realpath, glob.glob("/proc/self/fd/*"))
    return any(each.startswith("/dev/neuron") for each in opened)
