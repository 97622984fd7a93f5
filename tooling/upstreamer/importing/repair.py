"""Applies one file's hunks, with the line ends and trailing whitespace that saving them lost.

An `index` line names the file before and after. Where the first is at hand, the second is a
checksum of the patch, which settles any repair and shows a patch that was cut between two hunks.
Damage raises InputError.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from upstreamer.base.errors import InputError
from upstreamer.patches.diff import FileDiff, Hunk
from upstreamer.patches.mail_body import UNTERMINATED, MailedDiff
from upstreamer.patches.placement import Source

_EDITED = "If you edited it on purpose, delete that file's `index` line."
_RESTORED = "restored line ends, whitespace or characters that the patch had lost"
_NO_BREAK_SPACE = "\xa0".encode()
# What web pages and word processors make of spaces, quotes and hyphens.
_TYPESET = dict(zip("\xa0\u2018\u2019\u201c\u201d\u2013\u2014", " ''\"\"--", strict=True))


class LenientSource(Source):
    """A file whose lines also match those of a patch that lost whitespace at their ends."""

    def holds(self, block: list[bytes], start: int) -> bool:
        lines = self.lines[start : start + len(block)]
        return 0 <= start <= len(self.lines) - len(block) and all(map(_could_be, block, lines))


def _could_be(written: bytes, line: bytes) -> bool:
    text, original = written.rstrip(b"\r\n"), line.rstrip(b"\r\n")
    same_end = written.endswith(b"\n") == line.endswith(b"\n")
    return same_end and text in (original, original.rstrip(b" \t"))


def has_id(content: bytes, start_of_id: str | None) -> bool:
    blob = b"blob %d\0%s" % (len(content), content)
    ids = (hashlib.new(algorithm, blob).hexdigest() for algorithm in ("sha1", "sha256"))
    return start_of_id is not None and any(whole.startswith(start_of_id) for whole in ids)


def apply_to_base(
    file: FileDiff, base: Source, ending: MailedDiff, notes: list[str]
) -> tuple[FileDiff, bytes]:
    """The mended diff, and what it makes of the file that it was made from."""
    new_blob, restored = file.new_blob, _restored(file, base)
    if new_blob is None or file.deletes:
        return restored, apply_unchecked(file, base, ending, notes)
    for edit in (bytes, _crlf, _lf, _untypeset):
        mended = replace(file, hunks=tuple(_edit_added(hunk, edit) for hunk in restored.hunks))
        if has_id(result := _result(mended, base), new_blob):
            if mended != file:
                notes.append(_RESTORED)
            return mended, result
    lost_last_marker = has_id(_result(restored, base).removesuffix(b"\n"), new_blob)
    may_lack_hunks = ending.open_ended and file.hunks[-1].end < len(base.lines)
    mismatch = "its result is not the file that its `index` line names"
    if lost_last_marker or may_lack_hunks or ending.padded:
        raise InputError(f"the patch seems truncated: {mismatch}", _EDITED)
    if restored != file:
        raise InputError(
            f"the patch is corrupt: it lost line ends or trailing whitespace, and {mismatch}",
            f"Get the file again, unchanged. {_EDITED}",
        )
    notes.append("the result is not the file that the `index` line names: was it edited?")
    return file, apply_unchecked(file, base, ending, notes)


def apply_unchecked(file: FileDiff, source: Source, ending: MailedDiff, notes: list[str]) -> bytes:
    """What hunks that are at their lines make of a file, where no checksum can vouch for it."""
    if ending.unterminated and file.hunks[-1].lines[-1].startswith(b"+"):
        raise InputError(UNTERMINATED)
    restored = _restored(file, source)
    for written, hunk in zip(file.hunks, restored.hunks, strict=True):
        if written != hunk and _is_ambiguous(written, hunk):
            raise InputError(
                f"the patch is corrupt: the hunk at line {hunk.start + 1} lost line ends or "
                "trailing whitespace, and what it adds is ambiguous",
                "Get the file again, unchanged.",
            )
    result = _result(restored, source)
    if restored != file:
        notes.append(f"{_RESTORED}; added lines may have lost whitespace too")
    elif _NO_BREAK_SPACE in result and _NO_BREAK_SPACE not in source.content:
        notes.append("the added lines hold a no-break space, as text from a web page can")
    return result


def _is_ambiguous(written: Hunk, restored: Hunk) -> bool:
    """Whether the lost bytes may be the very change, or the file has both kinds of line end."""
    added = {line[1:] for line in written.lines if line.startswith(b"+")}
    pairs = zip(written.lines, restored.lines, strict=True)
    if any(old[:1] == b"-" and old != new and old[1:] in added for old, new in pairs):
        return True
    ends = _are_crlf(restored.side(b"-"))
    return bool(added) and len(set(ends)) > 1 and ends != _are_crlf(written.side(b"-"))


def _result(file: FileDiff, source: Source) -> bytes:
    lines, end = [], 0
    for hunk in file.hunks:
        lines += source.lines[end : hunk.start] + hunk.side(b"+")
        end = hunk.end
    return b"".join(lines + source.lines[end:])


def _restored(file: FileDiff, source: Source) -> FileDiff:
    """The diff with the file's own old lines, and with their line ends on the added ones."""
    hunks = []
    for hunk in file.hunks:
        old = source.lines[hunk.start : hunk.end]
        ends, written_ends = _are_crlf(old), _are_crlf(hunk.side(b"-"))
        own = (line.removesuffix(b"\n") + b"\n" for line in old)
        lines = (line[:1] + next(own) if line[:1] in b" -" else line for line in hunk.lines)
        hunks.append(replace(hunk, lines=tuple(lines)))
        if ends != written_ends and len(set(ends)) == 1:
            hunks[-1] = _edit_added(hunks[-1], _crlf if ends[0] else _lf)
    return replace(file, hunks=tuple(hunks))


def _edit_added(hunk: Hunk, edit: Callable[[bytes], bytes]) -> Hunk:
    def edited(line: bytes, following: bytes) -> bytes:
        if not line.startswith(b"+"):
            return line
        return b"+" + (edit(line[1:-1]) + b"\n" if following[:1] == b"\\" else edit(line[1:]))

    return replace(hunk, lines=tuple(map(edited, hunk.lines, (*hunk.lines[1:], b""))))


def _are_crlf(lines: list[bytes]) -> list[bool]:
    return [line.endswith(b"\r\n") for line in lines if line.endswith(b"\n")]


def _lf(line: bytes) -> bytes:
    return line.replace(b"\r\n", b"\n")


def _crlf(line: bytes) -> bytes:
    return _lf(line).replace(b"\n", b"\r\n")


def _untypeset(line: bytes) -> bytes:
    for typeset, plain in _TYPESET.items():
        line = line.replace(typeset.encode(), plain.encode())
    return line
