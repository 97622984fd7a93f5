"""Observes a rank, and the Python processes that it starts, without changing what they do."""

import atexit
import faulthandler
import json
import os
import sys
import time
import traceback
from typing import Any

from . import failures, hooks, seeds, steps
from .comms import Comms
from .frameworks import PytestWatch, UnittestWatch
from .imports import ImportWatch
from .protocol import Events, Launch, grow, own_processes, processes, read_launch, size_of
from .pulse import Pulse
from .records import END_OF_TEST, Operation

_VARIABLE = "UPSTREAMER_WATCH"
_UNSEEDED = "UPSTREAMER_UNSEEDED"
_STARTUP = os.path.join(os.path.dirname(os.path.realpath(__file__)), "startup")
# These catch what ends a process that they started, and report it as text.
_STARTERS = ("multiprocessing.", "torch.multiprocessing.", "torch.testing.", "torch.distributed.e")


class Watch:
    def __init__(self, launch: Launch, rank: int) -> None:
        self._launch, self._job, self._rank = launch, launch["job"], rank
        self.events = Events(launch["folder"], rank)
        self.imports = ImportWatch(self._job, launch["side"]["tree"], self.events)
        self.comms = Comms(launch["started"], self._joined)
        self._pulse = Pulse(launch, self.events, self.comms, self.imports)

    def start(self, is_rank: bool) -> None:
        launch, job = self._launch, self._job
        if os.environ.pop(_UNSEEDED, None):
            seeds.sow(launch["seed"], self._rank, job["device"])
            if not job["own_hash_seed"]:  # or ranks that this one starts would all have it
                os.environ.pop("PYTHONHASHSEED", None)
        if job["device"] == "cuda" and not job["once"]:
            hooks.when_imported("torch", self._bind)
        self.comms.install()
        in_step = is_rank and job["program"] == "pytest"
        PytestWatch(
            self.events,
            self.comms.now,
            [launch["side"]["tree"], job["workspace"]],
            launch["leave_out"] if is_rank else [],
            self._end_test if in_step else lambda stops: stops,
            self._end_tests if in_step else lambda: None,
        ).install()
        UnittestWatch(self.events, self.comms.now).install()
        hooks.wrap(traceback.TracebackException, "__init__", self._formatting)
        self.imports.install()
        self._pulse.start()
        atexit.register(self._pulse.stop)

    def finish(self) -> None:
        self.imports.scan()
        backends = self._pulse.write_state(final=True)
        self.events.add("finished", backends=backends, dynamo="torch._dynamo" in sys.modules)

    def _bind(self, torch: Any) -> None:
        """When the program starts CUDA, and not before: a run that never does is no GPU run."""
        index = own_processes(self._job).index(self._rank)
        torch.cuda._lazy_call(lambda: torch._C._cuda_setDevice(index))

    def _joined(self, member: int, world: int) -> None:
        self._pulse.start()  # a forked child has none yet
        self.events.add("member", member=member, world=world)

    def _end_test(self, stops: bool) -> bool:
        """Keep the ranks in the same test, or one failure would garble the later collectives."""
        comms, folder, ranks = self.comms, self._launch["folder"], processes(self._job)
        comms.groups["tests"] = tuple(ranks)
        count = comms.issued["tests"] = comms.issued.get("tests", 0) + 1
        self.events.add("test-end")
        stop = steps.file(folder, steps.STOP, count)
        if stops:
            grow(stop)
        grow(steps.file(folder, steps.ENDED, self._rank))
        pause = 0.001
        with comms.waiting_for(Operation("tests", END_OF_TEST, count, comms.now())):
            for rank in ranks:
                ended, done = (steps.file(folder, each, rank) for each in (steps.ENDED, steps.DONE))
                while size_of(ended) < count and not size_of(done):
                    time.sleep(pause := min(0.05, pause * 1.5))
        return size_of(stop) > 0

    def _end_tests(self) -> None:
        """A rank that collected more tests than this one must not wait for it."""
        grow(steps.file(self._launch["folder"], steps.DONE, self._rank))

    def _formatting(self, call: Any, *args: Any, **kwargs: Any) -> None:
        """`traceback` and `logging` print a caught exception this way."""
        call(*args, **kwargs)
        error = args[2] if len(args) > 2 and kwargs.get("_seen") is None else None
        if isinstance(error, Exception) and error.__traceback__:
            catcher = error.__traceback__.tb_frame.f_globals.get("__name__", "")
            if str(catcher).startswith(_STARTERS):
                self.crashed(error)
                self.finish()
            else:
                self._pulse.logged = failures.text_of(error)

    def crashed(self, error: BaseException) -> None:
        self.events.add("crashed", error=failures.describe(error, self.comms.now()))


def extend_to_children(launch: Launch, rank: int) -> None:
    os.environ[_VARIABLE] = json.dumps([launch["folder"], rank])
    os.environ[_UNSEEDED] = "1"
    path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    path.insert(len(launch["side"]["import_path"]), _STARTUP)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))


def watch_child() -> None:
    if not (identity := os.environ.get(_VARIABLE)):
        return
    folder, rank = json.loads(identity)
    watch = Watch(read_launch(folder), rank)
    watch.start(is_rank=False)
    atexit.register(watch.finish)
    if sys.stderr:
        faulthandler.enable()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sys.excepthook":
            watch.crashed(arguments[2])

    sys.addaudithook(audit)
