"""Observes a rank, and the Python processes that it starts, without changing what they do."""

import atexit
import contextlib
import glob
import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

from .imports import ImportWatch
from .protocol import Events, Job

_VARIABLE = "UPSTREAMER_WATCH"
_STARTUP = os.path.join(os.path.dirname(os.path.realpath(__file__)), "startup")


class Watch:
    def __init__(self, job_file: str, side_index: int, rank: int) -> None:
        self._identity = json.dumps([job_file, side_index, rank])
        self.job: Job = json.loads(Path(job_file).read_bytes())
        self.side = self.job["sides"][side_index]
        self.events = Events(self.side["folder"], rank)
        self.imports = ImportWatch(self.job, self.side["tree"], self.events)

    def start(self) -> None:
        self.imports.install()
        if self.job["stall"] is not None:
            threading.Thread(target=self._pulse, daemon=True).start()

    def extend_to_children(self) -> None:
        os.environ[_VARIABLE] = self._identity
        path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        path.insert(len(self.side["import_path"]), _STARTUP)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))

    def finish(self) -> None:
        self.imports.scan()
        self.events.add("finished", devices=_devices_used(), backends=_backends())

    def _pulse(self) -> None:
        """Touch a file whenever a collective has finished, or a slow import has moved on."""
        last: object = None
        while True:
            if (now := (self.imports.modules_run, _finished_collectives())) != last:
                last = now
                with contextlib.suppress(OSError):
                    Path(self.events.pulse).touch()
            time.sleep(0.1)


def watch_child() -> None:
    if identity := os.environ.get(_VARIABLE):
        watch = Watch(*json.loads(identity))
        watch.start()
        atexit.register(watch.finish)


def _devices_used() -> list[str]:
    initialised = getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)
    opened = map(os.path.realpath, glob.glob("/proc/self/fd/*"))
    used = {"cuda": initialised(), "neuron": any(each.startswith("/dev/neuron") for each in opened)}
    return [device for device, yes in used.items() if yes]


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
