"""One commit as a series stores it: a mail that `git am` takes, and that keeps any message."""

import json
import re
from dataclasses import dataclass, replace
from datetime import datetime
from email.utils import format_datetime

from upstreamer.base.names import FORMAT
from upstreamer.patches.diff import GIT_START, Diff, parse_diff, without_prefixes
from upstreamer.patches.mail import Mail, split_mails
from upstreamer.patches.mail_body import UNTERMINATED, check_trailer, split_git_mail

FORMAT_HEADER = "X-Upstreamer-Format"
_MESSAGE_HEADER = "X-Upstreamer-Message"
_NOT_IN_A_HEADER = r"[\x00-\x08\n-\x1f\x85\u2028\u2029]"
# Message lines that `git am` would take for the end of the message get one more '>' when stored.
_AMBIGUOUS = r">*(?:From |---|diff -|Index: )"
# No diff program ends two lines of a file's header with a space.
_PADDED_HEADER = re.compile(
    rb"^(?:diff --git|---) .* \r?\n(?:index|new|old|deleted|similarity|\+\+\+) .* \r?$", re.M
)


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

    @property
    def unsquashed(self) -> str | None:
        """What to tell the user, if this commit was made to be squashed into another."""
        if not self.subject.startswith(("fixup! ", "squash! ", "amend! ")):
            return None
        return (
            f"{self.subject!r} is yet to be squashed: run `git rebase -i --autosquash pin` in "
            "the series' checkout, and export"
        )

    @property
    def git_date(self) -> str:
        """The date as GIT_AUTHOR_DATE takes it. Git knows none before 1970."""
        return f"@{max(0, int(self.date.timestamp()))} {self.date:%z}"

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
            f"{FORMAT_HEADER}: {FORMAT}\n{exact}\n" + (f"{body}\n" if body else "") + "---\n"
        )
        return mail.encode() + self.diff.text()


def parse_patches(data: bytes) -> list[Patch]:
    """The commits in a series' file: stored ones, or plain `git format-patch` output.

    Empty ones are included. Nothing is repaired, as it is on import. Raises ValueError.
    """
    refuse_other_files(data)
    return [
        read_stored(mail) if FORMAT_HEADER in mail.headers else _read_format_patch(mail)
        for mail in split_mails(without_added_returns(data))
    ]


def refuse_other_files(data: bytes) -> None:
    """Name what people save by mistake in place of a patch."""
    if not data.strip():
        raise ValueError("the file is empty")
    if re.match(rb"\s*(<\?xml[^>]*>\s*)?<(!doctype|html|head|body)", data, re.I):
        raise ValueError("this is an HTML web page, not a patch")
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd")):
        raise ValueError("this is a compressed file, not a patch: unpack it first")
    if b"\0" in data[:4]:
        raise ValueError("this is a binary file, not a patch")
    if _PADDED_HEADER.search(data):  # the added spaces cannot be told from a file's own
        raise ValueError(
            "its lines have gained trailing spaces, as when copied from a terminal: get the file"
        )


def without_added_returns(data: bytes) -> bytes:
    """Undo an editor's conversion to CRLF. Git never ends a patch's first line so."""
    return data.replace(b"\r\n", b"\n") if data.partition(b"\n")[0].endswith(b"\r") else data


def read_stored(mail: Mail) -> Patch:
    if (version := mail.literal(FORMAT_HEADER)) != str(FORMAT):
        raise ValueError(f"its format, {version}, needs a newer upstreamer")
    content = _terminated(mail.body)
    separator = re.search(rb"^---\n", content, re.M)
    if not separator:
        raise ValueError("the patch is truncated: it has no '---' line")
    diff, rest = parse_diff(content[separator.end() :].lstrip(b"\n"))
    check_trailer(rest)
    try:
        body = content[: separator.start()].decode(mail.charset).strip("\n")
    except (LookupError, UnicodeError):
        raise ValueError(f"its message is not in the encoding {mail.charset}") from None
    body = re.sub(rf"^>(?={_AMBIGUOUS})", "", body, flags=re.M)
    sender = re.fullmatch(r"(.*?)\s*<([^<>]*)>", mail.literal("From"))
    if not sender or not sender[1]:
        raise ValueError(f"the author must be 'Name <address>', not {mail.literal('From')!r}")
    # Only our own tag: any after it are the commit's.
    subject = re.sub(r"^\[[^]]*\bPATCH\b[^]]*\]\s*", "", mail.literal("Subject"))
    patch = checked(Patch(sender[1], sender[2], mail.date, subject, body, diff))
    return _with_verbatim(patch, mail.headers[_MESSAGE_HEADER])


def checked(patch: Patch) -> Patch:
    if not patch.subject or "\0" in patch.message + patch.author + patch.email:
        raise ValueError("the subject is empty, or the message holds a NUL character")
    return patch


def _read_format_patch(mail: Mail) -> Patch:
    if mail.is_encoded:
        raise ValueError("the mail is encoded, or has attachments")
    message, change = split_git_mail(_terminated(mail.body))
    if change.padded or not all(file.has_header(GIT_START) for file in change.files):
        raise ValueError("the patch is truncated, or its change is not a git diff")
    files = map(without_prefixes, change.files)
    (name, address), body = mail.author_and_body(message)
    return checked(Patch(name, address, mail.date, mail.subject, body, Diff(tuple(files))))


def _terminated(content: bytes) -> bytes:
    if content.rpartition(b"\n")[2].startswith(b"+"):
        raise ValueError(UNTERMINATED)
    return content if content.endswith(b"\n") else content + b"\n"


def _with_verbatim(patch: Patch, header: str | None) -> Patch:
    """Take the exact message from its header, unless someone has edited the readable one."""
    try:
        message = json.loads(header or "null")
    except (ValueError, RecursionError):
        return patch
    if not isinstance(message, str):
        return patch
    exact = Patch.of_commit(patch.author, patch.email, patch.date, message, patch.diff)
    return exact if (exact.subject, exact.body) == (patch.subject, patch.body) else patch
