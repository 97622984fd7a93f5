"""Observes a rank, and the Python processes that it starts, without changing what they do.

A shell pipe, a parent that only joins its children, and a main thread all exit with 0 whatever
became of the rank. So crashes are reported where they happen, and `validate/passing.py` decides
which of them fail the side.
"""

import atexit
import faulthandler
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..shared import events, lockstep, messages, stacks
from ..shared.activity import END_OF_TEST, Operation
from ..shared.devices import DEVICES
from ..shared.events import EventLog
from ..shared.job import Launch, derive_seed
from . import bytecode, hooks, interactive
from .comms import Comms
from .debugger import Debugger
from .files import ImportWatch, WorkspaceWatch
from .frameworks import PytestWatch, UnittestWatch, inside_a_pytest_test
from .heartbeat import Heartbeat
from .threads import let_gloo_come_to_rest

_IDENTITY = "UPSTREAMER_WATCH"  # tells a child its rank, and its launch's file
_UNSEEDED = "UPSTREAMER_UNSEEDED"  # is set until a rank's first Python has started
_STARTUP = os.path.join(os.path.dirname(os.path.realpath(__file__)), "startup")
# These modules catch what ends a process that they started, and report it as text.
_STARTERS = ("multiprocessing.", "torch.multiprocessing.", "torch.testing.", "torch.distributed.e")
# In these of them, such an exception has left all of the program's code for good.
_OUTERMOST = ("multiprocessing.process", "torch.multiprocessing.spawn", "common_distributed")


class Watch:
    def __init__(self, log: EventLog, *, is_launched: bool) -> None:
        """Begin to watch this process: one that the harness launched, or a descendant of that."""
        self._log, self._launch, job = log, log.launch, log.launch.job
        self._first_pid = self._member_pid = self._member = 0
        if os.environ.pop(_UNSEEDED, None):
            self._first_pid = os.getpid()
            self._seed()
        self._comms = Comms(log.launch, self._joined)
        PytestWatch(log, self._end_test if is_launched and job.program == "pytest" else None)
        UnittestWatch(log)
        hooks.wrap(traceback.TracebackException, "__init__", self._formatting)
        hooks.wrap(threading, "excepthook", self._thread_died)
        hooks.when_imported("subprocess", self._keep_children_watched)
        hooks.when_imported("multiprocessing.process", self._watch_exit_codes)
        if wishes := job.interactive:
            Debugger(log, wishes, lambda: self._member if self._member_pid == os.getpid() else None)
            interactive.keep_bytecode(log.launch)
            interactive.import_without_collecting()
            if is_launched and job.program == "pytest" and wishes.added_arguments:
                interactive.ChosenTests(log.launch, wishes)
        if job.bytecode:
            bytecode.keep_by_content(log.launch.side.tree, job.bytecode)
        self._imports, self.workspace = ImportWatch(log), WorkspaceWatch(log)
        self._heartbeat = Heartbeat(log, self._comms, self._imports)
        atexit.register(let_gloo_come_to_rest)  # the first to be registered is the last to run
        atexit.register(self._heartbeat.stop)

    def finish(self) -> None:
        self._imports.scan()
        backends = self._heartbeat.write_state()
        self._log.add(events.Finished(backends, dynamo="torch._dynamo" in sys.modules))

    def crashed(self, error: BaseException) -> None:
        """Report an exception that ends a process which the program started."""
        self._log.add(events.ChildRaised(stacks.describe(error, self._launch)))

    def uncaught(self, error: BaseException) -> None:
        """Report an exception that nothing handles, if this process does a rank's work."""
        if isinstance(error, Exception) and self._is_a_rank():
            self._report_uncaught(error)

    def exiting(self, original: Callable[..., None], code: object = None) -> None:
        """In place of `sys.exit`, which is how some launchers answer an exception."""
        try:
            original(code)
        except SystemExit as error:
            is_main = threading.current_thread() is threading.main_thread()
            if code not in (None, 0) and is_main and os.getpid() == self._member_pid:
                self._report_uncaught(error)
            raise

    def _report_uncaught(self, error: BaseException) -> None:
        described = stacks.describe(error, self._launch)
        self._log.add(events.Uncaught(described, in_test=inside_a_pytest_test()))

    def _is_a_rank(self) -> bool:
        """Whether this process does a rank's work, and is not some helper whose crash is handled.

        It does if it has joined a process group. So does the first Python that a rank's command
        starts, and with `once` any Python, but for a probe such as `python -c "import apex"`.
        """
        is_probe = sys.argv[:1] == ["-c"] and not self._imports.ran_the_tree
        may_be_one = self._launch.job.once or os.getpid() == self._first_pid
        return os.getpid() == self._member_pid or (may_be_one and not is_probe)

    def _seed(self) -> None:
        """Give each rank a random state of its own, as it has when nothing is seeded."""
        job, seed = self._launch.job, derive_seed("rank", self._launch.seed, self._log.rank)

        def seed_torch(torch: Any) -> None:
            generator = torch if DEVICES[job.device].is_accelerator else torch.default_generator
            generator.manual_seed(seed)

        random.seed(seed)
        hooks.when_imported("torch", seed_torch)
        hooks.when_imported("numpy.random", lambda module: module.seed(seed))
        if not job.own_hash_seed:  # or the ranks that this process starts would all share it
            os.environ.pop("PYTHONHASHSEED", None)

    def _joined(self, member: int, world: int, is_fake: bool) -> None:
        self._heartbeat.start()  # a forked child has none yet
        self._member_pid, self._member = os.getpid(), member
        self._log.add(events.Joined(member, world, is_fake))

    def _end_test(self, stops: bool) -> bool:
        """Wait for the other ranks. This counts as a collective, so it can be in a deadlock."""
        self._log.add(events.CaseEnded())
        count = self._comms.issue("tests", tuple(self._launch.job.processes))
        with self._comms.waiting_for(Operation("tests", END_OF_TEST, count, self._launch.now())):
            return lockstep.end_test(self._launch, self._log.rank, count, stops)

    def _formatting(self, original: Any, *args: Any, **kwargs: Any) -> None:
        """`traceback` and `logging` print a caught exception this way."""
        original(*args, **kwargs)
        error = args[2] if len(args) > 2 and kwargs.get("_seen") is None else None
        if isinstance(error, Exception) and error.__traceback__:
            catcher = str(error.__traceback__.tb_frame.f_globals.get("__name__", ""))
            if catcher.startswith(_STARTERS):
                self.crashed(error)
                if catcher.endswith(_OUTERMOST):
                    self.uncaught(error)
                self.finish()
            else:
                self._heartbeat.logged = stacks.text_of(error)

    def _thread_died(self, original: Callable[[Any], None], death: Any) -> None:
        """A library's own threads, such as a progress bar's, are known to die at exit."""
        if isinstance(death.exc_value, Exception):
            self._heartbeat.threads.death = stacks.text_of(death.exc_value)
        frames = traceback.walk_tb(death.exc_traceback)
        is_own = any(not stacks.is_library(frame.f_code.co_filename) for frame, _ in frames)
        if is_own and not sys.is_finalizing():
            self.uncaught(death.exc_value)
        original(death)

    def _watch_exit_codes(self, module: ModuleType) -> None:
        """Tell a parent that looked at a failed child's exit code from one that only joined it."""
        exit_code_of = module.BaseProcess.exitcode.fget

        def join(original: Callable[..., None], child: Any, *args: Any, **kwargs: Any) -> None:
            original(child, *args, **kwargs)
            if code := exit_code_of(child):
                self._log.add_once(events.ChildFailed(child.pid, code))

        def exitcode(child: Any) -> object:
            if code := exit_code_of(child):
                self._log.add_once(events.ChildChecked(child.pid))
            return code

        hooks.wrap(module.BaseProcess, "join", join)
        module.BaseProcess.exitcode = property(exitcode)

    def _keep_children_watched(self, subprocess: ModuleType) -> None:
        """A child that is given an environment of its own might import another copy unseen."""

        def start(original: Any, *args: Any, **kwargs: Any) -> None:
            if (env := kwargs.get("env")) is not None and all(isinstance(key, str) for key in env):
                path = os.fsdecode(env.get("PYTHONPATH", ""))
                kwargs["env"] = {**env, **_to_be_watched(self._launch, self._log.rank, path)}
            original(*args, **kwargs)

        hooks.wrap(subprocess.Popen, "__init__", start)


def extend_to_children(launch: Launch, rank: int) -> None:
    os.environ.update(_to_be_watched(launch, rank, os.environ.get("PYTHONPATH", "")))
    os.environ[_UNSEEDED] = "1"


def _to_be_watched(launch: Launch, rank: int, python_path: str) -> dict[str, str]:
    """The variables that make a Python call `watch_child`. Our `sitecustomize` must come first."""
    others = [path for path in python_path.split(os.pathsep) if python_path and path != _STARTUP]
    identity = f"{rank} {launch.file('launch')}"
    return {_IDENTITY: identity, "PYTHONPATH": os.pathsep.join([_STARTUP, *others])}


def watch_child() -> None:
    if not (identity := os.environ.get(_IDENTITY)):
        return
    rank, launch_file = identity.split(" ", 1)
    launch = messages.load(Launch, launch_file)
    watch = Watch(EventLog(launch, int(rank)), is_launched=False)
    atexit.register(watch.finish)
    if sys.stderr:
        faulthandler.enable()
    if launch.job.program == "command":
        hooks.wrap(sys, "exit", watch.exiting)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sys.excepthook":
            watch.crashed(arguments[2])
            watch.uncaught(arguments[2])

    sys.addaudithook(audit)
