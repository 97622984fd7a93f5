"""What a rank was doing at one moment. Evidence stores these: add fields with defaults."""

from dataclasses import dataclass, field
from typing import Any

JOIN = "join"  # making the group, which all of its members must do
END_OF_TEST = "end of test"


@dataclass(frozen=True)
class Operation:
    group: str
    name: str
    # Counts the group's collectives, or the messages from one rank to another with one tag.
    seq: int
    at: float = 0.0  # seconds from the launch
    done: bool = False
    sizes: tuple[tuple[int, ...], ...] = ()
    dtypes: tuple[str, ...] = ()
    peer: int | None = None  # of a send or recv, unless that takes any sender
    tag: int = 0
    timeout: float | None = None

    @property
    def is_message(self) -> bool:
        return self.name in ("send", "recv")


def channel(group: str, name: str, peer: int | None, tag: int) -> str:
    return f"{group} {name} {peer} {tag}"


@dataclass(frozen=True)
class Activity:
    answered: bool = True  # if not, only the stack is known
    waiting: bool = False  # some thread waits for communication
    blocked: bool = False  # no thread can go on until some communication finishes
    queued: bool = False  # its operations wait on a device, and the host may be anywhere
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
    issued: dict[str, int] = field(default_factory=dict)  # collectives, by group
    posted: dict[str, int] = field(default_factory=dict)  # messages, by channel
    operations: tuple[Operation, ...] = ()  # oldest first
    line: str = ""  # the innermost one outside torch and Python
    stack: str = ""
    handling: str = ""  # the exception that it is in an `except` or `finally` for
    wait_error: str = ""  # how its last wait failed, whether or not that was caught
    logged: str = ""  # the last exception that it caught and printed


def read_activity(data: dict[str, Any]) -> Activity:
    """From JSON, where a library for that may not be installed."""
    operations = tuple(
        Operation(
            **{**each, "sizes": tuple(map(tuple, each["sizes"])), "dtypes": tuple(each["dtypes"])}
        )
        for each in data["operations"]
    )
    groups = {name: tuple(members) for name, members in data["groups"].items()}
    return Activity(**{**data, "groups": groups, "operations": operations})
