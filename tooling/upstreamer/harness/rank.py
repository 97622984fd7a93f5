"""One rank: runs the script as `python script.py` would, and reports how it ended."""

import contextlib
import faulthandler
import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from . import reaper
from .imports import ImportWatch
from .protocol import Events, Job, SideJob

STACK_SIGNAL = signal.SIGRTMIN + 7  # one that no training code uses
_TEXT_LIMIT = 20_000


def main(job_file: str, side_index: str, supervisor: str) -> None:
    reaper.die_with_parent(int(supervisor), signal.SIGKILL)
    job: Job = json.loads(Path(job_file).read_bytes())
    side: SideJob = job["sides"][int(side_index)]
    events = Events(side["folder"], int(os.environ["RANK"]))
    os.dup2(1, 2)  # one log, in the order written
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    os.chdir(side["tree"])
    _set_import_path(side["import_path"], job["script"])
    watch = ImportWatch(job, side["tree"], events)
    watch.install()
    if job["stall"] is not None:
        threading.Thread(target=_pulse, args=(watch, events), daemon=True).start()
    events.add("started")

    pid = os.getpid()
    try:
        _run_as_main(job["script"], job["args"])
    except BaseException as error:
        clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
        _drop_harness_frames(error)
        if os.getpid() == pid and not clean_exit:  # a forked child's end is not the rank's
            events.add("error", **_describe(error))
        if isinstance(error, SystemExit):
            raise
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
    finally:
        watch.scan()
        cuda = sys.modules.get("torch.cuda")
        events.add("finished", cuda=bool(cuda and cuda.is_initialized()), backends=_backends())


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
    kind, message = _type_and_message(error)
    return {
        "type": kind,
        "message": message,
        "at": at,
        "where": _storable(f"{frames[-1].filename}:{frames[-1].lineno}") if frames else "",
        "traceback": _storable("".join(frames.format())[-_TEXT_LIMIT:]),
        "chain": chain,
    }


def _pulse(watch: ImportWatch, events: Events) -> None:
    """Touch a file whenever a collective has finished, or a slow import has moved on."""
    last: object = None
    while True:
        if (now := (watch.modules_run, _finished_collectives())) != last:
            last = now
            with contextlib.suppress(OSError):
                Path(events.pulse).touch()
        time.sleep(0.1)


def _flight_records(with_collectives: bool) -> list[dict[str, Any]]:
    """What torch's Flight Recorder holds. Its interface is private, so any of it may be absent."""
    c10d = sys.modules.get("torch._C._distributed_c10d")
    records = []
    for name in ("_dump_fr_trace_json", "_dump_nccl_trace_json"):
        with contextlib.suppress(AttributeError, TypeError, RuntimeError, ValueError):
            records.append(json.loads(getattr(c10d, name)(with_collectives, False)))
    return records


def _finished_collectives() -> list[object]:
    groups = (
        each for record in _flight_records(False) for each in record.get("pg_status", {}).values()
    )
    return [group.get("last_completed_collective") for group in groups]


def _backends() -> list[str]:
    """Those that carried a collective, from names such as `gloo:all_reduce`."""
    entries = (each for record in _flight_records(True) for each in record.get("entries", ()))
    names = (entry.get("profiling_name", "") for entry in entries)
    return sorted({name.partition(":")[0] for name in names if ":" in name})
