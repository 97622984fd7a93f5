"""The contents of `clusters.toml`, and how ranks are spread over a cluster's nodes."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from upstreamer.harness.devices import shortage
from upstreamer.model.names import BadValueError, check_argument, check_name, checking
from upstreamer.model.series import Validation

Count = Annotated[int, Meta(ge=0, le=65536)]
Positive = Annotated[int, Meta(ge=1, le=65536)]
# With one of these, a job would not be the one that upstreamer laid out, or could not be found.
_OURS = (
    *("array", "chdir", "clusters", "error", "job-name", "nodes", "ntasks", "ntasks-per-node"),
    *("open-mode", "output", "requeue", "test-only", "wait", "wrap"),
)


class Profile(Struct, frozen=True, kw_only=True):
    name: str
    shared: str
    partition: str | None = None
    account: str | None = None
    time: str | Positive | None = None
    gpus_per_node: Count = 0
    neuron_cores_per_node: Count = 0
    ranks_per_node: Positive | None = None  # on the CPU
    cpus_per_rank: Positive = 1
    python: str | None = None
    setup: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        with checking("name"):
            check_name(self.name, "cluster")
        for key in ("shared", "partition", "account", "python"):
            with checking(key):
                if (value := getattr(self, key)) is not None:
                    check_argument(value, key)
        if isinstance(self.time, str) and not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", self.time):
            raise BadValueError("time", "write minutes, or [DAYS-]HOURS:MINUTES:SECONDS")
        for option in self.options:
            if not (found := re.fullmatch(r"--([a-z][a-z-]*)(=[^\0]*)?", option)):
                raise BadValueError("options", f"write {option!r} as --name or --name=value")
            if found[1] in _OURS:
                raise BadValueError("options", f"--{found[1]} cannot be set for a validation's job")

    def room(self, validation: Validation) -> int:
        """How many of its ranks one node holds."""
        cpu = self.ranks_per_node or self.gpus_per_node or validation.ranks
        if validation.once:  # it starts its ranks itself, and they can share cores
            cpu = validation.ranks
        devices = {"cuda": self.gpus_per_node, "neuron": self.neuron_cores_per_node}
        return devices.get(validation.device, cpu)

    def why_not(self, validation: Validation) -> str | None:
        """Why the validation cannot run here, as far as the profile tells."""
        ranks, room = validation.ranks, self.room(validation)
        if not room:
            return shortage(validation.device, ranks, 0, "the cluster's profile has")
        if validation.once and ranks > room:
            return f"starts its {ranks} ranks itself, on one node; the cluster's nodes hold {room}"
        return None

    def layout(self, validation: Validation) -> list[int]:
        """The ranks on each node: as few nodes as will do, as evenly as can be."""
        nodes = -(-validation.ranks // self.room(validation))
        each, more = divmod(validation.ranks, nodes)
        return [each + (node < more) for node in range(nodes)]


class Clusters(Struct, frozen=True):
    format: int
    cluster: tuple[Profile, ...] = ()

    def __post_init__(self) -> None:
        names = [each.name for each in self.cluster]
        if twice := [name for name in names if names.count(name) > 1]:
            raise BadValueError("cluster", f"{twice[0]!r} is listed twice")
