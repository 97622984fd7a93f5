"""Undoes what a terminal, an editor or a mail program did to a patch on its way."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from email import message_from_bytes, policy
from email.message import Message

from upstreamer.patches.mail import Mail
from upstreamer.patches.patch import without_added_returns

_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")


def as_written(data: bytes) -> bytes:
    """The text with no colour, and with no carriage returns but those of the patched files."""
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    # Each rule goes by the diff's own lines, since the patched text may hold any byte.
    coloured = re.search(rb"(?m)^(?:%s)+(?:diff |@@ )" % _COLOUR.pattern, data)
    if coloured and not re.search(rb"(?m)^(?:diff --git |@@ -)", data):
        data = _COLOUR.sub(b"", data)
    elif b"\n\x1b[" in data:
        data = re.sub(rb"(?m)^@@ -\d.*\n(?:(?:[-+ \\\x1b].*)?\n)*", _without_colour, data)
    # Files that were joined end to end each bring their byte order mark.
    data = re.sub(rb"(?m)^\xef\xbb\xbf(?=From |diff |commit |--- |Index: )", b"", data)
    if re.search(rb"(?m)^(?:diff --git |@@ -\d).*\r$", data):
        return data.replace(b"\r\n", b"\n")
    return without_added_returns(data)


def _without_colour(hunk: re.Match[bytes]) -> bytes:
    return re.sub(rb"(?m)^\x1b.*", lambda line: _COLOUR.sub(b"", line[0]), hunk[0])


@dataclass(frozen=True)
class MailPart:
    data: bytes
    charset: str = "utf-8"
    file_name: str | None = None


def parts_of(mail: Mail) -> list[MailPart]:
    """A mail's text and attachments, out of their transfer encodings."""
    if mail.is_encoded:
        return list(_parts(message_from_bytes(mail.head + b"\n" + mail.body)))
    if mail.headers.get_content_subtype() == "html":
        raise ValueError("the mail is in HTML, not plain text")
    return [MailPart(_unflowed(mail.body, mail.headers), mail.charset)]


def _parts(message: Message) -> Iterator[MailPart]:
    payload = message.get_payload()
    if isinstance(payload, list):
        children = [child for child in payload if isinstance(child, Message)]
        if message.get_content_subtype() == "alternative":
            children = [child for child in children if child.get_content_subtype() != "html"][:1]
        for child in children:
            if message.get_content_type() == "message/rfc822":
                yield MailPart(child.as_bytes(policy=policy.compat32.clone(max_line_length=0)))
            else:
                yield from _parts(child)
    elif message.get_content_subtype() != "html":
        transfer = str(message.get("Content-Transfer-Encoding", "8bit")).strip().lower()
        if transfer not in ("7bit", "8bit", "binary", "base64", "quoted-printable"):
            raise ValueError(f"the mail has the unknown transfer encoding {transfer}")
        data = message.get_payload(decode=True)
        text = _unflowed(as_written(data), message) if isinstance(data, bytes) else b""
        yield MailPart(text, message.get_content_charset("utf-8"), message.get_filename())
    if message.defects:
        raise ValueError(f"the mail is truncated or corrupt: {type(message.defects[0]).__name__}")


def _unflowed(text: bytes, headers: Message) -> bytes:
    """Undo `format=flowed`, where a last space joins two lines and a first space is doubled."""
    flowed = str(headers.get_param("format")).lower() == "flowed"
    # A lone leading space shows that the sender announced the format but did not use it.
    if not flowed or re.search(rb"(?m)^ (?!From |>)\S", text):
        return text
    joint = b"" if str(headers.get_param("delsp")).lower() == "yes" else b" "
    lines = (line.removeprefix(b" ") for line in text.split(b"\n"))
    ended = (
        line[:-1] + joint if line.endswith(b" ") and line.strip(b" -+") else line + b"\n"
        for line in lines
    )
    return b"".join(ended).removesuffix(b"\n")
