"""What srun starts on each node. The first is the supervisor, and the others work for it.

Nodes share the job's folder and TCP, and nothing else. The exit code is 0 only if the job ran to
its end, undisturbed.
"""

import contextlib
import getpass
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from . import devices, links, nodes, reaper, tokens
from .links import Link, LostNodeError
from .parents import LaunchError
from .protocol import PROGRESS, REPORTS, Job, write_whole
from .supervisor import Supervisor

# Slurm signals a job's processes one by one, and a rank may have had its signal before us.
_SETTLE_SECONDS = 0.3
_STEADY_SECONDS = 1.0


def main(job_file: str) -> None:
    job: Job = json.loads(Path(job_file).read_bytes())
    job["node"] = int(os.environ["SLURM_PROCID"])
    kept = tokens.inheritable(os.environ)  # set-up lines may have added to it
    os.environ.clear()
    os.environ.update(kept)
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    job["not_helpers"].append(tempfile.gettempdir())
    job["scratch"] = tempfile.mkdtemp(prefix="upstreamer-")
    os.chdir(job["folder"])
    reaper.stand_guard(os.getppid())
    guard = os.getpid()
    if (worker := os.fork()) == 0:
        reaper.stand_guard(guard)
        os._exit(_work(job))
    # SIGCONT ends a suspension, after which every limit would seem to have passed.
    warnings = (signal.SIGUSR1, signal.SIGUSR2)  # as `sbatch --signal` sends
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCONT, *warnings):
        signal.signal(each, lambda number, _frame: sys.exit(128 + number))
    try:
        code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        time.sleep(_SETTLE_SECONDS)
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        reaper.kill_descendants()
        shutil.rmtree(job["scratch"], ignore_errors=True)
    sys.exit(code if code >= 0 else 128 - code)


def _work(job: Job) -> int:
    report = _Reporter(job["folder"])
    try:
        if job["node"] == 0:
            _lead(job, report)
        else:
            _follow(job)
        return 0
    except LaunchError as error:
        report("failure", code=error.args[0])
    except LostNodeError as error:
        if job["node"] == 0:
            report("lost", why=str(error))
        sys.stderr.write(f"{error}\n")
    except Exception:
        traceback.print_exc()
    sys.stderr.flush()
    return 1


class _Reporter:
    def __init__(self, folder: str) -> None:
        self._progress, self._reports = (os.path.join(folder, name) for name in (PROGRESS, REPORTS))
        self._steady_at = float("inf")

    def __call__(self, event: str, **fields: object) -> None:
        record = {"event": event, **fields}
        if event == "progress":  # for which every node has just answered
            write_whole(self._progress, record)
            if time.monotonic() > self._steady_at:
                self._steady_at = float("inf")
                self("steady")
            return
        if event == "side":
            self._steady_at = time.monotonic() + _STEADY_SECONDS
        if event == "starting":
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._progress)
        with open(self._reports, "a") as file:
            file.write(json.dumps(record) + "\n")


def _lead(job: Job, report: _Reporter) -> None:
    count = len(job["layout"])
    others = links.gather(job["folder"], count, _names()) if count > 1 else []
    if others:
        job["master"] = others[-1].own_address
    found = [_equip(job, others[-1] if others else None), *(each.receive(None) for each in others)]
    report("nodes", nodes=found)
    for link in others:
        link.send(job["master"])
    if not any(each["shortage"] for each in found):
        Supervisor(job, report, others).run()
    for link in others:
        link.send(None)


def _follow(job: Job) -> None:
    # srun runs on the first node, and Slurm notes where its request came from.
    sender = os.environ.get("SLURM_LAUNCH_NODE_IPADDR")
    link = links.join(job["folder"], job["node"], [sender] if sender else [])
    link.send(_equip(job, link))
    job["master"] = link.receive(None)
    nodes.serve(job, link)


def _names() -> list[str]:
    return list(filter(None, [socket.gethostname(), os.environ.get("SLURMD_NODENAME")]))


def _equip(job: Job, link: Link | None) -> dict[str, Any]:
    """Give the job this node's devices and address, and describe the node."""
    device, needed = job["device"], job["layout"][job["node"]]
    given = devices.accelerators(device, job["env"])[:needed]
    shortage = None
    if device != "cpu" and len(given) < needed:
        shortage = devices.why_too_few(device, needed, job["env"])
    else:
        devices.bind(job, given)
    if link:
        job["address"] = link.own_address
        # gloo would go by the host's name, which many hosts take to mean loopback.
        if interface := links.interface_of(link.own_address):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    users = []
    with contextlib.suppress(KeyError, OSError):
        users.append(getpass.getuser())
    return {
        "users": users,
        "names": [*_names(), *[job["address"]] * (not job["address"].startswith("127."))],
        "scratch": job["scratch"],
        "hardware": {**devices.machine(), "accelerators": [each.model for each in given]},
        "driver": given[0].driver if given else "",
        "shortage": shortage,
    }
