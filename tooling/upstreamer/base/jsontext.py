"""Reading JSON that came from a file or a server, and so may be anything."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from upstreamer.base.errors import InputError
from upstreamer.base.names import FORMAT

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def decode(data: bytes, kind: type[T]) -> T:
    """Raises msgspec.DecodeError, whatever is wrong with the data."""
    try:
        return msgspec.json.decode(data, type=kind)
    except RecursionError:
        raise msgspec.DecodeError("it is nested too deeply") from None
    except UnicodeError as error:
        raise msgspec.DecodeError(str(error)) from None


def decode_record(data: bytes, kind: type[T], label: str) -> T:
    """A record that upstreamer stored. Raises InputError if a newer version wrote it."""
    refuse_newer(data, lambda: label)
    return decode(data, kind)


def refuse_newer(data: bytes, label: Callable[[], str]) -> None:
    if (version := decode(data, _Versioned).format) > FORMAT:
        message = f"{label()} has format {version}, which needs a newer upstreamer"
        raise InputError(message, "Upgrade upstreamer.")
