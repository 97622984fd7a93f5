"""Slurm's commands. Not `sacct`, which needs a database that many clusters lack."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from upstreamer.adapters.launch.tokens import inherited
from upstreamer.base import process
from upstreamer.harness.devices import VISIBLE_CORES, VISIBLE_GPUS
from upstreamer.model.errors import UnavailableError

# How a job can end, in the words for a validation that it did not finish.
ENDINGS = {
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
# Slurm accepts such a job, and leaves it pending for good.
_HOPELESS = {
    "PartitionTimeLimit": "it asks for more time than the partition allows",
    "PartitionNodeLimit": "it asks for a number of nodes that the partition cannot give",
    "PartitionConfig": "it asks for more time, nodes or CPUs than the partition gives",
    "BadConstraints": "no nodes meet its constraints",
    "DependencyNeverSatisfied": "it depends on a job that has failed",
    "Invalid(Account|QOS)|(Account|QOS)NotAllowed": "its account or QOS may not be used there",
    r"(QOS|Assoc)Max\w*Per(Job|Node)\w*|MaxMemPerLimit": "it asks for more than one job may have",
    r"QOSMin\w*": "it asks for less than a job must have",
}
# The variables of a job that we run in, our own devices, and what would filter or block a command.
_NOT_PASSED_ON = re.compile(
    rf"SLURM_(?!CONF|JWT|CLUSTERS)|SINFO_|SQUEUE_|SCANCEL_|SBATCH_(WAIT$|ARRAY|ERROR)"
    rf"|{VISIBLE_GPUS}$|{VISIBLE_CORES}$"
)


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str

    @property
    def never_starts(self) -> str | None:
        found = (why for each, why in _HOPELESS.items() if re.fullmatch(each, self.reason))
        why = next(found, None) if self.state == "PENDING" else None
        return why and f"can never start: {why} ({self.reason})"


def _call(*command: str, failing: str = "Slurm does not answer") -> str:
    if shutil.which(command[0]) is None:
        raise UnavailableError(
            f"there is no {command[0]} on PATH", "Run this on one of the cluster's login nodes."
        )
    env = {name: value for name, value in inherited().items() if not _NOT_PASSED_ON.match(name)}
    finished = process.run(command, env=env)
    if finished.code != 0:
        said = re.sub(r"(?m)^\w+: (error: )?", "", finished.complaint).splitlines()
        raise UnavailableError(f"{failing}: {'; '.join(said)}")
    return finished.text


def cluster_name() -> str:
    found = re.search(r"(?m)^ClusterName\s*= (.*)", _call("scontrol", "show", "config"))
    return found[1] if found else ""


def cpus_per_node(partition: str | None) -> int | None:
    """Of the smallest node in these partitions, or in the default one."""
    listing = _call("sinfo", "--noheader", "--all", "--exact", "--format=%P|%c")
    counts = [
        int(cpus)
        for name, default, cpus in re.findall(r"(?m)^(.*?)(\*?)\|([1-9]\d*)", listing)
        if (name in partition.split(",") if partition else default)
    ]
    return min(counts, default=None)


def submit(arguments: Sequence[str]) -> str | None:
    """Returns the job's id. A site's wrapper may print more than that."""
    failing = "Slurm did not take the job, so it can never start"
    found = re.search(
        r"(?m)^(\d+)(;.*)?$", _call("sbatch", "--parsable", *arguments, failing=failing)
    )
    return found[1] if found else None


def queue() -> dict[str, Queued]:
    """All of the user's jobs that Slurm remembers, by name, in one request."""
    options = ("--noheader", "--all", "--states=all", f"--user={os.getuid()}")
    listing = _call("squeue", *options, "--format=%i|%T|%r|%j")
    rows = (line.strip().split("|", 3) for line in listing.splitlines())
    return {row[3]: Queued(*row[:3]) for row in rows if row[3:]}


def cancel(name: str) -> None:
    _call("scancel", f"--user={os.getuid()}", f"--name={name}", failing="cannot cancel the job")


def state_in(log: str) -> str | None:
    """How a job ended, from what Slurm wrote in its log. The queue forgets within minutes."""
    # A step alone is also cancelled by srun, when one of its nodes has failed.
    found = re.search(r"\*\*\* (?:JOB|STEP(?=.* DUE TO )) \S+ ON \S+ CANCELLED AT .*", log)
    return found and next(state for words, state in _LAST_WORDS.items() if words in found[0])
