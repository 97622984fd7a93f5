"""What passes between the two ends. Both run the same code, so none of it is a stored format."""

import zlib
from typing import IO, Any

import msgspec
from msgspec import Raw, Struct

from upstreamer.base import errors
from upstreamer.base.errors import NoEnvironmentError, UpstreamerError
from upstreamer.cluster.site import JobStatus
from upstreamer.evidence.run import Run
from upstreamer.harness.shared.credentials import Fingerprint

_LENGTH_BYTES = 8


class Failure(Struct, frozen=True):
    """An UpstreamerError, as data."""

    type: str
    message: str
    hint: str | None
    log: str = ""

    @classmethod
    def of(cls, error: UpstreamerError) -> "Failure":
        known = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        log = error.log if isinstance(error, NoEnvironmentError) else ""
        return cls(known.__name__, error.message, error.hint, log)

    def as_error(self, host: str) -> UpstreamerError:
        message = f"on {host}: {self.message}"
        if self.type == NoEnvironmentError.__name__:
            return NoEnvironmentError(message, self.hint, self.log)
        kinds = {name: kind for name, kind in vars(errors).items() if name.endswith("Error")}
        error: UpstreamerError = kinds[self.type](message, self.hint)
        return error


class Call(Struct, frozen=True):
    method: str  # of `Server`
    arguments: list[Raw]


class Answer(Struct, frozen=True):
    value: Raw
    failure: Failure | None = None


class Refusal(Struct, frozen=True):
    """Why a job was not queued."""

    task: int
    failure: Failure
    places: dict[str, str] = {}  # the far end's, and its secrets, which the failure may hold
    secrets: tuple[Fingerprint, ...] = ()


class FarStatus(Struct, frozen=True):
    """A `JobStatus`, as data."""

    over: bool
    state: str | None = None
    reason: str | None = None
    id: str | None = None
    hopeless: str | None = None
    failure: Failure | None = None
    refusal: Refusal | None = None

    @classmethod
    def of(cls, status: JobStatus) -> "FarStatus":
        failure = Failure.of(status.error) if status.error else None
        return cls(status.over, status.state, status.reason, status.id, status.hopeless, failure)


class FarRun(Struct, frozen=True):
    run: Run
    secrets: list[Fingerprint]
    logs: dict[str, bytes]


def raw(value: object) -> Raw:
    return Raw(msgspec.msgpack.encode(value))


def parsed(value: Raw | bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(value, type=kind)


def send(stream: IO[bytes], message: Call | Answer) -> None:
    data = zlib.compress(msgspec.msgpack.encode(message), 1)
    stream.write(len(data).to_bytes(_LENGTH_BYTES) + data)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    """The next message. Raises EOFError if the other end has gone, even in the middle of one."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    try:
        return zlib.decompress(stream.read(length))
    except zlib.error:
        raise EOFError from None
