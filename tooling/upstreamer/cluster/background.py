"""A process of ours that works in a job's folder, and outlives the command that started it.

It is known by files alone. A process id would mean another process after a restart, or on another
of a cluster's login nodes.
"""

import fcntl
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

from upstreamer.base import process
from upstreamer.harness.shared import reaper

_LOOK_SECONDS, _GRACE_SECONDS = 0.2, 10.0


class Stopped(BaseException):
    """Raised in the process, once its programs have had time to end in order."""


class Background:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._lock = folder / f"{name}.lock"  # held for as long as the process lives
        self._stop = folder / f"{name}.stop"
        self.deadline = math.inf  # on the monotonic clock; the process may set this for itself

    def start(self, module: str, log: Path, *arguments: str) -> None:
        """Run `python -m MODULE FOLDER ARGUMENTS`. It counts as alive from this moment."""
        with self._lock.open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            command = [sys.executable, "-P", "-m", module, str(self._folder), *arguments]
            process.detach(command, log, inherits=lock.fileno())

    @property
    def is_alive(self) -> bool:
        try:
            with self._lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def ask_to_stop(self) -> None:
        if self._lock.exists():
            self._stop.touch()

    @property
    def was_asked_to_stop(self) -> bool:
        return self._stop.exists()

    def stop_when_asked(self) -> None:
        """For the process itself: raise Stopped on request, at the deadline, or on SIGTERM."""

        def keep_watch() -> None:
            while not self.was_asked_to_stop and time.monotonic() < self.deadline:
                time.sleep(_LOOK_SECONDS)
            signal.pthread_kill(main_thread, signal.SIGTERM)

        main_thread = threading.get_ident()
        signal.signal(signal.SIGTERM, _end_programs_and_raise)
        threading.Thread(target=keep_watch, daemon=True).start()


def _end_programs_and_raise(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, lambda _number, _frame: None)
    programs, deadline = reaper.descendants(os.getpid()), time.monotonic() + _GRACE_SECONDS
    reaper.send(programs, signal.SIGTERM)
    while any(map(reaper.is_alive, programs)) and time.monotonic() < deadline:
        time.sleep(0.05)
    reaper.send(list(filter(reaper.is_alive, programs)), signal.SIGKILL)
    raise Stopped
