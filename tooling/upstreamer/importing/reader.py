"""Turns a mailbox, a log or a bare diff into drafts of commits, in the order in which they apply.

All of it raises ValueError. The `notes` that are passed around gain what was left out or assumed.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from pathlib import PurePosixPath

from upstreamer.importing.free_text import holds_diff, split_text, unwrap
from upstreamer.importing.transport import MailPart, as_written, parts_of
from upstreamer.patches import mail as mails
from upstreamer.patches import patch as stored
from upstreamer.patches.diff import first_line
from upstreamer.patches.mail import GIT_SEPARATOR, Mail, decode, parse_author, parse_date
from upstreamer.patches.mail_body import (
    SIGNATURE,
    MailedDiff,
    find_diffstat,
    refuse_unreadable,
    split_git_mail,
)

_COMMIT = rb"commit [0-9a-f]{7,64}\b.*\n"
_LOG_ENTRY = re.compile(
    _COMMIT + rb"(?P<head>(?:.+\n)+)(?:\n(?P<message>(?:    .*\n|\n)*)|\Z)(?P<rest>(?s:.*))"
)
_MAIL_OR_LOG = re.compile(
    rb"(?m)^([ \t>]*)(?:%s\1From: |%s\1(?:Author:|Merge:|tree|gpg:|Good|No signature)\s)"
    % (GIT_SEPARATOR, _COMMIT)
)
_SCISSORS = re.compile(rb"(?m)^ *-[- ]*(?:>8|8<) *-[->8< ]*\n+")
_DEP3_FIELDS = ("description", "subject", "author", "from", "last-update", "date")


@dataclass(frozen=True)
class Draft:
    """A commit as its source gave it, before it is fitted to a tree."""

    change: MailedDiff
    subject: str = ""
    body: str = ""
    author: tuple[str, str] | None = None  # name and address
    date: datetime | None = None
    verbatim: str | None = None
    number: tuple[int, int] | None = None  # from [PATCH 2/3]

    @classmethod
    def of(cls, patch: stored.Patch) -> "Draft":
        files = tuple(
            replace(file, old_path=f"a/{file.old_path}", new_path=f"b/{file.new_path}")
            for file in patch.diff.files
        )
        author = patch.author, patch.email
        return cls(MailedDiff(files), patch.subject, patch.body, author, patch.date, patch.verbatim)


def read_drafts(data: bytes, notes: list[str]) -> list[Draft]:
    """The commits in a file of any known kind, empty ones included."""
    stored.refuse_other_files(data)
    # A stored message keeps every byte, even where it quotes a diff with carriage returns.
    is_stored = f"\n{stored.FORMAT_HEADER}:".encode() in data
    data = stored.without_added_returns(data) if is_stored else as_written(data)
    if mails.is_mail(data):
        return _read_mailbox(mails.split_mails(data), notes)
    if (start := _MAIL_OR_LOG.search(data)) and not holds_diff(data[: start.start()]):
        _, block, below = unwrap(data, start.start())
        if holds_diff(block) and holds_diff(below):
            raise ValueError("it holds several patches with text between them: save each apart")
        if not holds_diff(below):  # or else the commit is only quoted, above the diff
            return read_drafts(block, notes) if mails.is_mail(block) else _read_log(block, notes)
    return [_read_bare_diff(data)]


def title_from(file_name: str) -> str:
    stem = re.sub(r"(?:\.(?:patch|diff|txt))+$", "", PurePosixPath(file_name).name)
    words = " ".join(re.split(r"[-_\s]+", re.sub(r"^\d+[-_]", "", stem))).strip()
    return decode((words[:1].upper() + words[1:]).encode(errors="surrogateescape"))


# A diff by itself, below a title, or below Debian's DEP-3 fields


def _read_bare_diff(data: bytes) -> Draft:
    words, change = split_text(data)
    if not change.files:
        raise ValueError("this is not a patch, or it is truncated: it holds no diff")
    # A command that was copied along with its output is no title.
    words = re.sub(rb"(?m)^\$ .*\bdiff\b.*\n\Z", b"", words).lstrip()
    head = mails.HEAD.match(words)
    if not head or not re.search(rb"(?im)^(?:description|subject|author|from):", head[0]):
        title, _, body = decode(words).partition("\n")
        return Draft(change, re.sub(r"^#+ ", "", title).strip(), body.strip("\n").rstrip())
    fields, below = mails.parse_headers(head[0]), decode(words[head.end() :])
    description = str(fields["Description"] or fields["Subject"] or "")
    # In a field that goes on, each line starts with a space, and a lone dot is an empty line.
    description = re.sub(r"(?m)^[ \t](?:\.$)?", "", description).strip()
    title, _, more = (description or below.strip()).partition("\n")
    authors = [*fields.get_all("Author", []), *fields.get_all("From", [])]
    trailers = [f"Co-authored-by: {author}" for author in authors[1:]]
    trailers += [
        f"{key}: {text}" for key, text in fields.items() if key.lower() not in _DEP3_FIELDS
    ]
    paragraphs = filter(str.strip, (more, below if description else "", "\n".join(trailers)))
    return Draft(
        change,
        mails.without_mail_tags(title.strip()),
        "\n\n".join(paragraph.strip("\n") for paragraph in paragraphs),
        parse_author(" ".join(authors[0].split())) if authors else None,
        parse_date(str(fields["Date"] or fields["Last-Update"] or "")),
    )


# The output of `git show` and `git log --patch`


def parse_ident(ident: str) -> tuple[tuple[str, str], datetime]:
    """An author and date as a commit object holds them."""
    parts = re.fullmatch(r"(.*>) +(-?\d+) ([-+])(\d\d)(\d\d)", ident)
    if not parts:
        raise ValueError(f"{ident!r} is not an author and a date")
    offset = timedelta(hours=int(parts[4]), minutes=int(parts[5])) * int(f"{parts[3]}1")
    try:
        date = datetime.fromtimestamp(int(parts[2]), timezone(offset))
    except (ValueError, OverflowError, OSError):
        date = datetime.fromtimestamp(0, UTC)
    return parse_author(parts[1]), date


def _read_log(data: bytes, notes: list[str]) -> list[Draft]:
    entries = re.split(rb"(?m)^(?=%s)" % _COMMIT, data)[1:]
    drafts = [_read_log_entry(entry, is_last=entry is entries[-1]) for entry in entries]
    # The order shows best in one commit's result being the next one's base, and else in the dates.
    forward, backward = _chained_files(drafts), _chained_files(drafts[::-1])
    dates = [draft.date for draft in drafts if draft.date]
    rising = len(set(dates)) > 1 and all(first <= second for first, second in pairwise(dates))
    if len(drafts) == 1 or forward > backward or (forward == backward and rising):
        return drafts
    notes.append("took the log's commits from the bottom up, as it lists the newest first")
    return drafts[::-1]


def _chained_files(drafts: list[Draft]) -> int:
    """How many diffs start from the blob that the previous diff of their file made."""
    latest: dict[str, str | None] = {}
    count = 0
    for file in (file for draft in drafts for file in draft.change.files):
        old, new = (path.split("/", 1)[-1] for path in (file.old_path, file.new_path))
        count += file.old_blob is not None and latest.get(old) == file.old_blob
        latest[new] = file.new_blob
    return count


def _read_log_entry(text: bytes, *, is_last: bool) -> Draft:
    entry = _LOG_ENTRY.fullmatch(text)
    if not entry:
        raise ValueError(f"the log is truncated or corrupt below {first_line(text)}")
    if re.search(rb"(?m)^Merge: |^parent .*\nparent ", entry["head"]):
        raise ValueError(f"{first_line(text)} is a merge, which cannot be one patch")
    rest = re.sub(rb"\A(?:Notes.*:\n(?:    .*\n|\n)*)+", b"", entry["rest"])
    refuse_unreadable(rest)
    change = split_git_mail(rest)[1] if rest.strip() else MailedDiff()
    if is_last and not change.files:
        raise ValueError("the log is truncated, or was made without --patch: no diff ends it")
    change = replace(change, open_ended=change.open_ended and is_last)
    message = decode(re.sub(rb"(?m)^    ", b"", entry["message"] or b"")).strip("\n")
    subject, _, body = message.partition("\n\n")
    subject = subject.replace("\n", " ")
    fields = dict(re.findall(r"(?m)^(\w+):? +(.*)", decode(entry["head"])))
    if "author" in fields:  # --format=raw
        return Draft(change, subject, body, *parse_ident(fields["author"]))
    author = parse_author(fields["Author"]) if "Author" in fields else None
    date = parse_date(fields.get("AuthorDate") or fields.get("Date", ""))
    return Draft(change, subject, body, author, date)


# Mails


def _read_mailbox(mailbox: list[Mail], notes: list[str]) -> list[Draft]:
    only_replies = all(mail.is_reply for mail in mailbox)
    kept = []
    for mail in mailbox:
        if mail.is_reply and not only_replies:
            notes.append(f"left out the reply {mail.subject!r}")
        elif mail.number and not (mail.number[0] or mail.is_reply or find_diffstat(mail.body)):
            notes.append(f"left out the cover letter {mail.subject!r}")
        else:
            kept.append(mail)
    # Git gives all the mails of a series a diffstat, or none. A series is known by its size.
    with_diffstat = {mail.number[1] for mail in kept if mail.number and find_diffstat(mail.body)}
    drafts = []
    for mail in _in_order(kept):
        if stored.FORMAT_HEADER in mail.headers:
            drafts.append(Draft.of(stored.read_stored(mail)))
        else:
            expects_diffstat = bool(mail.number and mail.number[1] in with_diffstat)
            drafts += _read_mail(mail, notes, mail is mailbox[-1], expects_diffstat)
    return drafts


def _in_order(mailbox: list[Mail]) -> list[Mail]:
    """Sort one numbered series. Mails arrive in any order, unless git wrote the file."""
    numbers = [mail.number for mail in mailbox if mail.number]
    if any(mail.by_git for mail in mailbox) or len(numbers) < len(mailbox):
        return mailbox
    if len(set(numbers)) < len(numbers):
        raise ValueError("two mails have the same number: keep one version of the series")
    if len({total for _, total in numbers}) > 1:
        return mailbox
    return sorted(mailbox, key=lambda mail: mail.number or (0, 0))


def _read_mail(mail: Mail, notes: list[str], is_last: bool, expects_diffstat: bool) -> list[Draft]:
    parts = parts_of(mail)
    text = parts.pop(0) if parts and not parts[0].file_name else MailPart(b"")
    attached = [
        part
        for part in parts
        if holds_diff(part.data) or (part.file_name or "").endswith((".patch", ".diff"))
    ]
    if len(attached) == 1 and re.match(rb"\s*(?:diff |--- |Index: )", attached[0].data):
        message, change = _split_attached_diff(text.data, attached[0].data)
    elif attached:
        return _read_attachments(mail, text, attached, notes)
    elif not mail.by_git and (inner := _enclosed_mail(mail, text.data)):
        return read_drafts(inner, notes)
    else:
        message, change = _split_inline_diff(mail, text.data, is_last, expects_diffstat)
        if re.search(rb"(?m)^" + GIT_SEPARATOR, message):
            notes.append(f"took a mail inside {mail.subject!r} for a part of its message")
    if holds_diff(message):
        note = "a diff in the message stays there, and is not applied"
        change = replace(change, notes=(*change.notes, note))
    if re.search(rb"(?m)^---$", message):
        note = "the text below `---` stays in the message; if it is only for reviewers, remove it"
        change = replace(change, notes=(*change.notes, note))
    author, body = mail.author_and_body(message, text.charset)
    return [Draft(change, mail.subject, body, author, mail.date, number=mail.number)]


def _enclosed_mail(mail: Mail, text: bytes) -> bytes | None:
    """A mail that was pasted into this one's text, perhaps below a scissors line."""

    def completed(inner: bytes) -> bytes | None:
        """Add the outer From and Date lines, which count where the inner mail has none."""
        head = mails.HEAD.match(inner)
        if not head or not re.search(rb"(?m)^Subject:", head[0]):
            return None
        outer = re.findall(rb"(?m)^(?=From:|Date:)" + mails.FIELD, mail.head)
        return b"".join([head[0], *outer, inner[head.end() :]])

    if (scissors := _SCISSORS.search(text)) and (below := completed(text[scissors.end() :])):
        return below
    if re.search(rb"(?m)^%sFrom: " % GIT_SEPARATOR, text):
        return text
    return (completed(text) or text) if mails.is_mail(text) else None


def _split_inline_diff(
    mail: Mail, text: bytes, is_last: bool, expects_diffstat: bool
) -> tuple[bytes, MailedDiff]:
    announces_diff = re.search(rb"(?m)^ \d+ files? changed|^---\n\s*diff ", text)
    is_whole = not is_last or SIGNATURE.search(text)
    if not mail.by_git:
        message, change = split_text(text, in_mail=True)
        if not change.files and (announces_diff or not is_whole):
            raise ValueError(f"the mail {mail.subject!r} is truncated, or holds no patch")
    elif not announces_diff and (expects_diffstat or not holds_diff(text)):
        # This is an empty commit, and any diff in it is a quoted one.
        if not is_whole:
            raise ValueError(
                f"the patch is truncated in {mail.subject!r}, or ends with an empty commit and "
                "no signature: if so, remove that mail"
            )
        refuse_unreadable(text)
        message, change = text, MailedDiff()
    else:
        message, change = split_git_mail(text)
        if not announces_diff and not is_whole:
            note = "it has no diffstat or signature: check that it was not cut below a quoted diff"
            change = replace(change, notes=(*change.notes, note))
    return message, replace(change, open_ended=change.open_ended and is_last)


def _split_attached_diff(words: bytes, diff: bytes) -> tuple[bytes, MailedDiff]:
    """`format-patch --attach` puts the message and diffstat in one part, the diff in the next."""
    words = words.rstrip(b"\n") + b"\n"
    if re.search(rb"(?m)^ \d+ files? changed.*\n(?: .*\n)*\Z", words):
        return split_text(words + b"\n" + diff.lstrip(b"\n"), in_mail=True)
    return re.split(rb"(?m)^-- \n", words)[0], split_text(diff)[1]


def _read_attachments(
    mail: Mail, text: MailPart, attached: list[MailPart], notes: list[str]
) -> list[Draft]:
    if holds_diff(text.data):
        notes.append(f"took the attachments of {mail.subject!r}, not the diff in its text")
    sender, _ = mail.author_and_body(b"")
    return [
        replace(
            draft,
            subject=draft.subject or title_from(part.file_name or "") or mail.subject,
            author=draft.author or sender,
            date=draft.date or mail.date,
        )
        for part in attached
        for draft in read_drafts(part.data, notes)
    ]
