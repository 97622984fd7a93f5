"""Finds the diff in a text that a person put together. It may be fenced, indented or quoted."""

import re
from dataclasses import replace
from itertools import accumulate

from upstreamer.patches import mail_body
from upstreamer.patches.diff import first_line, split_lines
from upstreamer.patches.mail_body import DIFF_START, SIGNATURE, MailedDiff, refuse_unreadable

_FENCE = re.compile(rb"([ \t>]*)(`{3,}|~{3,})([^`]*)")
_DIFF_WORDS = (b"diff -", b"Index: ", b"index ", b"@@", b"Only in ", b"literal ", b"delta ", b"\\")


def holds_diff(text: bytes) -> bool:
    return bool(re.search(rb"(?m)^[ \t>]*(?:diff --git |@@ -\d)", text))


def split_text(text: bytes, *, in_mail: bool = False) -> tuple[bytes, MailedDiff]:
    """The words above the diff, and the change, which is empty if there is no diff."""
    stat = mail_body.find_diffstat(text)
    rule = mail_body.last_match(rb"^---\n+(?=%s)" % DIFF_START, text)
    if rule and re.search(rb"(?m)^@@ -\d.*\n(?:[-+ \\].*\n)*\Z", text[: rule.start()]):
        rule = None  # right below a hunk, it is a removed line
    start = marker.end() if (marker := stat or rule) else _find_diff(text, in_mail)
    if start is None:
        refuse_unreadable(text)
        if re.search(rb"(?m)^[ \t>]*@@ -\d", text):
            raise ValueError("the patch is incomplete: no --- and +++ lines name its hunks' file")
        return text, MailedDiff()
    above, block, below = unwrap(text, start)
    if not in_mail:
        _check_above(above)
    change, rest = mail_body.read_change(block, gaps=True)
    _check_below(change, rest, below)
    if not SIGNATURE.search(rest):
        change = mail_body.check_diffstat(change, stat)
    notes = (*mail_body.notes_on_missing_files(above), *change.notes)
    change = replace(change, notes=notes, open_ended=change.open_ended and not below.strip())
    return mail_body.message_in(mail_body.LEFT_OUT.sub(b"", above), stat is not None), change


def unwrap(text: bytes, start: int) -> tuple[bytes, bytes, bytes]:
    """The text above the block at `start`, the block without indent or fence, and the rest."""
    above, lines = split_lines(text[:start]), split_lines(text[start:])
    indent = lines[0][: len(lines[0]) - len(lines[0].lstrip(b" \t>"))]
    end = len(lines)
    if (opened := _open_fences(above)[-1]) is not None:
        closing = [at for at, line in enumerate(lines) if _closes(line, above[opened], indent)]
        if not closing:
            raise ValueError("the patch is truncated: its code fence is never closed")
        # A mail's message may hold fences of its own, but a diff cannot.
        end = closing[-1] if lines[0][len(indent) :].startswith(b"From") else closing[0]
        del above[opened]
    block: list[bytes] = []
    for line in lines[:end]:
        if not line.startswith(indent) and not indent.startswith(line.rstrip()):
            break
        block.append(line[len(indent) :] if line.startswith(indent) else b"\n")
    return b"".join(above), b"".join(block), b"".join(lines[len(block) :])


def _find_diff(text: bytes, in_mail: bool) -> int | None:
    """The start of the first diff that is not set off as a quotation, or else the first that is."""
    for pattern in (rb"diff --git ", DIFF_START) if in_mail else (DIFF_START,):
        if plain := _unfenced(pattern, text):
            return plain.start()
    inset = re.search(rb"(?m)^([ \t>]*)(?:diff --git |--- .*\n\1\+\+\+ )", text)
    if not inset or (in_mail and b">" in inset[1]):  # a reply quotes the patch that it answers
        return None
    lead_in = rb"(?m)(?:^%s%s.*\n){0,6}\Z" % (re.escape(inset[1]), mail_body.LEAD_IN)
    return next(re.finditer(lead_in, text[: inset.start()])).start()


def _unfenced(pattern: bytes, text: bytes) -> re.Match[bytes] | None:
    """The first match at the start of a line that is in no code fence."""
    lines = split_lines(text)
    starts = accumulate(map(len, lines), initial=0)
    outside = {at for at, fence in zip(starts, _open_fences(lines), strict=True) if fence is None}
    matches = re.finditer(rb"(?m)^" + pattern, text)
    return next((match for match in matches if match.start() in outside), None)


def _open_fences(lines: list[bytes]) -> list[int | None]:
    """For each line, and for the end, the index of the line that opened the fence around it."""
    fences: list[int | None] = [None]
    for at, line in enumerate(lines):
        if (opened := fences[-1]) is None:
            fences.append(at if _FENCE.fullmatch(line) else None)
        else:
            fences.append(None if _closes(line, lines[opened], b"") else opened)
    return fences


def _closes(line: bytes, opening: bytes, indent: bytes) -> bool:
    first, last = _FENCE.fullmatch(opening), _FENCE.fullmatch(line)
    if not first or not last or last[3].strip():
        return False
    # One column further in, it is a context line of a Markdown file.
    return last[2].startswith(first[2]) and len(last[1]) <= max(len(first[1]), len(indent))


def _check_above(above: bytes) -> None:
    """Words may come before a diff, but nothing that could be a part of it."""
    refuse_unreadable(above)
    if _unfenced(rb"(?:diff --git |\+\+\+ )", above):
        raise ValueError("it holds two diffs with text between them: save each apart")
    if hunk := _unfenced(rb"@@ -.*", above):
        shown = first_line(hunk[0])
        raise ValueError(f"the patch is incomplete: no header names the file of {shown}")
    marks = {line[:1] for line in split_lines(above)[1:] if line.strip()}
    if b"+" in marks and marks <= {b" ", b"+", b"-", b"\\"}:
        raise ValueError("the patch is incomplete: it starts in the middle of a hunk")


def _check_below(change: MailedDiff, rest: bytes, below: bytes) -> None:
    """Words may follow a diff too. `rest` is what its block leaves over, and `below` is outside."""
    refuse_unreadable(rest + below)
    if holds_diff(rest + below) and not (
        b"Interdiff" in rest and mail_body.TRAILER.fullmatch(rest)
    ):
        raise ValueError(
            f"unexpected text between two diffs, {first_line(rest.strip() or below)}: if both "
            "belong to the change, remove it; otherwise remove the other diff"
        )
    # What ends an indented block may be a line of the diff that lost its indent.
    text = rest if rest.strip() or _FENCE.fullmatch(below.partition(b"\n")[0]) else rest + below
    if not text.strip() or SIGNATURE.match(text.lstrip(b"\n")):
        return
    line, last = next(filter(bytes.strip, text.split(b"\n"))), change.files[-1]
    # Right below an added line or a header, words may be its wrapped end.
    may_go_on = not last.binary and (not last.hunks or last.hunks[-1].lines[-1].startswith(b"+"))
    if (
        (may_go_on and text.startswith(line))
        or line.startswith((b"+", b"-", b" ", *_DIFF_WORDS))
        or any(word.startswith(line) for word in _DIFF_WORDS)
    ):
        raise mail_body.unexpected_text(line)
