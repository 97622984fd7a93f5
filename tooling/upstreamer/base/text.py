"""Reading files that people saved, with whatever editor, and cutting long texts."""

import json
import os
from pathlib import Path
from typing import BinaryIO

from upstreamer.base.errors import InputError

MIB = 1 << 20


def read_input(source: Path | BinaryIO, label: str, limit: int) -> bytes:
    """The bytes of a file or a pipe. Only UTF-16, UTF-32 and a byte order mark are converted."""
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                return read_input(file, label, limit)
        data = source.read(limit + 1)
    except FileNotFoundError:
        raise InputError(f"{label} does not exist") from None
    except OSError as error:
        raise InputError(f"{label} cannot be read: {error.strerror}") from None
    if len(data) > limit:
        raise InputError(f"{label} is too large: the limit is {limit // MIB} MiB")
    # Nothing in this call is about JSON. It reads the mark, or the zero bytes of the first letter.
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        return data.removeprefix("\ufeff".encode())
    try:
        return data.decode(encoding).encode()
    except UnicodeError as error:
        raise InputError(f"{label} is binary, or damaged {encoding.upper()}: {error}") from None


def read_bytes(path: Path, label: str, limit: int) -> bytes:
    """A workspace file's bytes. A pipe in its place is refused, since reading it could block."""
    if os.path.exists(path) and not path.is_file():
        raise InputError(f"{label} is not a regular file")
    return read_input(path, label, limit)


def read_text(path: Path, label: str, limit: int = MIB) -> str:
    """A workspace file's text, with its line ends as they are."""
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


def shortened(text: str, limit: int) -> str:
    """The head and the tail of a text, in about `limit` characters, saying what was cut."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 4], text[len(text) - 3 * limit // 4 :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2].rstrip() or tail
    return f"{head}\n[... {len(text) - len(head) - len(tail)} characters cut ...]\n{tail}"
