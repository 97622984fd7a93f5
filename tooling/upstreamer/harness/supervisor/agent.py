"""What a cluster's scheduler starts on each node. The first supervises, and the others serve it.

Nodes share the job's folder and TCP, and nothing else. The exit code is 0 only if the job ran to
its end, undisturbed.
"""

import contextlib
import fcntl
import getpass
import math
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback

from ..shared import credentials, messages, reaper, reports, variables
from ..shared.devices import DEVICES, this_machine
from ..shared.job import Job
from ..shared.reports import NodeReport, Report
from . import nodes
from .main import Supervisor
from .node import make_temporary
from .nodes import Link, LostNodeError
from .parents import LaunchError, Parents

# A scheduler signals a job's processes one by one, and a rank may have had its signal before us.
_SETTLE_SECONDS = 0.3
_STEADY_SECONDS = 1.0
# SIGCONT ends a suspension, after which every limit would seem to have passed. SIGUSR1 and SIGUSR2
# are how schedulers warn of the end.
_ENDING_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGCONT", "SIGUSR1", "SIGUSR2")
_SIOCGIFADDR = 0x8915


def run(job_file: str, number_key: str, name_key: str, first_address_key: str) -> None:
    """The keys name the variables with this node's number and name, and node 0's address."""
    job = messages.load(Job, job_file)
    job.node = int(os.environ[number_key])
    kept = variables.inheritable()  # set-up lines may have added to the environment
    os.environ.clear()
    os.environ.update(kept)
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    job.not_inputs.append(tempfile.gettempdir())
    job.scratch = tempfile.mkdtemp(prefix="upstreamer-")
    make_temporary(job)
    os.chdir(job.folder)
    reaper.stand_guard(os.getppid())
    guard = os.getpid()
    if (worker := os.fork()) == 0:
        reaper.stand_guard(guard)
        names = list(filter(None, [socket.gethostname(), os.environ.get(name_key)]))
        os._exit(_work(job, names, os.environ.get(first_address_key)))
    for name in _ENDING_SIGNALS:
        signal.signal(signal.Signals[name], lambda number, _frame: sys.exit(128 + number))
    try:
        code = reaper.wait_for(worker)
        time.sleep(_SETTLE_SECONDS)
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        reaper.kill_descendants()
        for folder in (job.scratch, job.temporary):
            shutil.rmtree(folder, ignore_errors=True)
    sys.exit(code if code >= 0 else 128 - code)


def note_secrets(file: str) -> None:
    messages.append(file, _secrets())


def _secrets() -> tuple[credentials.Fingerprint, ...]:
    return tuple(credentials.fingerprints(credentials.values_in_variables(os.environ)))


class _Reporter:
    """Writes reports into the job's folder, which is the working folder."""

    _steady_at = math.inf

    def __call__(self, report: Report) -> None:
        if isinstance(report, reports.Progress):  # for which every node has just answered
            messages.store(reports.PROGRESS, report)
            if time.monotonic() > self._steady_at:
                self._steady_at = math.inf
                self(reports.Steady())
            return
        if isinstance(report, reports.SideReport):
            self._steady_at = time.monotonic() + _STEADY_SECONDS
        if isinstance(report, reports.Starting):
            with contextlib.suppress(FileNotFoundError):
                os.remove(reports.PROGRESS)
        messages.append(reports.REPORTS, report)


def _work(job: Job, names: list[str], first_address: str | None) -> int:
    report = _Reporter()
    try:
        if job.node == 0:
            _lead(job, names, report)
        else:
            link = nodes.join(job, first_address)
            link.send(_equip(job, names, link))
            job.master = link.receive()
            nodes.serve(job, link)
        return 0
    except LaunchError as error:
        report(reports.LauncherEnded(error.args[0]))
    except LostNodeError as error:
        if job.node == 0:
            report(reports.NodeLost(str(error)))
        sys.stderr.write(f"{error}\n")
    except Exception:
        traceback.print_exc()
    sys.stderr.flush()
    return 1


def _lead(job: Job, names: list[str], report: _Reporter) -> None:
    links = nodes.gather(job, names) if job.layout[1:] else []
    described = [_equip(job, names, links[-1] if links else None)]
    described += [messages.convert(NodeReport, link.receive()) for link in links]
    report(reports.NodesReport(described))
    job.master = job.address
    for link in links:
        link.send(job.master)
    if not any(node.shortage for node in described):
        Supervisor(job, report, Parents(), links).run()
    for link in links:
        link.send(None)


def _equip(job: Job, names: list[str], link: Link | None) -> NodeReport:
    """Give the job this node's devices and address, and describe the node."""
    given, shortage = DEVICES[job.device].take(job.layout[job.node], job.env)
    DEVICES[job.device].bind(job, given)
    if link:
        job.address = link.own_address
        # gloo would go by the host's name, which many hosts take to mean loopback.
        if interface := _interface_of(job.address):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    users = []
    with contextlib.suppress(KeyError, OSError):
        users.append(getpass.getuser())
    return NodeReport(
        names=names if job.address.startswith("127.") else [*names, job.address],
        users=users,
        scratch=job.scratch,
        hardware=this_machine(given),
        driver=given[0].driver if given else "",
        shortage=shortage,
        secrets=_secrets(),
    )


def _interface_of(address: str) -> str | None:
    if address.startswith("127."):
        return "lo"
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no address
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None
