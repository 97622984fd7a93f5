"""Runs the validation's program as one rank, and reports how it ended."""

import faulthandler
import importlib.util
import os
import runpy
import signal
import sys
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from ..shared import messages, reaper, stacks, variables
from ..shared.events import Ended, EventLog, ProgramRaised, Started, Unlaunched
from ..shared.job import BOOT, Launch
from .watch import Watch, extend_to_children


def run(launch: Launch, rank: int) -> int:
    """Returns the exit code."""
    job, events, pid = launch.job, EventLog(launch, rank), os.getpid()
    _enter(launch, rank)
    extend_to_children(launch, rank)
    if job.program == "command":
        return _become_command(job.argv, events)
    first = first_on_path(launch)
    sys.path[:] = first + [entry for entry in sys.path if entry not in first]
    if job.program == "pytest" and importlib.util.find_spec("pytest") is None:
        events.add(Unlaunched("pytest is not installed"))
        return 1
    faulthandler.enable()
    watch = Watch(events, is_launched=True)
    events.add(Started())
    try:
        (_run_script if job.program == "script" else _run_pytest)(job.argv)
        return 0
    except BaseException as error:
        code = error.code if isinstance(error, SystemExit) else 1
        stacks.drop_harness_frames(error)
        if os.getpid() != pid:  # a forked child's end is not the rank's
            watch.uncaught(error)
        elif code not in (None, 0):
            events.add(ProgramRaised(stacks.describe(error, launch)))
        if isinstance(error, ModuleNotFoundError) and error.name:
            watch.workspace.note_absent(error.name)
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        if code is None or isinstance(code, int):
            return int(code or 0)
        sys.stderr.write(f"{code}\n")
        return 1
    finally:
        watch.finish()


def first_on_path(launch: Launch) -> list[str]:
    job, side = launch.job, launch.side
    script = [os.path.dirname(os.path.realpath(job.argv[0]))] if job.program == "script" else []
    declared = filter(None, job.env.get("PYTHONPATH", "").split(os.pathsep))
    relative = [os.path.join(side.tree, path) for path in declared if not os.path.isabs(path)]
    return [*side.import_path, *script, *relative]


def run_torchrun(launch: Launch, port: int) -> NoReturn:
    """Start this node's ranks through torchrun itself, and stay until the launch is killed."""
    from torch.distributed.run import main as torchrun

    for name in [name for name in os.environ if name.startswith("PET_")]:  # torchrun's options
        del os.environ[name]
    job = launch.job
    options = [f"--nnodes={len(job.layout)}", f"--nproc-per-node={job.layout[job.node]}"]
    options += [f"--node-rank={job.node}", f"--local-addr={job.address}", "--max-restarts=0"]
    options += [f"--master-addr={job.master}", f"--master-port={port}", f"--rdzv-id={launch.id}"]
    options += [f"--log-dir={launch.file('torchrun')}"]
    torchrun([*options, BOOT, "rank.program:torchrun_worker", launch.file("launch")])
    while True:
        signal.pause()


def torchrun_worker(launch_file: str) -> None:
    """Run the rank as a child, and succeed, or torchrun would stop the others at a failure."""
    launch, rank = messages.load(Launch, launch_file), int(os.environ["RANK"])
    if (pid := os.fork()) == 0:
        become_interpreter(launch, rank)
    EventLog(launch, rank).add(Ended(reaper.wait_for(pid)))


def become_interpreter(launch: Launch, rank: int) -> NoReturn:
    """Replace this process by a new interpreter that runs the rank."""
    _enter(launch, rank)
    command = [sys.executable, "-u", BOOT, "rank.program:in_new_interpreter"]
    command += [launch.file("launch"), str(rank), str(os.getppid())]
    os.execve(sys.executable, command, {**os.environ, **variables.of_rank(launch, rank)})


def in_new_interpreter(launch_file: str, rank: str, parent: str) -> None:
    reaper.die_with_parent(int(parent), signal.SIGKILL)
    sys.exit(run(messages.load(Launch, launch_file), int(rank)))


def _enter(launch: Launch, rank: int) -> None:
    """Work in the side's tree, and send both outputs to the rank's one log."""
    os.chdir(launch.side.tree)
    pipe = os.open(launch.file("output", rank), os.O_WRONLY)
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)
    os.close(pipe)


def _become_command(argv: list[str], events: EventLog) -> int:
    events.add(Started())
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, os.environ)
    except OSError as error:
        events.add(Unlaunched(f"cannot start {argv[0]}: {error.strerror}"))
        return 1


def _run_script(argv: list[str]) -> None:
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = script = argv[0]
    sys.argv = list(argv)
    exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), module.__dict__)


def _run_pytest(argv: list[str]) -> None:
    sys.argv = ["pytest", *argv]
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)
