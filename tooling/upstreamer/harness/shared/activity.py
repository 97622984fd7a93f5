"""What a rank was doing, and what it raised. Evidence stores these: add fields with defaults."""

from dataclasses import dataclass, field
from typing import Literal

JOIN = "join"  # making the group, which all of its members must do
CONNECT = "connect"  # a group's first collective, while NCCL waits for all of its members
END_OF_TEST = "end of test"
Outcome = Literal["passed", "failed", "xfailed", "xpassed", "skipped", "not-run"]  # of a test


@dataclass(frozen=True)
class Operation:
    """One rank's part in a collective, or a message that it sends or receives."""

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
    # Of an all_to_all, if known: the elements for each member of the group, and from each.
    sends: tuple[int, ...] = ()
    receives: tuple[int, ...] = ()
    on_device: bool = False  # it is queued there, as with NCCL, and the host may have gone on
    holds_host: bool = False  # the thread that waits for the device cannot go on before it is done

    @property
    def is_all_to_all(self) -> bool:
        return self.name.startswith("all_to_all")

    @property
    def is_message(self) -> bool:
        return self.name in ("send", "recv")


def on_backend(group: str, backend: str) -> str:
    """Each backend of a group numbers its own collectives, so each counts as a group."""
    return group if backend == "gloo" else f"{group} {backend}"


def channel(group: str, name: str, peer: int | None, tag: int) -> str:
    """The key under which a rank counts the messages of one kind."""
    return f"{group} {name} {peer} {tag}"


@dataclass(frozen=True)
class Activity:
    answered: bool = True  # if not, only the stack is known
    waiting: bool = False  # some thread waits for communication
    blocked: bool = False  # no thread can go on until some communication finishes
    waits_for_thread: bool = False  # its main thread does, as on a future or a queue
    queued: bool = False  # its operations wait on a device, and the host may be anywhere
    waits_for_device: bool = False  # some thread does, as in `.item()` or a call of NCCL
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
    issued: dict[str, int] = field(default_factory=dict)  # collectives, by group
    posted: dict[str, int] = field(default_factory=dict)  # messages, by channel
    # NCCL's finished messages that `posted` does not count yet; None if old records are lost.
    uncounted: dict[str, int] | None = field(default_factory=dict)
    operations: tuple[Operation, ...] = ()  # oldest first
    line: str = ""  # the innermost one outside torch and Python
    stack: str = ""
    handling: str = ""  # the exception that it is in an `except` or `finally` for
    wait_error: str = ""  # how its last wait failed, whether or not that was caught
    logged: str = ""  # the last exception that it caught and printed
    dead_thread: str = ""  # the last exception that ended one of its threads


@dataclass(frozen=True)
class MissingName:
    """What an exception says does not exist."""

    kind: Literal["module", "global", "attribute", "keyword", "signature"]
    name: str  # for a signature, the function's
    asked_in: str | None = None  # the file of the tree that asks for it; None for the program


@dataclass(frozen=True, kw_only=True)
class RankError:
    """An exception that ended a rank's script, or failed a test."""

    type: str
    message: str
    at: float  # seconds from the launch
    where: str = ""
    line: str = ""  # the innermost one outside torch and Python
    traceback: str = ""
    chain: tuple[str, ...] = ()  # the exceptions that led to it
    missing: MissingName | None = None  # by it or its chain, unless an installed package asked

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type
