"""Making a foreign diff exact for one file: at its lines, and with the bytes that saving lost.

An `index` line names the file before and after. Where the first is at hand, the second is a
checksum of the patch, which settles any repair and shows a patch that was cut between two hunks.
"""

import hashlib
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from upstreamer.model.diff import FileDiff, Hunk
from upstreamer.model.errors import ConflictError, InputError
from upstreamer.model.foreign import saved
from upstreamer.model.foreign.draft import UNTERMINATED, Change
from upstreamer.model.foreign.locating import Locator, Text

_EDITED = "If you edited it on purpose, delete that file's `index` line."
# What web pages and word processors make of spaces, quotes and hyphens.
_TYPESET = str.maketrans("\xa0\u2018\u2019\u201c\u201d\u2013\u2014", " ''\"\"--")


@dataclass(frozen=True)
class Fitted:
    file: FileDiff
    result: bytes
    notes: list[str]
    from_base: bytes | None  # what the diff makes of the file that it was made from


def has_id(content: bytes, start_of_id: str | None) -> bool:
    blob = b"blob %d\0%s" % (len(content), content)
    ids = (hashlib.new(name, blob).hexdigest() for name in ("sha1", "sha256"))
    return start_of_id is not None and any(each.startswith(start_of_id) for each in ids)


def fit(file: FileDiff, content: bytes, base: bytes | None, ending: Change) -> Fitted:
    """`base` is the blob that the diff names, if known. `ending` is how the text ended below it.

    Raises ConflictError if the diff does not belong here, and InputError if it is damaged.
    """
    text = Text(content)
    source = _source(file, text if base == content else None if base is None else Text(base))
    notes: list[str] = []
    whole, from_base = file, None
    if source:
        whole = _restored(file, source)
        from_base = _result(whole, source)
    checked = source is not None and file.new_blob is not None and not file.deletes
    if source and checked:
        if proven := next(_proven(whole, source), None):
            whole, from_base = proven, _result(proven, source)
        else:
            _explain_mismatch(whole, source, ending, repaired=whole != file)
            notes.append("the result is not the file that the `index` line names: was it edited?")
            checked = False
    if not checked and ending.unterminated and file.hunks[-1].lines[-1].startswith(b"+"):
        raise InputError(UNTERMINATED)

    if source is text:
        starts = [hunk.start for hunk in file.hunks]
    else:
        if has_id(content, file.new_blob):
            raise ConflictError("the file is the patch's result")
        locator = Locator(whole, text, source)
        try:
            starts = locator.starts()
        except ValueError as error:
            _refuse_if_cut(file.hunks[-1], text, ending)
            raise ConflictError(str(error)) from None
        notes += locator.notes
    placed = whole.at(starts)
    exact = _restored(placed, text)
    result = _result(exact, text)
    if exact != placed or (whole != file and not checked):
        _refuse_if_unsure(file, exact)
    if [hunk.lines for hunk in exact.hunks] != [hunk.lines for hunk in file.hunks]:
        sure = "" if checked and exact == placed else "; added lines may have lost whitespace too"
        notes.append(f"restored line ends, whitespace or characters that the patch had lost{sure}")
    elif not checked and _is_utf8(content) and not _is_utf8(result):
        notes.append("the added lines are not UTF-8, though the file was")
    elif not checked and b"\xc2\xa0" in result and b"\xc2\xa0" not in content:
        notes.append("the added lines hold a no-break space, as text from a web page can")
    return Fitted(exact, result, notes, from_base)


def applied_hunks(file: FileDiff, content: bytes, base: bytes | None) -> int:
    """How many of the hunks have their result in the file."""
    if has_id(content, file.new_blob):
        return len(file.hunks)
    locator = Locator(file, Text(content), _source(file, None if base is None else Text(base)))
    return sum(bool(locator.results(hunk)) for hunk in file.hunks)


def _source(file: FileDiff, base: Text | None) -> Text | None:
    """The base, unless the hunks were edited so that they no longer say where they lie in it."""
    end = 0
    for hunk in file.hunks:
        if base is None or hunk.start < end or not base.holds(hunk.side(b"-"), hunk.start):
            return None
        end = hunk.start + len(hunk.side(b"-"))
    return base


def _result(file: FileDiff, text: Text) -> bytes:
    lines: list[bytes] = []
    end = 0
    for hunk in file.hunks:
        lines += text.lines[end : hunk.start] + hunk.side(b"+")
        end = hunk.start + len(hunk.side(b"-"))
    return b"".join(lines + text.lines[end:])


def _restored(file: FileDiff, text: Text) -> FileDiff:
    return replace(file, hunks=tuple(_restored_hunk(hunk, text) for hunk in file.hunks))


def _restored_hunk(hunk: Hunk, text: Text) -> Hunk:
    """With the file's own old lines, and their line ends on the added ones."""
    old = hunk.side(b"-")
    there = text.lines[hunk.start : hunk.start + len(old)]
    if there == old:
        return hunk
    own = (line.removesuffix(b"\n") + b"\n" for line in there)
    lines = (line[:1] + next(own) if line[:1] in b" -" else line for line in hunk.lines)
    restored = replace(hunk, lines=tuple(lines))
    ends = {line.endswith(b"\r\n") for line in there if line.endswith(b"\n")}
    if _returns(old) != _returns(there) and len(ends) == 1:
        return _edit_added(restored, _crlf if ends.pop() else _lf)
    return restored


def _proven(file: FileDiff, source: Text) -> Iterator[FileDiff]:
    for edit in (bytes, _crlf, _lf, _utf8, _untypeset):
        edited = replace(file, hunks=tuple(_edit_added(hunk, edit) for hunk in file.hunks))
        if has_id(_result(edited, source), file.new_blob):
            yield edited


def _edit_added(hunk: Hunk, edit: Callable[[bytes], bytes]) -> Hunk:
    def edited(line: bytes, following: bytes) -> bytes:
        if not line.startswith(b"+"):
            return line
        return b"+" + (edit(line[1:-1]) + b"\n" if following[:1] == b"\\" else edit(line[1:]))

    return replace(hunk, lines=tuple(map(edited, hunk.lines, (*hunk.lines[1:], b""))))


def _explain_mismatch(file: FileDiff, source: Text, ending: Change, *, repaired: bool) -> None:
    """Raise unless an edit by hand is the likely cause."""
    last = file.hunks[-1]
    room_for_more = last.start + len(last.side(b"-")) < len(source.lines)
    lost_marker = has_id(_result(file, source).removesuffix(b"\n"), file.new_blob)
    wrong = "its result is not the file that its `index` line names"
    if lost_marker or ending.padded or (ending.end == "open" and room_for_more):
        raise InputError(f"the patch seems truncated: {wrong}", _EDITED)
    if repaired:
        raise InputError(
            f"the patch is corrupt: it lost line ends or trailing whitespace, and {wrong}",
            f"Get the file again, unchanged. {_EDITED}",
        )


def _refuse_if_cut(hunk: Hunk, text: Text, ending: Change) -> None:
    old = hunk.side(b"-")
    if not text.find(old) and (ending.padded or (ending.unterminated and text.find(old[:-1]))):
        raise InputError("the patch is truncated: its last hunk lacks lines that it announces")


def _refuse_if_unsure(written: FileDiff, exact: FileDiff) -> None:
    for before, after in zip(written.hunks, exact.hunks, strict=True):
        added = {line[1:] for line in before.lines if line.startswith(b"+")}
        pairs = zip(before.lines, after.lines, strict=True)
        # The lost bytes may be the very change.
        lost = any(old[:1] == b"-" and old != new and old[1:] in added for old, new in pairs)
        old_ends, ends = _returns(before.side(b"-")), _returns(after.side(b"-"))
        if lost or (added and old_ends != ends and len(set(ends)) > 1):
            raise InputError(
                f"the patch is corrupt: the hunk at line {before.start + 1} lost line ends or "
                "trailing whitespace, and what it adds is ambiguous",
                "Get the file again, unchanged.",
            )


def _returns(lines: list[bytes]) -> list[bool]:
    return [line.endswith(b"\r\n") for line in lines if line.endswith(b"\n")]


def _lf(line: bytes) -> bytes:
    return line.replace(b"\r\n", b"\n")


def _crlf(line: bytes) -> bytes:
    return _lf(line).replace(b"\n", b"\r\n")


def _utf8(line: bytes) -> bytes:
    return saved.decode(line).encode()


def _untypeset(line: bytes) -> bytes:
    return unicodedata.normalize("NFC", saved.decode(line)).translate(_TYPESET).encode()


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
