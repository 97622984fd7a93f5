"""Telling a change from the words around it. A diff that the words quote stays with them."""

import re
from dataclasses import replace
from itertools import accumulate

from upstreamer.model.diff import Diff, split_lines
from upstreamer.model.foreign import diffs
from upstreamer.model.foreign.draft import Change

_START = rb"(?:diff --git |(?:%s.*\n){0,6}--- .*\n\+\+\+ )" % diffs.LEAD_IN
_STAT = rb"^ (\d+) files? changed(.*)\n(?: .*\n)*\n+(?=%s)" % _START
_INSET_START = re.compile(rb"^([ \t>]*)(?:diff --git |--- .*\n\1\+\+\+ )", re.M)
_ANY_DIFF = re.compile(rb"^[ \t>]*(?:diff --git |@@ -\d)", re.M)
_FENCE = re.compile(rb"([ \t>]*)(`{3,}|~{3,})([^`]*)")
_SIGNATURE = re.compile(rb"^-- ?\n.", re.M)
_TRAILER = re.compile(
    rb"\s*(?:(?:Interdiff|Range-diff).*:\n(?:(?:[ \d-].*)?\n)*?)?"
    rb"(?:(?:base-commit|prerequisite-patch-id): \w+\n+)*(?P<signed>-- ?\n(?s:.*))?"
)
_DIFF_WORDS = (b"diff -", b"Index: ", b"index ", b"@@", b"Only in ", b"literal ", b"delta ", b"\\")


def holds_diff(text: bytes) -> bool:
    return bool(_ANY_DIFF.search(text))


def has_stat(text: bytes) -> bool:
    return _last(_STAT, text) is not None


def is_signed(text: bytes) -> bool:
    return bool(_SIGNATURE.search(text))


def split_git_mail(content: bytes) -> tuple[bytes, Change]:
    """The message and change in a mail that git wrote, where nothing else may follow the diff."""
    stat = _last(_STAT, content)
    first = re.search(rb"^(?:diff --git |Index: .*\n={10})", content, re.M)
    first = re.search(rb"^diff --git ", content, re.M) or first
    if stat:
        start = stat.end()
    elif first:
        start = first.start()
    else:
        signature = _SIGNATURE.search(content)
        if not signature or re.search(rb"^@@ -\d", content, re.M):
            raise ValueError("the patch is truncated, or its change is not a git diff")
        return content[: signature.start()], Change()
    # With no diffstat, a blank line is all that parts a quoted diff from the real one.
    change, rest = diffs.read_diffs(content[start:], gaps=stat is not None)
    if not check_trailer(rest):
        change = _counted(change, stat)
    return _message(content[:start], stat is not None), change


def split_text(text: bytes, *, mail: bool = False) -> tuple[bytes, Change]:
    """The same for what a person put together. The diff may be fenced, indented or quoted."""
    stat = _last(_STAT, text)
    rule = _last(rb"^---\n+(?=%s)" % _START, text)
    # A rule right below a hunk is a removed line.
    if rule and re.search(rb"^@@ -\d.*\n(?:[-+ \\].*\n)*\Z", text[: rule.start()], re.M):
        rule = None
    marked = stat or rule
    start = marked.end() if marked else _find_diff(text, mail)
    if start is None:
        diffs.refuse_unreadable(text)
        if re.search(rb"^[ \t>]*@@ -\d", text, re.M):
            raise ValueError("the patch is incomplete: no --- and +++ lines name its hunks' file")
        return text, Change()
    above, block, below = unwrap(text, start)
    if not mail:
        _check_above(above)
    change, rest = diffs.read_diffs(block, gaps=True)
    _check_below(change, rest, below)
    if not is_signed(rest):
        change = _counted(change, stat)
    notes = (*diffs.notes_on_missing_files(above), *change.notes)
    above = re.sub(rb"(?m)^(?:Only in .*: |Common subdirectories: ).*\n", b"", above)
    change = replace(change, notes=notes, end="closed" if below.strip() else change.end)
    return _message(above, stat is not None), change


def unwrap(text: bytes, start: int) -> tuple[bytes, bytes, bytes]:
    """The text above the block at `start`, the block without indent or fence, and the rest."""
    above, lines = split_lines(text[:start]), split_lines(text[start:])
    indent = lines[0][: len(lines[0]) - len(lines[0].lstrip(b" \t>"))]
    end = len(lines)
    if (opened := _fences(above)[-1]) is not None:
        closing = [at for at, line in enumerate(lines) if _closes(line, above[opened], indent)]
        if not closing:
            raise ValueError("the patch is truncated: its code fence is never closed")
        # A mail's message may hold fences of its own, but a diff cannot.
        end = closing[-1] if lines[0][len(indent) :].startswith(b"From") else closing[0]
        del above[opened]
    block: list[bytes] = []
    for line in lines[:end]:
        if line.startswith(indent):
            block.append(line[len(indent) :])
        elif indent.startswith(line.rstrip()):
            block.append(b"\n")
        else:
            break
    return b"".join(above), b"".join(block), b"".join(lines[len(block) :])


def check_trailer(rest: bytes) -> bool:
    """Whether git's signature is in what follows a diff. Refuses what git would not put there."""
    trailer = _TRAILER.fullmatch(rest)
    if not trailer or re.search(rb"^(diff --git |@@ -\d)", rest, re.M):
        raise _unexpected(rest)
    return trailer["signed"] is not None


def _find_diff(text: bytes, mail: bool) -> int | None:
    """The first diff that is not set off as a quotation, or else the first that is."""
    for pattern in (rb"diff --git ", _START) if mail else (_START,):
        if found := _unfenced(rb"^" + pattern, text):
            return found.start()
    inset = _INSET_START.search(text)
    if not inset or (mail and b">" in inset[1]):
        return None
    lead_in = rb"(?:^%s%s.*\n){0,6}\Z" % (re.escape(inset[1]), diffs.LEAD_IN)
    return next(re.finditer(lead_in, text[: inset.start()], re.M)).start()


def _unfenced(pattern: bytes, text: bytes) -> re.Match[bytes] | None:
    lines = split_lines(text)
    starts = accumulate(map(len, lines), initial=0)
    outside = {at for at, fence in zip(starts, _fences(lines), strict=True) if fence is None}
    return next(
        (each for each in re.finditer(pattern, text, re.M) if each.start() in outside), None
    )


def _fences(lines: list[bytes]) -> list[int | None]:
    """Above each line, and below the last: the line that opened the fence there, if any."""
    states: list[int | None] = [None]
    for at, line in enumerate(lines):
        if (opened := states[-1]) is None:
            states.append(at if _FENCE.fullmatch(line) else None)
        else:
            states.append(None if _closes(line, lines[opened], b"") else opened)
    return states


def _closes(line: bytes, opening: bytes, indent: bytes) -> bool:
    first, last = _FENCE.fullmatch(opening), _FENCE.fullmatch(line)
    if not first or not last or last[3].strip():
        return False
    # One column further in, it is a context line of a Markdown file.
    return last[2].startswith(first[2]) and len(last[1]) <= max(len(first[1]), len(indent))


def _check_above(above: bytes) -> None:
    diffs.refuse_unreadable(above)
    if _unfenced(rb"^(?:diff --git |\+\+\+ )", above):
        raise ValueError("it holds two diffs with text between them: save each apart")
    if hunk := _unfenced(rb"^@@ -.*", above):
        raise ValueError(
            f"the patch is incomplete: no header names the file of {diffs.shown(hunk[0])}"
        )
    lines = split_lines(above)
    marks = {line[:1] for line in lines[1:] if line.strip()}
    if b"+" in marks and marks <= {b" ", b"+", b"-", b"\\"}:
        raise ValueError("the patch is incomplete: it starts in the middle of a hunk")


def _check_below(change: Change, rest: bytes, below: bytes) -> None:
    """Words may follow a diff, but nothing that could be a part of it."""
    diffs.refuse_unreadable(rest + below)
    if holds_diff(rest + below) and not (_TRAILER.fullmatch(rest) and b"Interdiff" in rest):
        raise ValueError(
            f"unexpected text between two diffs, {diffs.shown(rest.strip() or below)}: if both "
            "belong to the change, remove it; otherwise remove the other diff"
        )
    # What an indented block leaves over may be a line that lost its indent.
    text = rest if rest.strip() or _FENCE.fullmatch(below.partition(b"\n")[0]) else rest + below
    if not text.strip() or _SIGNATURE.match(text.lstrip(b"\n")):
        return
    line = next(line for line in text.split(b"\n") if line.strip())
    last = change.files[-1]
    adjacent = text.startswith(line)
    # Right below an added line, words may be its wrapped end.
    if adjacent and not last.binary and (not last.hunks or last.hunks[-1].lines[-1][:1] == b"+"):
        raise _unexpected(line)
    if line.startswith((b"+", b"-", b" ", *_DIFF_WORDS)):
        raise _unexpected(line)
    if any(word.startswith(line) for word in _DIFF_WORDS):
        raise _unexpected(line)


def _unexpected(text: bytes) -> ValueError:
    return ValueError(
        f"the patch is truncated or corrupt: unexpected text in its diff: {diffs.shown(text)}"
    )


def _counted(change: Change, stat: re.Match[bytes] | None) -> Change:
    if not stat:
        return change
    table = stat.string[: stat.start()].rpartition(b"---\n")[2]
    announced = (
        (int(stat[1]), len({file.new_path for file in change.files})),
        (sum(map(int, re.findall(rb"\d+", stat[2]))), Diff(change.files).changed_lines),
        (len(re.findall(rb"\| +Bin \d", table)), sum(bool(file.binary) for file in change.files)),
    )
    if any(found < count for count, found in announced):
        raise ValueError("the patch is truncated: it holds less than its diffstat announces")
    return replace(change, end="counted") if change.end == "open" else change


def _message(above: bytes, has_table: bool) -> bytes:
    if re.search(rb"^diff --git (?s:.*)^Subject: \[[^]\n]*PATCH", above, re.M) and not re.search(
        rb"^From [0-9a-f]{40}", above, re.M
    ):
        raise ValueError("it holds several mails with no 'From ' line between them")
    rule = _last(rb"^---\n", above)
    if rule and (has_table or not above[rule.end() :].strip()):
        return above[: rule.start()]
    if has_table and (table := re.search(rb"^ \S.* \| +(?:\d|Bin)", above, re.M)):
        return above[: table.start()]
    return above


def _last(pattern: bytes, text: bytes) -> re.Match[bytes] | None:
    return next(reversed(list(re.finditer(pattern, text, re.M))), None)
