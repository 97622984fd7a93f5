"""Mailboxes and mails: where each one ends, its headers, and its decoded parts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message
from email.parser import HeaderParser
from email.utils import parseaddr, parsedate_to_datetime, unquote

from upstreamer.model.foreign import layout, saved

GIT_SEPARATOR = rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001\n"
_FIELD = rb"(?!Index:)[!-9;-~]+:.*\n(?:[ \t].*\n)*"
HEAD = re.compile(rb"(?:%s)*" % _FIELD)
_SEPARATOR = re.compile(
    rb"^(?:%s(?=From: )|(?!%s)From \S+ +\w{3},? [\w ]+ \d\d?:\d\d.*\n(?=%s))"
    % (GIT_SEPARATOR, GIT_SEPARATOR, _FIELD),
    re.M,
)
_CUT_SEPARATOR = re.compile(
    rb"\n\n(?:F|Fr|Fro|From|From [0-9a-f]*|From [0-9a-f]{40}.*(?:\n(?:F|Fr|Fro|From|From:)?)?)\Z"
)
_NUMBER = re.compile(r"(?:\[[^]]*\]\s*)*?\[[^]]*\b(?:PATCH|RFC)[^]]*?\b(\d{1,6})/(\d{1,6})\]")


def without_tag(subject: str) -> str:
    return re.sub(r"^\[[^]]*\bPATCH\b[^]]*\]\s*", "", subject)


def parse_author(text: str) -> tuple[str, str]:
    if found := re.fullmatch(r"(.*?)\s*<([^<>]*)>\s*", text):
        name, address = unquote(found[1]), found[2]
    else:
        name, address = parseaddr(text) if "@" in text else (text, "")
    name = name if name.strip() else address.partition("@")[0]
    if not name.strip():
        raise ValueError(f"the author must be 'Name <address>', not {text!r}")
    return name, address


@dataclass(frozen=True)
class Part:
    data: bytes
    charset: str = "utf-8"
    name: str | None = None


@dataclass(frozen=True)
class Mail:
    headers: Message
    head: bytes
    content: bytes  # still in its transfer encoding
    by_git: bool  # as opposed to a mail program, or a person

    def literal(self, name: str) -> str:
        return re.sub(r"\n[ \t]+", " ", str(self.headers.get(name, ""))).strip()

    def _decoded(self, name: str) -> str:
        value = self.literal(name)
        if "=?" not in value:
            return value
        try:
            return " ".join(str(make_header(decode_header(value))).splitlines())
        except (LookupError, UnicodeError, MessageError) as error:
            raise ValueError(f"its {name} line cannot be decoded: {error}") from None

    @property
    def subject(self) -> str:
        return without_tag(self._decoded("Subject"))

    @property
    def number(self) -> tuple[int, int] | None:
        subject = self._decoded("Subject")
        # After git's own tag, brackets belong to the commit's subject.
        found = _NUMBER.match(subject.partition("]")[0] + "]" if self.by_git else subject)
        return (int(found[1]), int(found[2])) if found else None

    @property
    def is_reply(self) -> bool:
        return not self.by_git and bool(re.match(r"(?i)(re|aw):", self._decoded("Subject")))

    @property
    def date(self) -> datetime:
        if "Date" not in self.headers:
            return datetime.fromtimestamp(0, UTC)
        if date := parse_date(self.literal("Date")):
            return date
        raise ValueError(f"{self.literal('Date')!r} is not a date")

    @property
    def charset(self) -> str:
        return self.headers.get_content_charset("utf-8")

    @property
    def is_encoded(self) -> bool:
        transfer = self.literal("Content-Transfer-Encoding").lower()
        return transfer not in ("", "7bit", "8bit") or self.headers.get_content_maintype() != "text"

    def author_and_body(self, message: bytes, charset: str = "") -> tuple[tuple[str, str], str]:
        body = saved.decode(message, charset or self.charset).strip("\n")
        # `format-patch --from` puts the sender in the header, and the author atop the body.
        if line := re.match(r"From: (.+? <[^<>\s]+@[^<>\s]+>)(\n\n|$)", body):
            return parse_author(line[1]), body[line.end() :]
        return parse_author(self._decoded("From")), body

    def enclosed(self, text: bytes) -> bytes | None:
        """The mail that `text` starts with, if any, with this one's fields where it has none."""
        head = HEAD.match(text)
        if not head or not re.search(rb"^Subject:", head[0], re.M):
            return None
        fields = (each[0] for each in re.finditer(_FIELD, self.head))
        own = b"".join(each for each in fields if each.startswith((b"From:", b"Date:")))
        return head[0] + own + text[head.end() :]

    def parts(self) -> list[Part]:
        """The text and the attachments, decoded."""
        if not self.is_encoded:
            if self.headers.get_content_subtype() == "html":
                raise ValueError("the mail is in HTML, not plain text")
            return [Part(_unflowed(self.content, self.headers), self.charset)]
        return list(_parts(message_from_bytes(self.head + b"\n" + self.content)))


def parse_date(text: str) -> datetime | None:
    for parse in (
        parsedate_to_datetime,
        lambda iso: datetime.fromisoformat(iso.replace(" +", "+")),
    ):
        try:
            date: datetime = parse(text)
        except (ValueError, OverflowError):
            continue
        return date if date.tzinfo else date.replace(tzinfo=UTC)
    return None


def is_mail(data: bytes) -> bool:
    data = data.lstrip(b"\n")
    return bool(re.match(GIT_SEPARATOR, data) or _SEPARATOR.match(data) or _head(data))


def split_mails(data: bytes) -> list[Mail]:
    if _CUT_SEPARATOR.search(data[-200:]):
        raise ValueError("the patch is truncated: it ends where another mail starts")
    starts = [found.start() for found in _SEPARATOR.finditer(data)]
    pieces = [data[a:b] for a, b in zip([0, *starts], [*starts, len(data)], strict=True)]
    kept: list[bytes] = []
    for piece in filter(bytes.strip, pieces):
        if kept and _quotes(kept[-1], piece):
            kept[-1] += piece
        else:
            kept.append(piece)
    return [_parse(piece) for piece in kept]


def _quotes(piece: bytes, following: bytes) -> bool:
    """Git does not escape a message's lines, so a separator above its diff is a part of it."""
    if not re.match(GIT_SEPARATOR, piece) or layout.is_signed(piece) or piece.endswith(b"\n---\n"):
        return False
    if re.search(rb"^(?:diff --git | \d+ files? changed)", piece, re.M) or not piece.endswith(
        b"\n"
    ):
        return False
    # GitHub signs no mail, so there only the numbers show an empty commit.
    number = _parse(piece).number
    return not (number and _head(following) and _parse(following).number == _next(number))


def _next(number: tuple[int, int]) -> tuple[int, int]:
    return number[0] + 1, number[1]


def _head(piece: bytes) -> re.Match[bytes] | None:
    start = piece.find(b"\n") + 1 if piece.startswith(b"From ") else 0
    head = HEAD.match(piece, start)
    names = (rb"^From: ", rb"^Subject:")
    return head if head and all(re.search(name, head[0], re.M | re.I) for name in names) else None


def _parse(piece: bytes) -> Mail:
    piece = piece.lstrip(b"\n")
    head = _head(piece)
    if not head and not piece.startswith(b"From "):
        raise ValueError("this is not `git format-patch` output: it has no From and Subject lines")
    if not head or head.end() == len(piece):
        raise ValueError("the patch is truncated or corrupt in its headers")
    by_git = bool(re.match(GIT_SEPARATOR, piece))
    content = piece[head.end() :].removeprefix(b"\n")
    if not by_git and _SEPARATOR.match(piece):
        content = re.sub(rb"(?m)^>(?=>*From )", b"", content)
    headers = HeaderParser(policy=policy.compat32).parsestr(saved.decode(head[0]))
    return Mail(headers, head[0], content, by_git)


def _parts(message: Message) -> Iterator[Part]:
    payload = message.get_payload()
    if isinstance(payload, list):
        children = [child for child in payload if isinstance(child, Message)]
        if message.get_content_subtype() == "alternative":
            children = [each for each in children if each.get_content_subtype() != "html"][:1]
        for child in children:
            if message.get_content_type() == "message/rfc822":
                yield Part(child.as_bytes(policy=policy.compat32.clone(max_line_length=0)))
            else:
                yield from _parts(child)
    elif message.get_content_subtype() != "html":
        transfer = str(message.get("Content-Transfer-Encoding", "8bit")).strip().lower()
        if transfer not in ("7bit", "8bit", "binary", "base64", "quoted-printable"):
            raise ValueError(f"the mail has the unknown transfer encoding {transfer}")
        data = message.get_payload(decode=True)
        text = _unflowed(saved.as_written(data), message) if isinstance(data, bytes) else b""
        yield Part(text, message.get_content_charset("utf-8"), message.get_filename())
    if message.defects:
        raise ValueError(f"the mail is truncated or corrupt: {type(message.defects[0]).__name__}")


def _unflowed(text: bytes, headers: Message) -> bytes:
    """RFC 3676: a line that ends in a space goes on, and one that starts with it got one more."""
    flowed = str(headers.get_param("format")).lower() == "flowed"
    # A lone leading space shows that the sender announced the format but did not use it.
    if not flowed or re.search(rb"^ (?!From |>)\S", text, re.M):
        return text
    joint = b"" if str(headers.get_param("delsp")).lower() == "yes" else b" "
    lines = (line.removeprefix(b" ") for line in text.split(b"\n"))
    ended = (
        line[:-1] + joint if line.endswith(b" ") and line.strip(b" -+") else line + b"\n"
        for line in lines
    )
    return b"".join(ended).removesuffix(b"\n")
