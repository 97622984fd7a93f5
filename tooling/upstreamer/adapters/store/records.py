"""Reads a stored JSON record, unless a newer version wrote it."""

from typing import TypeVar

import msgspec

from upstreamer.model.errors import InputError
from upstreamer.model.series import FORMAT

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def decode(data: bytes, kind: type[T], label: str) -> T:
    """Raises msgspec.DecodeError or UnicodeError for a damaged record."""
    if (version := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
        raise InputError(f"{label} has format {version}, which needs a newer upstreamer")
    return msgspec.json.decode(data, type=kind)
