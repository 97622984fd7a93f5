"""One commit as a file: reading `git format-patch` output, and the form that a series stores."""

import json
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email import policy
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message
from email.parser import HeaderParser
from email.utils import format_datetime, parsedate_to_datetime, unquote

from upstreamer.model.diff import Diff, parse_diff
from upstreamer.model.series import FORMAT

_FORMAT_HEADER = "X-Upstreamer-Format"
_MESSAGE_HEADER = "X-Upstreamer-Message"
_NOT_IN_A_HEADER = r"[\x00-\x08\n-\x1f\x85\u2028\u2029]"
_MAIL_START = re.compile(rb"^From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001\n(?=From: )", re.M)
_AFTER_STAT = re.compile(rb"^ (\d+) files? changed(.*)\n(?: .*\n)*\n(?=diff --git )", re.M)
_TRAILER = re.compile(
    rb"\s*((base-commit|prerequisite-patch-id): \w+\n+)*(?P<signed>-- ?\n.*)?", re.S
)
# Message lines that `git am` would take for the end of the message get one more '>' when stored.
_AMBIGUOUS = r">*(?:From |---|diff -|Index: )"


@dataclass(frozen=True)
class Patch:
    author: str
    email: str
    date: datetime
    subject: str
    body: str
    diff: Diff
    # Only for a message that a subject and a body cannot give back, such as a wrapped subject.
    verbatim: str | None = None

    @classmethod
    def of_commit(
        cls, author: str, email: str, date: datetime, message: str, diff: Diff
    ) -> "Patch":
        first, *rest = re.split(r"\n[ \t\r]*\n", message.lstrip(), maxsplit=1)
        subject = " ".join(line.strip() for line in re.split(_NOT_IN_A_HEADER, first)).strip()
        patch = cls(author, email, date, subject or "(no subject)", "".join(rest).strip("\n"), diff)
        return patch if patch.message == message else replace(patch, verbatim=message)

    @property
    def message(self) -> str:
        if self.verbatim is not None:
            return self.verbatim
        return f"{self.subject}\n\n{self.body}\n" if self.body else f"{self.subject}\n"

    def file_name(self, number: int) -> str:
        words = re.sub(r"[^a-z0-9]+", "-", self.subject.lower())[:52].strip("-")
        return f"{number:04d}-{words or 'patch'}.patch"

    def stored(self) -> bytes:
        body = re.sub(rf"^(?={_AMBIGUOUS})", ">", self.body, flags=re.M)
        exact = "" if self.verbatim is None else f"{_MESSAGE_HEADER}: {json.dumps(self.verbatim)}\n"
        mail = (
            f"From {'0' * 40} Mon Sep 17 00:00:00 2001\n"
            f"From: {self.author} <{self.email}>\n"
            f"Date: {format_datetime(self.date)}\n"
            f"Subject: [PATCH] {self.subject}\n"
            "Content-Type: text/plain; charset=UTF-8\n"
            f"{_FORMAT_HEADER}: {FORMAT}\n{exact}\n" + (f"{body}\n" if body else "") + "---\n"
        )
        return mail.encode() + self.diff.text()


def parse_patches(data: bytes) -> list[Patch]:
    """The commits in a patch file, empty ones included. Raises ValueError."""
    if not data.strip():
        raise ValueError("the file is empty")
    if data.split(b"\n", 1)[0].endswith(b"\r"):
        # Git never ends its first line so: an editor converted the whole file.
        data = data.replace(b"\r\n", b"\n")
    if re.match(rb"\s*<(!doctype|html)", data, re.I):
        raise ValueError("this is an HTML web page, not a patch")
    if data.rpartition(b"\n")[2].startswith(b"+"):
        raise ValueError("the patch may be truncated: its last added line has no line end")
    before, *mails = _MAIL_START.split(data if data.endswith(b"\n") else data + b"\n")
    if before.strip():
        mails.insert(0, before)
    return [_parse_mail(mail) for mail in mails]


def _parse_mail(mail: bytes) -> Patch:
    head, blank, content = mail.partition(b"\n\n")
    if not re.search(rb"^From: ", head, re.M) or not re.search(rb"^Subject:", head, re.M):
        raise ValueError("this is not `git format-patch` output: it has no From and Subject lines")
    if not blank:
        raise ValueError("the patch is truncated: it ends in its headers")
    headers = HeaderParser(policy=policy.compat32).parsestr(_decode(head, "utf-8"))
    transfer = headers.get("Content-Transfer-Encoding", "8bit").lower()
    if transfer not in ("7bit", "8bit") or headers.get_content_maintype() != "text":
        raise ValueError(f"the mail is encoded ({headers.get_content_type()}, {transfer})")
    stored = headers[_FORMAT_HEADER] is not None
    if stored and headers[_FORMAT_HEADER].strip() != str(FORMAT):
        raise ValueError(f"its format, {headers[_FORMAT_HEADER]}, needs a newer upstreamer")

    message, diff = _split_stored(content) if stored else _split_format_patch(content)
    body = _decode(message, headers.get_content_charset("utf-8")).strip("\n")
    if stored:
        body = re.sub(rf"^>(?={_AMBIGUOUS})", "", body, flags=re.M)
    sender = re.fullmatch(r"(.*?)\s*<([^<>]*)>\s*", _header(headers, "From", stored))
    # `format-patch --from` puts the sender in the header, and the author at the top of the body.
    if not stored and (author_line := re.match(r"From: (.+?) <([^<>\s]+@[^<>\s]+)>(\n\n|$)", body)):
        sender, body = author_line, body[author_line.end() :]
    if not sender or not sender[1].strip():
        raise ValueError(f"the author must be 'Name <address>', not {headers['From']!r}")
    subject = re.sub(r"^\[[^]]*\bPATCH\b[^]]*\]\s*", "", _header(headers, "Subject", stored))
    if not subject or "\0" in subject + body + sender[0]:
        raise ValueError("the subject is empty, or the message holds a NUL character")
    author = sender[1] if stored else unquote(sender[1])
    patch = Patch(author, sender[2], _date(headers["Date"]), subject, body, diff)
    return _with_verbatim(patch, headers[_MESSAGE_HEADER]) if stored else patch


def _with_verbatim(patch: Patch, header: str | None) -> Patch:
    """The exact message counts only until someone edits the readable one."""
    try:
        message = json.loads(header or "null")
    except ValueError:
        return patch
    if not isinstance(message, str):
        return patch
    exact = Patch.of_commit(patch.author, patch.email, patch.date, message, patch.diff)
    return exact if (exact.subject, exact.body) == (patch.subject, patch.body) else patch


def _split_stored(content: bytes) -> tuple[bytes, Diff]:
    separator = re.search(rb"^---\n", content, re.M)
    if not separator:
        raise ValueError("the patch is truncated: it has no '---' line")
    diff, _ = _diff_to_end(content[separator.end() :].lstrip(b"\n"))
    return content[: separator.start()], diff


def _split_format_patch(content: bytes) -> tuple[bytes, Diff]:
    # A message may quote a diff or hold '---', so go by the last diffstat where there is one.
    stat = next(reversed(list(_AFTER_STAT.finditer(content))), None)
    first = re.search(rb"^diff --git ", content, re.M)
    if not first:
        signature = re.search(rb"^-- ?\n.", content, re.M)
        if not signature or re.search(rb"^@@ -\d", content, re.M):
            raise ValueError("the patch is truncated, or its change is not a git diff")
        return content[: signature.start()], Diff()
    start = stat.end() if stat else first.start()
    diff, signed = _diff_to_end(content[start:])
    if stat and not signed:
        announced = sum(int(count) for count in re.findall(rb"\d+", stat[2]))
        if len(diff.files) < int(stat[1]) or diff.changed_lines < announced:
            raise ValueError("the patch is truncated: it holds less than its diffstat announces")
    separators = list(re.finditer(rb"^---\n", content[:start], re.M))
    if separators and (stat or not content[separators[-1].end() : start].strip()):
        return content[: separators[-1].start()], diff
    return content[:start], diff


def _diff_to_end(data: bytes) -> tuple[Diff, bool]:
    """The diff, and whether git's signature follows it."""
    diff, rest = parse_diff(data)
    trailer = _TRAILER.fullmatch(rest)
    if not trailer or re.search(rb"^(diff --git |@@ -\d)", rest, re.M):
        line = rest.lstrip(b"\n").split(b"\n")[0].decode(errors="replace")
        raise ValueError(f"the patch is corrupt: unexpected text in its diff: {line[:80]!r}")
    return diff, trailer["signed"] is not None


def _header(headers: Message, name: str, literal: bool) -> str:
    value = re.sub(r"\n[ \t]+", " ", str(headers.get(name, ""))).strip()
    if literal or "=?" not in value:
        return value
    try:
        return " ".join(str(make_header(decode_header(value))).splitlines())
    except (LookupError, UnicodeError, MessageError) as error:
        raise ValueError(f"its {name} line cannot be decoded: {error}") from None


def _decode(data: bytes, charset: str) -> str:
    try:
        return data.decode(charset)
    except (LookupError, UnicodeError):
        raise ValueError(f"its message is not in the encoding {charset}") from None


def _date(text: str | None) -> datetime:
    if text is None:
        return datetime.fromtimestamp(0, UTC)
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a date") from None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
