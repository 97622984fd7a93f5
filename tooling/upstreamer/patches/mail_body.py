"""Splits the body of a mail that git wrote into its message and its change.

A diff that the message quotes stays in the message. A file that was cut short often still parses,
so `MailedDiff` records how its text ended, and whatever follows the diff is checked.
"""

import base64
import re
import zlib
from dataclasses import dataclass, replace

from upstreamer.patches.diff import GIT_START, Diff, FileDiff, first_line, parse_file, split_lines

UNTERMINATED = "the patch may be truncated: its last added line has no line end"
# What programs other than git print above a file's --- line.
LEAD_IN = rb"(?:diff -|Index: |={10}|RCS file: |retrieving revision |index [0-9a-f]+\.\.)"
DIFF_START = rb"(?:diff --git |(?:%s.*\n){0,6}--- .*\n\+\+\+ )" % LEAD_IN
LEFT_OUT = re.compile(rb"^(?:Only in .*: |Common subdirectories: ).*\n", re.M)
SIGNATURE = re.compile(rb"^-- ?\n.", re.M)
TRAILER = re.compile(
    rb"\s*(?:(?:Interdiff|Range-diff).*:\n(?:(?:[ \d-].*)?\n)*?)?"
    rb"(?:(?:base-commit|prerequisite-patch-id): \w+\n+)*(?P<signature>-- ?\n(?s:.*))?"
)
_UNREADABLE = {
    rb"(?:Binary files|Files|Symbolic links) .* differ$|Cannot display: file marked as a binary": (
        "a binary file or a link changes, but its bytes are not in the patch"
    ),
    rb"File .* is a .* while file .* is a |Submodule \S+ [0-9a-f]+\.\.": (
        "the diff names a change that it does not hold"
    ),
    rb"diff --(?:cc|combined) ": "this is the combined diff of a merge, which cannot be applied",
    rb"\*{15}(?: .*)?\n\*\*\* \d": "this is a context diff: make a unified one, with `diff -u`",
}
_USUAL_CONTEXT = 3


@dataclass(frozen=True)
class MailedDiff:
    """The diffs of one commit, with their paths as written."""

    files: tuple[FileDiff, ...] = ()
    open_ended: bool = False  # no text below it and no diffstat shows that it is whole
    unterminated: bool = False  # the last hunk's last line had no line end
    padded: bool = False  # the last hunk was short, and was filled with blank context lines
    notes: tuple[str, ...] = ()


def split_git_mail(body: bytes) -> tuple[bytes, MailedDiff]:
    """The message and the change. Only what git itself appends may follow the diff."""
    stat = find_diffstat(body)
    first = re.search(rb"(?m)^diff --git ", body) or re.search(rb"(?m)^Index: .*\n={10}", body)
    start = stat.end() if stat else first.start() if first else None
    if start is None:
        signature = SIGNATURE.search(body)
        if not signature or re.search(rb"(?m)^@@ -\d", body):
            raise ValueError("the patch is truncated, or its change is not a git diff")
        return body[: signature.start()], MailedDiff()
    # With no diffstat, a blank line is all that parts a quoted diff from the real one.
    change, rest = read_change(body[start:], gaps=stat is not None)
    if not check_trailer(rest):
        change = check_diffstat(change, stat)
    return message_in(body[:start], stat is not None), change


def read_change(data: bytes, *, gaps: bool) -> tuple[MailedDiff, bytes]:
    """The diffs at the start of `data`, and the rest. With `gaps`, blank lines may part them."""
    lines = split_lines(data if data.endswith(b"\n") else data + b"\n")
    files: list[FileDiff] = []
    notes: list[str] = []
    at = end = 0
    while at < len(lines):
        if re.match(rb"diff --git |--- .*\n\+\+\+ ", b"".join(lines[at : at + 2])):
            file, at = _parse_padded(lines, at)
            files.append(file)
            end = at
            continue
        refuse_unreadable(lines[at])
        if LEFT_OUT.match(lines[at]):
            notes += notes_on_missing_files(lines[at])
            end += end == at
        elif not (re.match(LEAD_IN, lines[at]) or (gaps and not lines[at].strip())):
            break
        at += 1
    if not files:
        raise ValueError("the patch is truncated or corrupt: its diff has a header but no change")
    rest, last = b"".join(lines[end:]), files[-1]
    unterminated = not rest and not data.endswith(b"\n")
    if not (rest or last.hunks or last.binary):
        # A header that ends the text must end with a line that can be a header's last.
        adds_or_removes = last.creates or last.deletes
        final = rb"index \w{7,}\.\.\w{7,}" if adds_or_removes else rb"new mode|\w+ to "
        if (unterminated or adds_or_removes) and not re.match(final, last.header[-1]):
            raise ValueError(f"the patch is truncated: {last.new_path} has a header but no change")
    unterminated = unterminated and bool(last.hunks) and not LEFT_OUT.match(lines[-1])
    padded = end > len(lines)
    return MailedDiff(tuple(files), not rest.strip(), unterminated, padded, tuple(notes)), rest


def _parse_padded(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    """Parse a file's diff. Trimming the end of a text takes blank context lines with it."""
    try:
        file, end = parse_file(lines, start)
    except ValueError:
        file, end = parse_file(lines + [b"\n"] * _USUAL_CONTEXT, start)
        above, below = file.hunks[-1].context
        if above == len(file.hunks[-1].lines) or below > max(above, _USUAL_CONTEXT):
            raise
    if file.binary and not _is_whole_binary(file.binary):
        raise ValueError(f"the patch is truncated or corrupt in the binary data of {file.new_path}")
    return file, end


def _is_whole_binary(binary: bytes) -> bool:
    """Whether each block unpacks to the size that it announces."""
    blocks = re.findall(rb"(?:literal|delta) (\d+)\n((?:.+\n)*)", binary)
    for size, rows in blocks:
        stream, unpacked = zlib.decompressobj(), 0
        try:
            for row in rows.split():  # a letter gives its length, and the rest is base 85
                length = row[0] - ord("A") + 1 if row[:1].isupper() else row[0] - ord("a") + 27
                unpacked += len(stream.decompress(base64.b85decode(row[1:])[:length]))
        except (ValueError, zlib.error):
            return False
        if not stream.eof or unpacked != int(size):
            return False
    return bool(blocks)


def refuse_unreadable(text: bytes) -> None:
    """Raise if the text announces a change that no unified diff holds."""
    for pattern, cause in _UNREADABLE.items():
        if line := re.search(rb"(?m)^(?:%s).*" % pattern, text):
            raise ValueError(f"{cause} ({first_line(line[0])})")


def notes_on_missing_files(text: bytes) -> tuple[str, ...]:
    return tuple(
        f"the diff does not hold a file that it names; `diff -N` would: {first_line(line)}"
        for line in re.findall(rb"(?m)^Only in .*: .*", text)
    )


def check_trailer(rest: bytes) -> bool:
    """Refuse what git would not put below a diff. Returns whether git's signature is there."""
    trailer = TRAILER.fullmatch(rest)
    if not trailer or re.search(rb"(?m)^(?:%s|@@ -\d)" % GIT_START, rest):
        raise unexpected_text(rest)
    return trailer["signature"] is not None


def unexpected_text(text: bytes) -> ValueError:
    return ValueError(
        f"the patch is truncated or corrupt: unexpected text in its diff: {first_line(text)}"
    )


def find_diffstat(text: bytes) -> re.Match[bytes] | None:
    """The totals of the last diffstat that has a diff below it. The match ends at that diff."""
    return last_match(rb"^ (\d+) files? changed(.*)\n(?: .*\n)*\n+(?=%s)" % DIFF_START, text)


def check_diffstat(change: MailedDiff, stat: re.Match[bytes] | None) -> MailedDiff:
    """Refuse a change with fewer files, lines or binaries than its diffstat announces."""
    if not stat:
        return change
    table = stat.string[: stat.start()].rpartition(b"---\n")[2]
    if (
        len({file.new_path for file in change.files}) < int(stat[1])
        or Diff(change.files).changed_lines < sum(map(int, re.findall(rb"\d+", stat[2])))
        or sum(bool(file.binary) for file in change.files) < len(re.findall(rb"\| +Bin \d", table))
    ):
        raise ValueError("the patch is truncated: it holds less than its diffstat announces")
    return replace(change, open_ended=False)


def message_in(above: bytes, has_diffstat: bool) -> bytes:
    """The text above a diff, without the `---` line and the diffstat."""
    second_mail = re.search(rb"(?m)^diff --git (?s:.*)^Subject: \[[^]\n]*PATCH", above)
    if second_mail and not re.search(rb"(?m)^From [0-9a-f]{40}", above):
        raise ValueError("it holds several mails with no 'From ' line between them")
    rule = last_match(rb"^---\n", above)
    if rule and (has_diffstat or not above[rule.end() :].strip()):
        return above[: rule.start()]
    if has_diffstat and (table := re.search(rb"(?m)^ \S.* \| +(?:\d|Bin)", above)):
        return above[: table.start()]
    return above


def last_match(pattern: bytes, text: bytes) -> re.Match[bytes] | None:
    return next(reversed(list(re.finditer(pattern, text, re.M))), None)
