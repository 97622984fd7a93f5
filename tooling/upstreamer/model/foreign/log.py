"""The output of `git show` and `git log --patch`."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise

from upstreamer.model.foreign import diffs, layout, saved
from upstreamer.model.foreign.draft import Change, Draft
from upstreamer.model.foreign.mail import parse_author, parse_date

COMMIT = rb"commit [0-9a-f]{7,64}\b.*\n"
_ENTRY = re.compile(
    COMMIT + rb"(?P<head>(?:.+\n)+)(?:\n(?P<message>(?:    .*\n|\n)*)|\Z)(?P<rest>(?s:.*))"
)


def read_log(data: bytes) -> tuple[list[Draft], list[str]]:
    """The commits, oldest first."""
    entries = re.split(rb"(?m)^(?=%s)" % COMMIT, data)[1:]
    drafts = [_entry(entry, last=at == len(entries)) for at, entry in enumerate(entries, 1)]
    if len(drafts) == 1 or _oldest_first(drafts):
        return drafts, []
    return drafts[::-1], ["took the log's commits from the bottom up, as it lists the newest first"]


def parse_ident(ident: str) -> tuple[tuple[str, str], datetime]:
    """An author and date as a commit object holds them."""
    found = re.fullmatch(r"(.*>) +(-?\d+) ([-+])(\d\d)(\d\d)", ident)
    if not found:
        raise ValueError(f"{ident!r} is not an author and a date")
    offset = timedelta(hours=int(found[4]), minutes=int(found[5])) * int(f"{found[3]}1")
    try:
        date = datetime.fromtimestamp(int(found[2]), timezone(offset))
    except (ValueError, OverflowError, OSError):
        date = datetime.fromtimestamp(0, UTC)
    return parse_author(found[1]), date


def _entry(text: bytes, last: bool) -> Draft:
    entry = _ENTRY.fullmatch(text)
    if not entry:
        raise ValueError(f"the log is truncated or corrupt below {diffs.shown(text)}")
    head = saved.decode(entry["head"])
    if re.search(r"^Merge: |^parent .*\nparent ", head, re.M):
        raise ValueError(f"{diffs.shown(text)} is a merge, which cannot be one patch")
    change = _change(entry["rest"])
    if last and not change.files:
        raise ValueError("the log is truncated, or was made without --patch: no diff ends it")
    message = saved.decode(re.sub(rb"(?m)^    ", b"", entry["message"] or b"")).strip("\n")
    subject, _, body = message.partition("\n\n")
    draft = Draft(change if last else replace(change, end="closed"), " ".join(subject.split("\n")))
    fields = dict(re.findall(r"^(\w+):? +(.*)", head, re.M))
    if "author" in fields:
        author, date = parse_ident(fields["author"])
        return replace(draft, body=body, author=author, date=date)
    written = parse_date(fields.get("AuthorDate") or fields.get("Date", ""))
    named = parse_author(fields["Author"]) if "Author" in fields else None
    return replace(draft, body=body, author=named, date=written)


def _change(rest: bytes) -> Change:
    rest = re.sub(rb"\A(?:Notes.*:\n(?:    .*\n|\n)*)+", b"", rest)
    if not rest.strip():
        return Change()
    diffs.refuse_unreadable(rest)
    return layout.split_git_mail(rest)[1]


def _oldest_first(drafts: list[Draft]) -> bool:
    """As from `--reverse`. One commit's result being the next one's base shows the order best."""
    forward, backward = _links(drafts), _links(drafts[::-1])
    if forward != backward:
        return forward > backward
    dates = [draft.date for draft in drafts if draft.date]
    return len(set(dates)) > 1 and all(first <= second for first, second in pairwise(dates))


def _links(drafts: list[Draft]) -> int:
    latest: dict[str, str | None] = {}
    links = 0
    for file in (file for draft in drafts for file in draft.change.files):
        old, new = (path.split("/", 1)[-1] for path in (file.old_path, file.new_path))
        links += file.old_blob is not None and latest.get(old) == file.old_blob
        latest[new] = file.new_blob
    return links
