"""Splits a mailbox into mails, and reads their headers."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email import policy
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message
from email.parser import HeaderParser
from email.utils import parseaddr, parsedate_to_datetime, unquote

from upstreamer.patches.mail_body import SIGNATURE

GIT_SEPARATOR = rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001\n"
FIELD = rb"(?!Index:)[!-9;-~]+:.*\n(?:[ \t].*\n)*"
HEAD = re.compile(rb"(?:%s)*" % FIELD)
_SEPARATOR = re.compile(
    rb"^(?:%s(?=From: )|(?!%s)From \S+ +\w{3},? [\w ]+ \d\d?:\d\d.*\n(?=%s))"
    % (GIT_SEPARATOR, GIT_SEPARATOR, FIELD),
    re.M,
)
_CUT_SEPARATOR = re.compile(
    rb"\n\n(?:F|Fr|Fro|From|From [0-9a-f]*|From [0-9a-f]{40}.*(?:\n(?:F|Fr|Fro|From|From:)?)?)\Z"
)
_MAIL_TAGS = re.compile(
    r"^(?:\[[^]]*\]\s*)*\[[^]]*?(?:\bPATCH(?:v?\d+)?\b|(?<![\w/.])\d+/\d+(?![\w/]))[^]]*\]\s*", re.I
)
_NUMBER = re.compile(r"(?:\[[^]]*\]\s*)*?\[[^]]*\b(?:PATCH|RFC)[^]]*?\b(\d{1,6})/(\d{1,6})\]")


@dataclass(frozen=True)
class Mail:
    headers: Message
    head: bytes
    body: bytes  # still in its transfer encoding
    by_git: bool  # as opposed to a mail program, or a person

    def literal(self, name: str) -> str:
        """A header on one line, with its encoded words as they are."""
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
        return without_mail_tags(self._decoded("Subject"))

    @property
    def number(self) -> tuple[int, int] | None:
        """The two numbers of a tag such as [PATCH 2/3]."""
        subject = self._decoded("Subject")
        # After git's own tag, brackets belong to the commit's subject.
        tag = _NUMBER.match(subject.partition("]")[0] + "]" if self.by_git else subject)
        return (int(tag[1]), int(tag[2])) if tag else None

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
        body = decode(message, charset or self.charset).strip("\n")
        # `format-patch --from` puts the sender in the header, and the author atop the body.
        if line := re.match(r"From: (.+? <[^<>\s]+@[^<>\s]+>)(\n\n|$)", body):
            return parse_author(line[1]), body[line.end() :]
        return parse_author(self._decoded("From")), body


def decode(words: bytes, charset: str = "utf-8") -> str:
    """A message or a name, in its declared encoding. A byte that does not fit becomes U+FFFD."""
    with suppress(LookupError, ValueError):  # the declared name may be no encoding of text
        return words.decode(charset, "replace").encode().decode()
    return words.decode(errors="replace")


def parse_headers(head: bytes) -> Message:
    return HeaderParser(policy=policy.compat32).parsestr(decode(head))


def without_mail_tags(subject: str) -> str:
    """Drops the leading tags through the last that holds PATCH or n/m. One like [core] stays."""
    return _MAIL_TAGS.sub("", subject)


def parse_author(text: str) -> tuple[str, str]:
    """A name and an address."""
    if both := re.fullmatch(r"(.*?)\s*<([^<>]*)>\s*", text):
        name, address = unquote(both[1]), both[2]
    else:
        name, address = parseaddr(text) if "@" in text else (text, "")
    name = name if name.strip() else address.partition("@")[0]
    if not name.strip():
        raise ValueError(f"the author must be 'Name <address>', not {text!r}")
    return name, address


def parse_date(text: str) -> datetime | None:
    """A date as a mail writes it, or in ISO 8601."""
    date = None
    with suppress(ValueError):
        date = datetime.fromisoformat(text.replace(" +", "+"))
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(text)
    return date and date.replace(tzinfo=date.tzinfo or UTC)


def is_mail(data: bytes) -> bool:
    data = data.lstrip(b"\n")
    return bool(re.match(GIT_SEPARATOR, data) or _SEPARATOR.match(data) or _head(data))


def split_mails(data: bytes) -> list[Mail]:
    if _CUT_SEPARATOR.search(data[-200:]):
        raise ValueError("the patch is truncated: it ends where another mail starts")
    starts = [separator.start() for separator in _SEPARATOR.finditer(data)]
    pieces = [data[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]
    mails: list[bytes] = []
    for piece in filter(bytes.strip, pieces):
        if mails and _quotes(mails[-1], piece):
            mails[-1] += piece
        else:
            mails.append(piece)
    return list(map(_parse, mails))


def _quotes(piece: bytes, following: bytes) -> bool:
    """Whether `following` is a part of the message in `piece`. Git escapes no line of a message."""
    if not re.match(GIT_SEPARATOR, piece) or SIGNATURE.search(piece) or piece.endswith(b"\n---\n"):
        return False
    if re.search(rb"(?m)^(?:diff --git | \d+ files? changed)", piece):
        return False
    # GitHub signs no mail, so there only the numbers show that `piece` is an empty commit.
    number = _parse(piece).number
    next_number = _parse(following).number if number and _head(following) else None
    return not number or next_number != (number[0] + 1, number[1])


def _head(piece: bytes) -> re.Match[bytes] | None:
    start = piece.find(b"\n") + 1 if piece.startswith(b"From ") else 0
    head = HEAD.match(piece, start)
    names = (rb"(?im)^From: ", rb"(?im)^Subject:")
    return head if head and all(re.search(name, head[0]) for name in names) else None


def _parse(piece: bytes) -> Mail:
    piece = piece.lstrip(b"\n")
    head = _head(piece)
    if not head and not piece.startswith(b"From "):
        raise ValueError("this is not `git format-patch` output: it has no From and Subject lines")
    if not head or head.end() == len(piece):
        raise ValueError("the patch is truncated or corrupt in its headers")
    by_git = bool(re.match(GIT_SEPARATOR, piece))
    body = piece[head.end() :].removeprefix(b"\n")
    if not by_git and _SEPARATOR.match(piece):  # a mail program's mailbox escapes "From " lines
        body = re.sub(rb"(?m)^>(?=>*From )", b"", body)
    return Mail(parse_headers(head[0]), head[0], body, by_git)
