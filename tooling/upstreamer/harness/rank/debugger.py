"""Under `try`, lets pdb in any process of a rank talk to the user, one process at a time.

pdb writes straight to the rank's log, past any pipe of a command's. For input, it reports its
prompt as an event, and the command leaves the user's answer in a file.

Ranks mostly run the same code, so each breakpoint belongs to one of them: the rank that the user
chose; or else rank 0; or, if that does not come, the first that did. The others wait while a prompt
is open, and then pass it.
"""

import builtins
import contextlib
import fcntl
import os
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from datetime import timedelta
from inspect import signature
from types import FrameType, ModuleType
from typing import Any

from ..shared import events, messages
from ..shared.events import EventLog
from ..shared.job import Interactive, derive_seed
from . import hooks

_WAIT_FOR_PREFERRED_SECONDS = 2.0
_POLL_SECONDS = 0.01
_NO_LIMIT = timedelta(days=7)
_HARNESS_MODULES = f"{__name__.partition('.')[0]}.*"


class Debugger:
    def __init__(self, log: EventLog, wishes: Interactive, member: Callable[[], int | None]):
        """`member` gives this process's rank in its process group, once it has joined one."""
        self._log, self._launch, self._member = log, log.launch, member
        self._chosen = wishes.debug_rank
        self._admitted: weakref.WeakSet[Any] = weakref.WeakSet()  # may stop anywhere, as in a step
        self._visited: set[str] = set()
        self._is_open = False
        hooks.when_imported("pdb", lambda pdb: hooks.wrap(pdb.Pdb, "interaction", self._interact))
        if wishes.expects_debugger:
            hooks.when_imported("torch.distributed.distributed_c10d", _lift_group_limit)
            hooks.when_imported("torch.testing._internal.common_distributed", _lift_test_limit)

    def _interact(self, interact: Any, pdb: Any, frame: FrameType | None, *rest: Any) -> Any:
        """`frame` is None after a failure, as with pytest's --pdb."""
        if self._is_open or not pdb.use_rawinput:  # nested, or the program gives it its input
            return interact(pdb, frame, *rest)
        rank = self._rank()
        place = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "a failure"
        test = "" if frame else os.environ.get("PYTEST_CURRENT_TEST")
        claim = self._launch.file("breakpoint", derive_seed(place, test))
        is_free = rank is None or pdb in self._admitted
        with self._pausing(pdb):
            is_first_visit = claim not in self._visited
            self._visited.add(claim)
            if not is_free and is_first_visit and rank != (self._chosen or 0):
                _wait_for(claim, _WAIT_FOR_PREFERRED_SECONDS)
            with self._taking_turns():
                if is_free or self._owns(claim, rank):
                    self._admitted.add(pdb)
                    pdb.skip = {*(pdb.skip or ()), _HARNESS_MODULES}
                    with self._talking_to_the_user(pdb, rank):
                        return interact(pdb, frame, *rest)
        if is_first_visit and not os.path.exists(claim):
            pdb.message(f"[upstreamer: rank {rank} passes {place}; only rank {self._chosen} stops]")
        return pdb.set_continue()

    def _rank(self) -> int | None:
        """None is a process that starts ranks and is none itself, which always stops."""
        if not self._launch.job.once:
            return self._log.rank
        if (member := self._member()) is not None:
            return member
        # It has not joined yet. Launchers tell a rank its number by a variable or an argument.
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        is_child = any(frame.f_code.co_name == "_bootstrap" for frame in frames)
        for frame in reversed(frames) if is_child else ():
            is_torchs = frame.f_globals.get("__name__") == "torch.multiprocessing.spawn"
            if type(number := frame.f_locals.get("i" if is_torchs else "rank")) is int:
                return number
        variable = os.environ.get("RANK", "")
        return int(variable) if variable.isdigit() else None

    def _owns(self, claim: str, rank: int | None) -> bool:
        if not os.path.exists(claim) and self._chosen in (None, rank):
            messages.store(claim, rank)
        return os.path.exists(claim) and messages.load(int, claim) == rank

    @contextlib.contextmanager
    def _pausing(self, pdb: Any) -> Iterator[None]:
        self._log.add(events.Paused())
        try:
            yield
        finally:
            self._log.add(events.Resumed(has_quit=bool(getattr(pdb, "quitting", False))))

    @contextlib.contextmanager
    def _taking_turns(self) -> Iterator[None]:
        with open(self._launch.file("debugger"), "wb") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def _talking_to_the_user(self, pdb: Any, rank: int | None) -> Iterator[None]:
        def ask(prompt: object = "") -> str:
            sys.stdout.flush()
            log.flush()
            answer_file = self._launch.file("answer", os.urandom(6).hex())
            self._log.add(events.Prompted(str(prompt), rank, answer_file))
            _wait_for(answer_file, float("inf"))
            if (answer := messages.load(str, answer_file)) is None:
                raise EOFError
            return answer

        usual, log_file = (builtins.input, pdb.stdout), self._launch.file("output", self._log.rank)
        with open(log_file, "w", buffering=1, encoding="utf-8", errors="replace") as log:
            builtins.input, pdb.stdout, self._is_open = ask, log, True
            try:
                yield
            finally:
                (builtins.input, pdb.stdout), self._is_open = usual, False


def _wait_for(path: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _lift_group_limit(c10d: ModuleType) -> None:
    """A collective's limit is fixed when it begins, so this cannot wait until a rank stops."""

    def make_group(make: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature(make).bind(*args, **kwargs)
        given.arguments["timeout"] = _NO_LIMIT
        return make(*given.args, **given.kwargs)

    hooks.wrap(c10d, "_new_process_group_helper", make_group)


def _lift_test_limit(common_distributed: ModuleType) -> None:
    hooks.wrap(common_distributed, "get_timeout", lambda *_args: _NO_LIMIT.total_seconds())
