"""From a file of any known kind to its commits, in the order in which they apply."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from upstreamer.model.foreign import diffs, layout, log, plain, saved
from upstreamer.model.foreign.draft import Change, Draft
from upstreamer.model.foreign.mail import GIT_SEPARATOR, Mail, Part, is_mail, split_mails
from upstreamer.model.patch import FORMAT_HEADER, Patch, read_stored

_EMBEDDED = re.compile(
    rb"^([ \t>]*)(?:%s\1From: |%s\1(?:Author:|Merge:|tree|gpg:|Good|No signature)\s)"
    % (GIT_SEPARATOR, log.COMMIT),
    re.M,
)
_SCISSORS = re.compile(rb"^ *-[- ]*(?:>8|8<) *-[->8< ]*\n+", re.M)


@dataclass
class Reading:
    drafts: list[Draft] = field(default_factory=list)  # empty commits included
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Reading") -> None:
        self.drafts += other.drafts
        self.notes += other.notes


def read_drafts(data: bytes) -> Reading:
    saved.refuse_other_files(data)
    # A stored message keeps every byte, even where it quotes a diff with carriage returns.
    stored = f"\n{FORMAT_HEADER}:".encode() in data
    data = saved.without_added_returns(data) if stored else saved.as_written(data)
    if is_mail(data):
        return _read_mailbox(split_mails(data))
    if (found := _EMBEDDED.search(data)) and not layout.holds_diff(data[: found.start()]):
        _, block, below = layout.unwrap(data, found.start())
        if layout.holds_diff(block) and layout.holds_diff(below):
            raise ValueError("it holds several patches with text between them: save each apart")
        if not layout.holds_diff(below):  # or else the commit is only quoted, above the diff
            return read_drafts(block) if is_mail(block) else Reading(*log.read_log(block))
    return Reading([plain.read_plain(data)])


def draft_of(patch: Patch) -> Draft:
    files = tuple(
        replace(file, old_path=f"a/{file.old_path}", new_path=f"b/{file.new_path}")
        for file in patch.diff.files
    )
    author = patch.author, patch.email
    return Draft(Change(files), patch.subject, patch.body, author, patch.date, patch.verbatim)


def title_from(file_name: str) -> str:
    stem = re.sub(r"(?:\.(?:patch|diff|txt))+$", "", PurePosixPath(file_name).name)
    words = " ".join(re.split(r"[-_\s]+", re.sub(r"^\d+[-_]", "", stem))).strip()
    return saved.decode((words[:1].upper() + words[1:]).encode(errors="surrogateescape"))


def _read_mailbox(mails: list[Mail]) -> Reading:
    reading = Reading()
    patches = []
    for mail in mails:
        zeroth = mail.number and mail.number[0] == 0 and not mail.is_reply
        if zeroth and not layout.has_stat(mail.content):
            reading.notes.append(f"left out the cover letter {mail.subject!r}")
        elif mail.is_reply and not all(each.is_reply for each in mails):
            reading.notes.append(f"left out the reply {mail.subject!r}")
        else:
            patches.append(mail)
    with_stat = {
        mail.number[1] for mail in patches if mail.number and layout.has_stat(mail.content)
    }
    for mail in _in_order(patches):
        if FORMAT_HEADER in mail.headers:
            reading.drafts.append(draft_of(read_stored(mail)))
        else:
            stat_expected = bool(mail.number and mail.number[1] in with_stat)
            reading.add(_read_mail(mail, last=mail is mails[-1], stat_expected=stat_expected))
    return reading


def _in_order(mails: list[Mail]) -> list[Mail]:
    """Mails arrive in any order, unless git wrote the file."""
    numbers = [mail.number for mail in mails if mail.number]
    if any(mail.by_git for mail in mails) or len(numbers) < len(mails):
        return mails
    if len(set(numbers)) < len(numbers):
        raise ValueError("two mails have the same number: keep one version of the series")
    if len({total for _, total in numbers}) > 1:
        return mails
    return sorted(mails, key=lambda mail: mail.number or (0, 0))


def _read_mail(mail: Mail, *, last: bool, stat_expected: bool) -> Reading:
    text, *others = mail.parts() or [Part(b"")]
    if text.name:
        text, others = Part(b""), [text, *others]
    attached = [
        part
        for part in others
        if layout.holds_diff(part.data) or (part.name or "").endswith((".patch", ".diff"))
    ]
    # As `format-patch --attach` writes it: the words in one part, and the diff in the next.
    if len(attached) == 1 and re.match(rb"\s*(?:diff |--- |Index: )", attached[0].data):
        return Reading([_with_attached_diff(mail, text, attached[0])])
    if attached:
        return _read_attachments(mail, text, attached)
    content = text.data
    if not mail.by_git:
        scissors = _SCISSORS.search(content)
        if scissors and (inner := mail.enclosed(content[scissors.end() :])):
            return read_drafts(inner)
        if re.search(rb"^%sFrom: " % GIT_SEPARATOR, content, re.M):
            return read_drafts(content)
        if is_mail(content):
            return read_drafts(mail.enclosed(content) or content)
    message, change = _split(mail, content, last=last, stat_expected=stat_expected)
    if not last:
        change = replace(change, end="closed")
    reading = Reading([_draft(mail, message, text.charset, change)])
    if re.search(rb"^" + GIT_SEPARATOR, message, re.M):
        reading.notes.append(f"took a mail inside {mail.subject!r} for a part of its message")
    return reading


def _split(mail: Mail, content: bytes, *, last: bool, stat_expected: bool) -> tuple[bytes, Change]:
    announced = re.search(rb"^ \d+ files? changed|^---\n\s*diff ", content, re.M)
    ended = not last or layout.is_signed(content)
    if not mail.by_git:
        message, change = layout.split_text(content, mail=True)
        if not change.files and (announced or not ended):
            raise ValueError(f"the mail {mail.subject!r} is truncated, or holds no patch")
        return message, change
    # Git gives all the mails of a series a diffstat, or none, so a diff here is a quoted one.
    if not announced and (stat_expected or not layout.holds_diff(content)):
        if not ended:
            raise ValueError(
                f"the patch is truncated in {mail.subject!r}, or ends with an empty commit and "
                "no signature: if so, remove that mail"
            )
        diffs.refuse_unreadable(content)
        return content, Change()
    message, change = layout.split_git_mail(content)
    if not announced and not ended:
        note = "it has no diffstat or signature: check that it was not cut below a quoted diff"
        change = replace(change, notes=(*change.notes, note))
    return message, change


def _with_attached_diff(mail: Mail, text: Part, diff: Part) -> Draft:
    words = text.data.rstrip(b"\n") + b"\n"
    if re.search(rb"^ \d+ files? changed.*\n(?: .*\n)*\Z", words, re.M):
        message, change = layout.split_text(words + b"\n" + diff.data.lstrip(b"\n"), mail=True)
    else:
        message, change = re.split(rb"(?m)^-- \n", words)[0], layout.split_text(diff.data)[1]
    return _draft(mail, message, text.charset, change)


def _read_attachments(mail: Mail, text: Part, attached: list[Part]) -> Reading:
    reading = Reading()
    if layout.holds_diff(text.data):
        reading.notes.append(f"took the attachments of {mail.subject!r}, not the diff in its text")
    author, _ = mail.author_and_body(b"")
    for part in attached:
        inner = read_drafts(part.data)
        inner.drafts = [
            replace(
                draft,
                subject=draft.subject or title_from(part.name or "") or mail.subject,
                author=draft.author or author,
                date=draft.date or mail.date,
            )
            for draft in inner.drafts
        ]
        reading.add(inner)
    return reading


def _draft(mail: Mail, message: bytes, charset: str, change: Change) -> Draft:
    author, body = mail.author_and_body(message, charset)
    if layout.holds_diff(message):
        note = "a diff in the message stays there, and is not applied"
        change = replace(change, notes=(*change.notes, note))
    return Draft(change, mail.subject, body, author, mail.date, number=mail.number)
