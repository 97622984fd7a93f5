"""Slurm as a `Scheduler`. It does without `sacct`, whose database many clusters lack."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from upstreamer.base import process
from upstreamer.base.errors import UnavailableError
from upstreamer.cluster.scheduler import Queued, Request
from upstreamer.harness.shared import rocm, variables
from upstreamer.harness.shared.devices import DEVICES

# How a job can end, in the words for a validation that it did not finish.
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was pre-empted",
    "TIMEOUT": "reached its time limit",
    "DEADLINE": "missed its deadline",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "lost a node, which did not boot",
    "OUT_OF_MEMORY": "ran out of memory",
    "FAILED": None,
    "COMPLETED": None,
}
_LAST_WORDS = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "": "CANCELLED",
}
# Reasons for which a job that Slurm has accepted stays pending for good: each compares the request
# with a fixed setting. Others only sound final. A job with `InvalidAccount` can still start where
# there is no accounting database, and one with `BadConstraints` when a node's features change.
_FINAL_REASONS = {
    "PartitionTimeLimit": "it asks for more time than the partition allows",
    "DependencyNeverSatisfied": "it depends on a job that has failed",
    "(Account|QOS)NotAllowed": "its account or QOS may not be used there",
    r"(QOS|Assoc)Max\w*Per(Job|Node)\w*|MaxMemPerLimit": "it asks for more than one job may have",
    r"QOSMin\w*": "it asks for less than a job must have",
}
# Slurm gives these for a job that is too large, but also while nodes are only drained or down.
_TOO_FEW_NODES = ("PartitionNodeLimit", "PartitionConfig")
# The variables of a job that we run in, our own devices, and what would filter or block a command.
_NOT_PASSED_ON = re.compile(
    r"SLURM_(?!CONF|JWT|CLUSTERS)|SINFO_|SQUEUE_|SCANCEL_|SBATCH_(WAIT$|ARRAY|ERROR)"
    + "".join(f"|{name}$" for name in {*rocm.VARIABLES, *(d.variable for d in DEVICES.values())})
)
_LINGER_SECONDS = 20  # for the other nodes' agents, after one has ended


class Slurm:
    name = "Slurm"
    host_names = '"$SLURM_JOB_NODELIST" $(scontrol show hostnames)'
    node_variables = ("SLURM_PROCID", "SLURMD_NODENAME", "SLURM_LAUNCH_NODE_IPADDR")
    # With one of these, a job would not be the one that upstreamer laid out, or could not be found.
    reserved_options: Sequence[str] = (
        *("array", "chdir", "clusters", "error", "job-name", "nodes", "ntasks", "ntasks-per-node"),
        *("open-mode", "output", "requeue", "test-only", "wait", "wrap"),
    )

    def cluster_name(self) -> str:
        setting = re.search(r"(?m)^ClusterName\s*= (.*)", _call("scontrol", "show", "config"))
        return setting[1] if setting else ""

    def cpus_per_node(self, partition: str | None) -> int | None:
        listing = _call("sinfo", "--noheader", "--all", "--exact", "--format=%P|%c")
        counts = [
            int(cpus)
            for name, is_default, cpus in re.findall(r"(?m)^(.*?)(\*?)\|([1-9]\d*)", listing)
            if (name in partition.split(",") if partition else is_default)
        ]
        return min(counts, default=None)

    def on_each_node(self, command: Sequence[str], nodes: int, options: Sequence[str]) -> str:
        ours = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        ours += ["--export=ALL", "--kill-on-bad-exit=0", f"--wait={_LINGER_SECONDS}"]
        # Not every version of srun takes this from the allocation.
        cpus = '--cpus-per-task="${SLURM_CPUS_PER_TASK:-1}"'
        return f"srun {cpus} {shlex.join([*ours, *options, *command])}"

    def submit(self, request: Request) -> str | None:
        failing = "Slurm did not take the job, so it can never start"
        printed = _call("sbatch", "--parsable", *sbatch_arguments(request), failing=failing)
        job_id = re.search(r"(?m)^(\d+)(;.*)?$", printed)  # a site's wrapper may print more
        return job_id[1] if job_id else None

    def queue(self, folders: Iterable[Path]) -> dict[str, Queued]:
        options = ("--noheader", "--all", "--states=all", f"--user={os.getuid()}")
        listing = _call("squeue", *options, "--format=%i|%T|%r|%j")
        rows = (line.strip().split("|", 3) for line in listing.splitlines())
        return {row[3]: queued(*row[:3]) for row in rows if row[3:]}

    def why_never_starts(self, job: Queued) -> str | None:
        reason = job.reason or ""
        final = [why for pattern, why in _FINAL_REASONS.items() if re.fullmatch(pattern, reason)]
        if not final and reason not in _TOO_FEW_NODES:
            return None
        asked = _call("squeue", "--noheader", "--all", f"--jobs={job.id}", "--format=%P|%q|%D")
        # With a list of partitions or of QOS, the reason may hold for only one of them.
        if not (single := re.fullmatch(r"([^,|]+)\|[^,|]*\|(\d+)", asked)):
            return None
        if final:
            return f"{final[0]} ({reason})"
        nodes, most = int(single[2]), _most_nodes(single[1])
        if most is None or nodes <= most:
            return None
        return f"it asks for {nodes} nodes, and the partition gives at most {most}"

    def cancel(self, folder: Path) -> None:
        which = f"--user={os.getuid()}", f"--name={folder.name}"
        _call("scancel", *which, failing="cannot cancel the job")

    def interruption(self, state: str | None, log: str) -> str | None:
        """The queue forgets a job within minutes, but Slurm has also written into its log."""
        # A step alone is also cancelled by srun, when one of its nodes has failed.
        line = re.search(r"\*\*\* (?:JOB|STEP(?=.* DUE TO )) \S+ ON \S+ CANCELLED AT .*", log)
        logged = line and next(state for words, state in _LAST_WORDS.items() if words in line[0])
        return _ENDINGS.get(state or "") or _ENDINGS.get(logged or "")


def find_through_login_shell() -> None:
    """Many clusters put Slurm on the PATH of a login alone, which a command of ssh's is not."""
    if shutil.which("scontrol") or not shutil.which("bash"):
        return
    ask = 'printf "\\nscontrol=%s\\nsettings=%s\\n" "$(command -v scontrol)" "$SLURM_CONF"'
    told = dict(re.findall(r"(?m)^(\w+)=(/.*)", process.run(["bash", "-lc", ask]).text))
    if "scontrol" in told:
        os.environ["PATH"] = os.pathsep.join(
            [*os.get_exec_path(), str(Path(told["scontrol"]).parent)]
        )
        os.environ.update({"SLURM_CONF": told["settings"]} if "settings" in told else {})


def is_set_up() -> bool:
    """Whether this machine belongs to a Slurm cluster, even to one whose controller is down."""
    if shutil.which("scontrol") is None:
        return False
    answer = process.run(["scontrol", "ping"])
    return "Could not establish a configuration source" not in answer.complaint


def queued(job_id: str, state: str, reason: str) -> Queued:
    waits = state == "PENDING" and reason != "None"
    return Queued(
        job_id,
        state,
        reason if waits else None,
        has_ended=state in _ENDINGS,
        succeeded=state == "COMPLETED",
    )


def _most_nodes(partition: str) -> int | None:
    """How many nodes one job could get there, if all of them were up."""
    settings = _call("scontrol", "--all", "show", "partition", partition)
    return min(map(int, re.findall(r"\b(?:Max|Total)Nodes=([1-9]\d*)\s", settings)), default=None)


def sbatch_arguments(request: Request) -> list[str]:
    asked = {
        "partition": request.partition,
        "account": request.account,
        "time": request.time,
        "cpus-per-task": request.cpus_per_node,
        "gres": ",".join(f"{kind}:{n}" for kind, n in request.accelerators_per_node.items()),
        "export": "ALL",
    }
    return [
        *(f"--{key}={value}" for key, value in asked.items() if value),
        *request.options,  # which come later, and so can ask for more
        f"--job-name={request.name}",
        f"--nodes={request.nodes}",
        "--ntasks-per-node=1",
        "--no-requeue",
        f"--chdir={request.script.parent}",
        f"--output={str(request.log).replace('%', '%%')}",
        "--open-mode=append",
        str(request.script),
    ]


def _call(*command: str, failing: str = "Slurm does not answer") -> str:
    if shutil.which(command[0]) is None:
        raise UnavailableError(
            f"there is no {command[0]} on PATH",
            "Run this on one of the cluster's login nodes, or name one with ssh in the profile.",
        )
    inherited = variables.from_command().items()
    env = {name: value for name, value in inherited if not _NOT_PASSED_ON.match(name)}
    finished = process.run(command, env=env)
    if finished.code != 0:
        said = re.sub(r"(?m)^\w+: (error: )?", "", finished.complaint).splitlines()
        raise UnavailableError(f"{failing}: {'; '.join(said)}")
    return finished.text
