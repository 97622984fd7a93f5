"""Reading files that people saved, with whatever editor."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from upstreamer.model.errors import InputError

MIB = 1 << 20
# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, label: str, limit: int) -> bytes:
    """A file's bytes with no byte order mark, as UTF-8 if the mark named another encoding."""
    with _explained(label):
        if path.exists() and not path.is_file():
            raise InputError(f"{label} is not a regular file")
    data = _as_utf8(_read(path, label, limit), label)
    if b"\0" in data[:4]:
        raise InputError(
            f"{label} is binary, or in the encoding UTF-16 without a byte order mark",
            "Save it as UTF-8.",
        )
    return data


def read_input(source: Path | BinaryIO, label: str, limit: int) -> bytes:
    """The same for what a user hands over, which may be a pipe, or UTF-16 with no mark."""
    data = _read(source, label, limit)
    if not data.startswith(tuple(mark for mark, _ in _MARKS)):
        data = _missing_mark(data[:256]) + data
    return _as_utf8(data, label)


def _read(source: Path | BinaryIO, label: str, limit: int) -> bytes:
    with _explained(label):
        if isinstance(source, Path):
            with source.open("rb") as file:
                data = file.read(limit + 1)
        else:
            data = source.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{label} is too large: the limit is {limit // MIB} MiB")
    return data


@contextmanager
def _explained(label: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{label} does not exist") from None
    except OSError as error:
        raise InputError(f"{label} cannot be read: {error.strerror}") from None


def _missing_mark(start: bytes) -> bytes:
    """A run of ASCII shows a wide encoding by where its zero bytes are."""
    for mark, pattern in (
        (codecs.BOM_UTF32_LE, rb"(?:....)*?(?:[ -~]\0\0\0){4}"),
        (codecs.BOM_UTF32_BE, rb"(?:....)*?(?:\0\0\0[ -~]){4}"),
        (codecs.BOM_UTF16_LE, rb"(?:..)*?(?:[ -~]\0){4}[^\0]"),
        (codecs.BOM_UTF16_BE, rb"(?:..)*?(?:\0[ -~]){4}"),
    ):
        if re.match(pattern, start, re.S):
            return mark
    return b""


def _as_utf8(data: bytes, label: str) -> bytes:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            try:
                return data.decode(encoding).encode()
            except UnicodeError as error:
                raise InputError(f"{label} is damaged {encoding.upper()}: {error}") from None
    return data.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path, label: str, limit: int = MIB) -> str:
    """A file's text, with its line ends as they are."""
    data = read_bytes(path, label, limit)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{label}, line {line}: the byte 0x{data[error.start]:02x} is not UTF-8; the file's "
            "encoding may be Latin-1 or Windows-1252",
            "Save it as UTF-8.",
        ) from None


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
