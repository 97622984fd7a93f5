"""What submitting, following and collecting a job need of a scheduler."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Request:
    """One job, which runs `script` once. The script starts each task with `on_each_node`."""

    name: str  # unique, where a scheduler's ids start again
    script: Path
    log: Path  # for all that the script and the scheduler print
    nodes: int
    cpus_per_node: int
    accelerators_per_node: dict[str, int]  # by `Device.resource`
    partition: str | None
    account: str | None
    time: str | int | None
    options: Sequence[str]  # the profile's, in the scheduler's own words


@dataclass(frozen=True)
class Queued:
    """A job that the scheduler still knows."""

    id: str | None
    state: str  # in the scheduler's own words
    reason: str | None  # why it waits
    has_ended: bool
    succeeded: bool


class Scheduler(Protocol):
    """Every method raises UnavailableError if the scheduler cannot be reached, or refuses.

    A job is given by its folder, which has the job's name.
    """

    name: str  # for messages
    host_names: str  # shell words that the job's script expands to the names of its hosts
    # The variables that tell a node its number, its name, and the first node's address.
    node_variables: tuple[str, str, str]
    reserved_options: Sequence[str]  # that a profile must not set

    def cluster_name(self) -> str: ...

    def cpus_per_node(self, partition: str | None) -> int | None:
        """Of the smallest node that a job may get."""

    def on_each_node(self, command: Sequence[str], nodes: int, options: Sequence[str]) -> str:
        """A line of the script that runs `command` once on each of so many nodes, and waits.

        `options` are the profile's, for the program that starts it there.
        """

    def submit(self, request: Request) -> str | None:
        """Returns the job's id, if that is told."""

    def queue(self, folders: Iterable[Path]) -> dict[str, Queued]:
        """Those of these jobs that it knows, and perhaps others, by name and in one request."""

    def why_never_starts(self, job: Queued) -> str | None:
        """Why a job would wait for good, only if that is certain: it is then cancelled."""

    def cancel(self, folder: Path) -> None: ...

    def interruption(self, state: str | None, log: str) -> str | None:
        """How the scheduler cut a job short, such as `was cancelled`, by its state or its log."""
