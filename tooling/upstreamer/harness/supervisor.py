"""Runs each side of a job on torch's elastic process layer, and leaves no process behind.

It reports on standard output, one JSON object a line.
"""

import json
import os
import platform
import signal
import socket
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from . import probe, reaper
from .protocol import BOOT, Events, Job, SideJob
from .rank import STACK_SIGNAL

_LOOPBACK = "127.0.0.1"
# After one rank fails, the others get this long to end in their own way. Stopping them at once
# could silence the culprit, whose peers sometimes fail first.
_GRACE_SECONDS = 3.0


def main(job_file: str, launcher: str) -> None:
    reaper.stand_guard(int(launcher))
    # Otherwise torch replaces those signal handlers with its own.
    os.environ["TORCHELASTIC_SIGNALS_TO_HANDLE"] = "SIGQUIT"
    job: Job = json.loads(Path(job_file).read_bytes())
    try:
        host = _describe_host(job)
        _report("host", **host)
        if job["device"] == "cuda" and len(host["accelerators"]) < job["ranks"]:
            return
        for index, side in enumerate(job["sides"]):
            _report("starting", side=side["name"])
            _report("side", side=side["name"], **_run_side(job, job_file, index))
    finally:
        reaper.kill_descendants()


def _report(event: str, **fields: object) -> None:
    sys.stdout.write("\n" + json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


def _describe_host(job: Job) -> dict[str, Any]:
    import torch

    installed = probe.installed()
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    versions.update({name: installed[name] for name in job["distributions"] if name in installed})
    accelerators: list[str] = []
    if job["device"] == "cuda" and torch.cuda.is_available():
        count = min(torch.cuda.device_count(), job["ranks"])
        accelerators = [torch.cuda.get_device_name(index) for index in range(count)]
        versions["cuda"] = str(torch.version.cuda)
    return {"versions": versions, "accelerators": accelerators}


def _run_side(job: Job, job_file: str, index: int) -> dict[str, object]:
    from torch.distributed import TCPStore
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, Std, start_processes

    side = job["sides"][index]
    # The store lives here, as it lives in torchrun's agent. Given a socket it listens on loopback
    # alone, and no other program can take the port between choosing and using it.
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        _LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    ranks = range(job["ranks"])
    run_id = str(uuid.uuid4())
    started = time.monotonic()
    context = start_processes(
        name=side["name"],
        entrypoint=sys.executable,
        args=dict.fromkeys(ranks, ("-u", BOOT, "rank", job_file, str(index), str(os.getpid()))),
        envs={rank: _rank_environment(job, side, rank, port, run_id) for rank in ranks},
        logs_specs=DefaultLogsSpecs(log_dir=side["folder"], redirects=Std.ALL),
    )
    # Not `context.wait`: on the first failure it stops the other ranks, whose ends are evidence.
    processes = [context.subprocess_handlers[rank].proc for rank in ranks]
    events = [Events(side["folder"], rank) for rank in ranks]
    signs_of_life = [*context.stdouts.values(), *(each.pulse for each in events)]
    ended, hang = _watch(job, processes, events, signs_of_life, started)
    seconds = time.monotonic() - started

    running = [rank for rank in ranks if rank not in ended and events[rank].read("started")]
    if running:
        reaper.send([processes[rank].pid for rank in running], STACK_SIGNAL)
        time.sleep(0.3)
    # Read before killing, since the teardown gives the survivors errors of its own making.
    errors = [next(iter(each.read("error")), None) for each in events]
    reaper.send([processes[rank].pid for rank in ranks if rank not in ended], signal.SIGSTOP)
    reaper.kill_descendants()
    context.close()
    del store
    reports = [
        {
            "rank": rank,
            "exit_code": processes[rank].returncode if rank in ended else None,
            "seconds": round(ended.get(rank, seconds), 3),
            "error": error and {**error, "at": round(error["at"] - started, 6)},
            "logs": [context.stderrs[rank], context.stdouts[rank]],
        }
        for rank, error in zip(ranks, errors, strict=True)
    ]
    return {"seconds": round(seconds, 3), "hang": hang, "ranks": reports}


def _watch(
    job: Job, processes: list[Any], events: list[Events], signs_of_life: list[str], started: float
) -> tuple[dict[int, float], str | None]:
    """When each rank that ended did so, and the limit that was reached, if any.

    `fails_with` is matched against that text, so it holds no word that an error might.
    """
    ended: dict[int, float] = {}
    failed_at: float | None = None
    moved_at, last_signs = 0.0, None
    while True:
        now = time.monotonic() - started
        for rank, process in enumerate(processes):
            if process.poll() is not None:
                ended.setdefault(rank, now)
        if len(ended) == len(processes):
            return ended, None
        if failed_at is None and (
            any(process.returncode for process in processes)
            or any(each.read("error") for each in events)
        ):
            failed_at = now
        if (signs := [_stamp(path) for path in signs_of_life]) != last_signs:
            moved_at, last_signs = now, signs

        if failed_at is not None:
            if now - failed_at > _GRACE_SECONDS:
                return ended, None
        elif now > job["timeout"]:
            return ended, f"timeout after {job['timeout']:g} s"
        elif job["stall"] is not None and now - moved_at > job["stall"]:
            return ended, f"stalled for {job['stall']:g} s"
        time.sleep(0.03)


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _rank_environment(job: Job, side: SideJob, rank: int, port: int, run_id: str) -> dict[str, str]:
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if job["ranks"] > 1:
        defaults["OMP_NUM_THREADS"] = "1"
    env = {key: os.environ.get(key, value) for key, value in defaults.items()}
    env.update({"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **job["env"]})
    inherited = env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    env.update(
        dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(job["ranks"])),
        GROUP_RANK="0",
        GROUP_WORLD_SIZE="1",
        ROLE_NAME="default",
        MASTER_ADDR=_LOOPBACK,
        MASTER_PORT=str(port),
        TORCHELASTIC_RESTART_COUNT="0",
        TORCHELASTIC_MAX_RESTARTS="0",
        TORCHELASTIC_RUN_ID=run_id,
        TORCHELASTIC_USE_AGENT_STORE="True",
        PYTHONPATH=os.pathsep.join(filter(None, [*side["import_path"], inherited])),
        # Nothing compiled for one side may serve the other, or a later run.
        PYTHONDONTWRITEBYTECODE="1",
        TORCHINDUCTOR_CACHE_DIR=os.path.join(side["folder"], "inductor"),
        TRITON_CACHE_DIR=os.path.join(side["folder"], "triton"),
    )
    return env
