"""One rank: runs the validation's program, and reports how it ended."""

import faulthandler
import importlib.util
import os
import signal
import sys
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from . import failures, reaper, variables
from .protocol import BOOT, Events, Launch, output_pipe, read_launch
from .watch import Watch, extend_to_children


def start_fresh(launch: Launch, number: int) -> NoReturn:
    """Become a new interpreter that runs `main`."""
    _send_output(launch, number)
    os.chdir(launch["side"]["tree"])
    env = {**os.environ, **variables.of_rank(launch, number), **variables.hash_seed(launch, number)}
    command = [sys.executable, "-u", BOOT, "rank", launch["folder"], str(number), str(os.getppid())]
    os.execve(sys.executable, command, env)


def main(folder: str, number: str, parent: str) -> None:
    reaper.die_with_parent(int(parent), signal.SIGKILL)
    sys.exit(run(read_launch(folder), int(number)))


def run(launch: Launch, number: int) -> int:
    job = launch["job"]
    _send_output(launch, number)
    os.chdir(launch["side"]["tree"])
    extend_to_children(launch, number)
    if job["program"] == "command":
        return _become_command(launch, number)
    first = first_on_path(launch)
    sys.path[:] = first + [entry for entry in sys.path if entry not in first]
    watch = Watch(launch, number)
    if job["program"] == "pytest" and importlib.util.find_spec("pytest") is None:
        watch.events.add("unlaunched", why="pytest is not installed")
        return 1
    faulthandler.enable()
    watch.start(is_rank=True)
    watch.events.add("started")

    pid = os.getpid()
    try:
        (_run_as_main if job["program"] == "script" else _run_pytest)(job["argv"])
        return 0
    except BaseException as error:
        code = error.code if isinstance(error, SystemExit) else 1
        _drop_harness_frames(error)
        if os.getpid() == pid and code not in (None, 0):  # a forked child's end is not the rank's
            watch.events.add("error", error=failures.describe(error, watch.comms.now()))
        if isinstance(error, ModuleNotFoundError) and error.name:
            watch.imports.note_absent(error.name)
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        if code is None or isinstance(code, int):
            return int(code or 0)
        sys.stderr.write(f"{code}\n")
        return 1
    finally:
        watch.finish()


def first_on_path(launch: Launch) -> list[str]:
    job, side = launch["job"], launch["side"]
    scripts = job["argv"][: job["program"] == "script"]
    declared = filter(None, job["env"].get("PYTHONPATH", "").split(os.pathsep))
    return [
        *side["import_path"],
        *(os.path.dirname(os.path.realpath(each)) for each in scripts),
        *(os.path.join(side["tree"], each) for each in declared if not os.path.isabs(each)),
    ]


def _send_output(launch: Launch, number: int) -> None:
    pipe = os.open(output_pipe(launch["folder"], number), os.O_WRONLY)
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)  # one log, in the order written
    os.close(pipe)


def _become_command(launch: Launch, number: int) -> int:
    events, argv = Events(launch["folder"], number), launch["job"]["argv"]
    events.add("started")
    for each in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores, and a program inherits
        signal.signal(each, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, {**os.environ, **variables.hash_seed(launch, number)})
    except OSError as error:
        events.add("unlaunched", why=f"cannot start {argv[0]}: {error.strerror}")
        return 1


def _run_as_main(argv: list[str]) -> None:
    module = ModuleType("__main__")
    module.__file__ = script = argv[0]
    sys.modules["__main__"] = module
    sys.argv = list(argv)
    exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), module.__dict__)


def _run_pytest(argv: list[str]) -> None:
    import runpy

    sys.argv = ["pytest", *argv]
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)


def _drop_harness_frames(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    error.__traceback__ = frames
