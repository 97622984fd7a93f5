"""Undoing what a terminal, an editor or a browser did to a whole file."""

import re

_COLOUR = rb"\x1b\[[0-9;]*[mK]"
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd")


def refuse_other_files(data: bytes) -> None:
    if not data.strip():
        raise ValueError("the file is empty")
    if re.match(rb"\s*(<\?xml[^>]*>\s*)?<(!doctype|html|head|body)", data, re.I):
        raise ValueError("this is an HTML web page, not a patch")
    if data.startswith(_PACKED):
        raise ValueError("this is a compressed file, not a patch: unpack it first")
    if b"\0" in data[:4]:
        raise ValueError("this is a binary file, not a patch")


def without_added_returns(data: bytes) -> bytes:
    # Git never ends its first line so: an editor converted the whole file.
    return data.replace(b"\r\n", b"\n") if data.partition(b"\n")[0].endswith(b"\r") else data


def as_written(data: bytes) -> bytes:
    """With no colour, and LF line ends unless the carriage returns belong to the patched file."""
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    # Each rule goes by the diff's own lines, since the patched text may hold any byte.
    coloured = re.search(rb"^(?:%s)+(?:diff |@@ )" % _COLOUR, data, re.M)
    if coloured and not re.search(rb"^(?:diff --git |@@ -)", data, re.M):
        data = re.sub(_COLOUR, b"", data)
    elif b"\n\x1b[" in data:
        data = re.sub(rb"(?m)^@@ -\d.*\n(?:(?:[-+ \\\x1b].*)?\n)*", _without_colour, data)
    data = re.sub(rb"(?m)^\xef\xbb\xbf(?=From |diff |commit |--- |Index: )", b"", data)
    if re.search(rb"^(?:diff --git |@@ -\d).*\r$", data, re.M):
        return data.replace(b"\r\n", b"\n")
    return without_added_returns(data)


def _without_colour(hunk: re.Match[bytes]) -> bytes:
    return re.sub(rb"(?m)^\x1b.*", lambda line: re.sub(_COLOUR, b"", line[0]), hunk[0])


def decode(data: bytes, charset: str = "utf-8") -> str:
    """Words, never source code. What is not in its declared encoding is mostly Western."""
    for encoding in (charset, "utf-8", "cp1252"):
        try:
            return data.decode(encoding).encode().decode()
        except (LookupError, ValueError):
            continue
    return data.decode("latin-1")
