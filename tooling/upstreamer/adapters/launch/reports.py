"""What the supervisor reports, a line each."""

from typing import Any

from msgspec import Struct

from upstreamer.harness.records import Activity
from upstreamer.model.evidence import Hardware


class RankReport(Struct):
    rank: int
    pid: int | None  # of the process that communicates for it
    exit_code: int | None
    seconds: float
    activity: Activity | None


class LaunchReport(Struct):
    seconds: float
    hang: str | None
    ranks: list[RankReport]
    inner: list[RankReport]  # those that the program started; 0 stands for any exit code
    events: list[dict[str, Any]]

    def of_kind(self, *kinds: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["event"] in kinds]


class SideReport(Struct, tag_field="event", tag="side"):
    pair: int
    side: str
    launches: list[LaunchReport]
    logs: list[str]
    figures: list[dict[str, tuple[str, ...]]]  # for each rank
    overflowed: list[str]
    matched: dict[int, str]

    def of_kind(self, *kinds: str) -> list[dict[str, Any]]:
        return [event for launch in self.launches for event in launch.of_kind(*kinds)]


class HostReport(Struct, tag_field="event", tag="host"):
    versions: dict[str, str]
    accelerators: list[str]


class NodeReport(Struct):
    names: list[str]
    users: list[str]
    scratch: str
    hardware: Hardware
    driver: str
    shortage: str | None


class NodesReport(Struct, tag_field="event", tag="nodes"):
    """On a cluster, where only the nodes can tell what they have."""

    nodes: list[NodeReport]


class Starting(Struct, tag_field="event", tag="starting"):
    pair: int
    side: str
    logs: str  # the folder


class RankProgress(Struct):
    exit_code: int | None
    waiting: bool
    operations: int
    tests: int
    line: str


class Progress(Struct, tag_field="event", tag="progress"):
    ranks: list[RankProgress]


class Cold(Struct, tag_field="event", tag="cold"):
    """The current pair starts again, and from now on no rank is forked."""

    why: str


class Failure(Struct, tag_field="event", tag="failure"):
    code: int


class Lost(Struct, tag_field="event", tag="lost"):
    why: str


class Steady(Struct, tag_field="event", tag="steady"):
    """The job has outlived its latest side by so long that its own end cannot have failed that."""


Report = (
    SideReport | HostReport | NodesReport | Lost | Steady | Starting | Progress | Cold | Failure
)
