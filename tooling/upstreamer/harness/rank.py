"""One rank: runs the script as `python script.py` would, and reports how it ended."""

import faulthandler
import os
import re
import signal
import sys
import time
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from . import reaper
from .watch import Watch

STACK_SIGNAL = signal.SIGRTMIN + 7  # one that no training code uses
_TEXT_LIMIT = 20_000


def main(job_file: str, side_index: str, supervisor: str) -> None:
    reaper.die_with_parent(int(supervisor), signal.SIGKILL)
    watch = Watch(job_file, int(side_index), int(os.environ["RANK"]))
    job, side, events = watch.job, watch.side, watch.events
    os.dup2(1, 2)  # one log, in the order written
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    os.chdir(side["tree"])
    _set_import_path(side["import_path"], job["script"])
    watch.start()
    watch.extend_to_children()
    events.add("started")

    pid = os.getpid()
    try:
        _run_as_main(job["script"], job["args"])
    except BaseException as error:
        clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
        _drop_harness_frames(error)
        if os.getpid() == pid and not clean_exit:  # a forked child's end is not the rank's
            events.add("error", **_describe(error))
        if isinstance(error, ModuleNotFoundError) and error.name:
            watch.imports.note_absent(error.name)
        if _unittest_ran_nothing(error):
            events.add("no-test")
        if isinstance(error, SystemExit):
            raise
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
    finally:
        watch.finish()


def _set_import_path(roots: list[str], script: str) -> None:
    first = [*roots, os.path.dirname(os.path.realpath(script))]
    sys.path[:] = first + [entry for entry in sys.path if entry not in first]


def _run_as_main(script: str, args: list[str]) -> None:
    module = ModuleType("__main__")
    module.__file__ = script
    sys.modules["__main__"] = module
    sys.argv = [script, *args]
    exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), module.__dict__)


def _drop_harness_frames(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    error.__traceback__ = frames


def _unittest_result(error: BaseException) -> Any:
    """The result of `unittest.main()`, if this is its exit."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or frames[-1].f_globals.get("__name__") != "unittest.main":
        return None
    return getattr(frames[-1].f_locals.get("self"), "result", None)


def _unittest_ran_nothing(error: BaseException) -> bool:
    result = _unittest_result(error)
    if result is None or not result.wasSuccessful():
        return False
    # Skipped subtests and classes are listed too, but are not counted as run.
    skipped = [test for test, _ in result.skipped if type(test).__module__[:9] != "unittest."]
    return bool(result.testsRun <= len(skipped) + len(result.expectedFailures))


def _type_and_message(error: BaseException) -> tuple[str, str]:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error)
    except Exception:
        message = "(the message cannot be printed)"
    return module + kind.__qualname__, _storable(message[:_TEXT_LIMIT])


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _describe(error: BaseException) -> dict[str, object]:
    at = time.monotonic()
    chain: list[str] = []
    link: BaseException | None = error
    while link and (link := link.__cause__ or link.__context__) and len(chain) < 10:
        chain.append(": ".join(_type_and_message(link)))
    frames = traceback.extract_tb(error.__traceback__)
    stack = "".join(frames.format())
    kind, message = _type_and_message(error)
    if (result := _unittest_result(error)) and (failed := result.errors + result.failures):
        # The exit says only "True". The first failing test says why, below its indented frames.
        report = failed[0][1].rpartition("Traceback (most recent call last):\n")[2]
        stack, *last = re.split(r"^(?=\S)", report, maxsplit=1, flags=re.M)
        kind, _, message = _storable("".join(last).strip()[:_TEXT_LIMIT]).partition(": ")
    return {
        "type": kind,
        "message": message,
        "at": at,
        "where": _storable(f"{frames[-1].filename}:{frames[-1].lineno}") if frames else "",
        "traceback": _storable(stack[-_TEXT_LIMIT:]),
        "chain": chain,
    }
