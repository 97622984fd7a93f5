"""A real Slurm with two nodes, in a network namespace that has only loopback.

Each node also has a host name, process ids and a monotonic clock of its own, as a machine would.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import tomlkit

from support import wait_for, write

NODES = {"node-a": "127.0.0.2", "node-b": "127.0.0.3"}
CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_NEEDED = ("slurmctld", "slurmd", "srun", "munged", "ip", "unshare", "nsenter", "setpriv", *CLIENTS)
# Killing `unshare`, or the tests, then ends every process below it.
_CONTAINED = ("setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc")
_SETTINGS = """
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
JobAcctGatherType=jobacct_gather/none
AccountingStorageType=accounting_storage/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
KillWait=5
MessageTimeout=30
MinJobAge=3600
GresTypes=gpu
NodeName=node-a NodeAddr=127.0.0.2 Port=6821 CPUs=8 Gres=gpu:2
NodeName=node-b NodeAddr=127.0.0.3 Port=6822 CPUs=8 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES MaxTime=30
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def why_not():
    """Why no cluster can be started here, if that is so."""
    if missing := [name for name in _NEEDED if not shutil.which(name, path=_PATH)]:
        return f"{missing[0]} is not installed: see docs/development.md"
    if os.geteuid() != 0:
        return "only root can start Slurm"
    tried = subprocess.run([*_CONTAINED, "--net", "--uts", "true"], capture_output=True, text=True)
    return f"cannot make namespaces: {tried.stderr.strip()}" if tried.returncode else None


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))  # sockets need it short
        self.bin = self.folder / "bin"
        self._env = {"PATH": _PATH, "SLURM_CONF": str(self.folder / "slurm.conf")}
        self._running = {}

    def start(self):
        folder = self.folder
        folder.chmod(0o755)
        hosts = {"localhost": "127.0.0.1", **NODES}
        files = {
            "slurm.conf": _SETTINGS.format(folder),
            "cgroup.conf": f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={folder}/cgroup\n",
            "gres.conf": f"Name=gpu File={folder}/gpu[0-1]\n",
            "hosts": "".join(f"{address} {name}\n" for name, address in hosts.items()),
            "munge.key": os.urandom(64),
        }
        write(folder, files)
        (folder / "munge.key").chmod(0o600)
        for name in ("state", "cgroup"):
            (folder / name).mkdir()
        for name in ("gpu0", "gpu1"):
            (folder / name).symlink_to(os.devnull)

        options = [f"--{each}-file={folder}/munge.{each}" for each in ("key", "pid", "seed")]
        munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *options]
        # Name lookup fails while 127.0.0.1 is the only address.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
        self._spawn("munge", [*_CONTAINED, "--net", "sh", "-ec", f"{network}; {shlex.join(munge)}"])
        self._until((folder / "munge.socket").exists)
        self._enter = ["nsenter", f"--net=/proc/{self._running['munge'].pid}/ns/net"]
        for name in CLIENTS:
            real = ["env", f"SLURM_CONF={self._env['SLURM_CONF']}", shutil.which(name, path=_PATH)]
            lines = [
                "#!/bin/sh",
                f'[ -z "$SLURMD_NODENAME" ] || exec {shlex.join(real)} "$@"  # inside already',
                f"echo {name} >> {folder}/calls",
                f'exec {shlex.join([*self._enter, *real])} "$@"\n',
            ]
            write(self.bin, {name: "\n".join(lines)})
            (self.bin / name).chmod(0o755)
        self._start_host("localhost", "slurmctld -D")
        self.start_nodes()

    def start_nodes(self):
        for number, name in enumerate(NODES):
            if name not in self._running:
                clock = ["--time", f"--monotonic={1000 * (1 - number)}"]
                has_clocks = os.path.exists("/proc/self/ns/time")
                self._start_host(name, f"slurmd -D -N {name}", *clock * has_clocks)
        self._until(lambda: self.call("sinfo", "-hN", "-p", "main", "-o%T").split() == ["idle"] * 2)

    def _start_host(self, name, daemon, *more):
        shell = f"mount --bind {self.folder}/hosts /etc/hosts; hostname {name}; {daemon} & wait"
        self._spawn(name, [*self._enter, *_CONTAINED, "--uts", *more, "sh", "-ec", shell])

    def _spawn(self, name, command):
        with open(self.folder / f"{name}.log", "ab") as log:
            self._running[name] = subprocess.Popen(
                command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _until(self, condition):
        def holds():
            for name, process in self._running.items():
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()
            return condition()

        wait_for(holds)

    def pull_the_plug(self, name):
        process = self._running.pop(name)
        below = (
            psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        )
        process.kill()
        process.wait()
        wait_for(lambda: not any(map(_is_alive, below)))

    def stop(self):
        for name in reversed(list(self._running)):
            self.pull_the_plug(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def call(self, program, *args):
        command = [self.bin / program, *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    def calls(self):
        return (self.folder / "calls").read_text().split()

    def state(self, job):
        return self.call("squeue", "-h", "--states=all", "-o%T", "-j", job)

    def expire(self, job):
        """Slurm refuses an end that is past, as `now` is if a second begins on the way."""

        def is_accepted():
            with suppress(subprocess.CalledProcessError):
                self.call("scontrol", "update", f"JobId={job}", "TimeLimit=0:0", "EndTime=now")
                return True
            return self.state(job) != "RUNNING"

        wait_for(is_accepted)

    def drain(self):
        """End what a test has left."""
        self.call("scancel", "--user=root")
        self._until(lambda: not self.call("squeue", "-h"))


def add_profile(ws, name="two", **keys):
    path = ws.root / "clusters.toml"
    table = {"name": name, "shared": str(ws.root.parent / "shared disk"), "time": 20, **keys}
    earlier = path.read_text() if path.exists() else "format = 1\n"
    path.write_text(f"{earlier}\n{tomlkit.dumps({'cluster': [table]})}")
