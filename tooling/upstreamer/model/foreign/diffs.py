"""A run of unified diffs from git, GNU diff, quilt, Subversion or Mercurial, with any prefixes."""

import base64
import re
import zlib
from itertools import takewhile

from upstreamer.model.diff import (
    FileDiff,
    Hunk,
    parse_header,
    parse_hunk,
    split_lines,
    unquote_path,
)
from upstreamer.model.foreign.draft import Change

# What other programs print above a file's --- line.
LEAD_IN = rb"(?:diff -|Index: |={10}|RCS file: |retrieving revision |index [0-9a-f]+\.\.)"
_LEFT_OUT = re.compile(rb"(?:Only in .*: |Common subdirectories: )")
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
_TIME = re.compile(rb"\t.*| +(?:\d{4}-\d\d-\d\d|\w{3} \w{3} +\d+) \d\d:\d\d.*")
_EPOCH = re.compile(rb"1970-01-01|1969-12-31|Jan +1 .* 1970|Dec 31 .* 1969|\(nonexistent\)")
_EMPTY_BLOBS = ("e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", "473a0f4c3be8a93681a267e3b1e9a7dcda11")
_USUAL_CONTEXT = 3
_SHORTEST_MARK = 12


def made_by_git(file: FileDiff) -> bool:
    return any(line.startswith(b"diff --git ") for line in file.header)


def refuse_unreadable(text: bytes) -> None:
    for pattern, cause in _UNREADABLE.items():
        if found := re.search(rb"^(?:%s).*" % pattern, text, re.M):
            raise ValueError(f"{cause} ({shown(found[0])})")


def shown(text: bytes) -> str:
    return repr(text.lstrip(b"\n").partition(b"\n")[0].decode(errors="replace")[:80])


def notes_on_missing_files(text: bytes) -> tuple[str, ...]:
    found = re.findall(rb"^Only in .*: .*", text, re.M)
    return tuple(
        f"the diff does not hold a file that it names; `diff -N` would: {shown(line)}"
        for line in found
    )


def read_diffs(data: bytes, *, gaps: bool) -> tuple[Change, bytes]:
    """The diffs at the start of `data`, and the rest. With `gaps`, blank lines may part them."""
    lines = split_lines(data if data.endswith(b"\n") else data + b"\n")
    files: list[FileDiff] = []
    notes: list[str] = []
    at = end = 0
    while at < len(lines):
        line = lines[at]
        if line.startswith(b"diff --git "):
            file, at = _git_file(lines, at)
        elif line.startswith(b"--- ") and b"".join(lines[at + 1 : at + 2]).startswith(b"+++ "):
            file, at = _plain_file(lines, at)
        else:
            refuse_unreadable(line)
            if _LEFT_OUT.match(line):
                notes += notes_on_missing_files(line)
                end += end == at
            elif not (re.match(LEAD_IN, line) or (gaps and not line.strip())):
                break
            at += 1
            continue
        files.append(file)
        end = at
    rest = b"".join(lines[end:])
    if not files:
        raise ValueError("the patch is truncated or corrupt: its diff has a header but no change")
    unterminated = not rest and not data.endswith(b"\n")
    last = files[-1]
    if not rest and not (last.hunks or last.binary):
        _check_last_header(last, unterminated)
    change = Change(
        tuple(files),
        end="closed" if rest.strip() else "open",
        unterminated=unterminated and bool(last.hunks) and not _LEFT_OUT.match(lines[-1]),
        padded=end > len(lines),
        notes=tuple(notes),
    )
    return change, rest


def _git_file(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    header, old, new, at = parse_header(lines, start, _git_names)
    following = lines[at] if at < len(lines) else b""
    if following == b"GIT binary patch\n":
        binary, at = _binary(lines, at + 1, new)
        return FileDiff(old, new, header, binary=following + binary), at
    hunks, at = _hunks(lines, at, new)
    file = FileDiff(old, new, header, hunks)
    if not hunks and not _whole_without_hunks(file):
        raise ValueError(f"the patch is truncated: {new} has a header but no change")
    return file, at


def _whole_without_hunks(file: FileDiff) -> bool:
    header = b"".join(file.header[1:])
    if re.search(rb"^(?:---|\+\+\+) ", header, re.M):
        return False
    if file.creates or file.deletes:
        blob = (file.new_blob if file.creates else file.old_blob) or ""
        return any(each.startswith(blob[:32]) for each in _EMPTY_BLOBS)
    if file.old_blob != file.new_blob or re.search(rb"^similarity index (?!100%)", header, re.M):
        return False
    return bool(re.search(rb"^(?:new mode \d{6}$|rename to |copy to )", header, re.M))


def _check_last_header(file: FileDiff, unterminated: bool) -> None:
    """Each line of a header is also where one that had more to say could have been cut."""
    whole = rb"index \w{7,}\.\.\w{7,}" if file.creates or file.deletes else rb"new mode|\w+ to "
    if not re.match(whole, file.header[-1]) and (unterminated or file.creates or file.deletes):
        raise ValueError(f"the patch is truncated: {file.new_path} has a header but no change")


def _git_names(header: tuple[bytes, ...]) -> tuple[str, str]:
    """Names may hold spaces, so the other lines say where the first one divides."""

    def named(pattern: bytes) -> str | None:
        found = (re.match(pattern + rb" ([^\t\n]*)", line) for line in header[1:])
        name = next((unquote_path(match[1]) for match in found if match), None)
        return None if name == "/dev/null" else name

    minus, plus = named(rb"---"), named(rb"\+\+\+")
    source, target = named(rb"(?:rename|copy) from"), named(rb"(?:rename|copy) to")
    both = header[0][len(b"diff --git ") : -1]
    for space in re.finditer(rb" ", both):
        old, new = unquote_path(both[: space.start()]), unquote_path(both[space.end() :])
        if source or target:
            fits = f"/{old}".endswith(f"/{source}") and f"/{new}".endswith(f"/{target}")
        else:
            fits = bool(minus or plus) or old.split("/", 1)[-1] == new.split("/", 1)[-1]
        if fits and minus in (None, old) and plus in (None, new):
            return old, new
    raise ValueError(
        f"the patch is truncated or corrupt: the lines below {shown(header[0])} do not name "
        "the same files"
    )


def _binary(lines: list[bytes], at: int, path: str) -> tuple[bytes, int]:
    """The block that makes the change, and the one that undoes it."""
    blocks: list[bytes] = []
    while at < len(lines) and (size := re.fullmatch(rb"(?:literal|delta) (\d+)\n", lines[at])):
        end = at + 1
        while end < len(lines) and re.fullmatch(rb"[A-Za-z](?:[!-~]{5})+\n", lines[end]):
            end += 1
        if _unpacked_size(lines[at + 1 : end]) != int(size[1]):
            blocks = []
            break
        blocks.append(b"".join(lines[at:end]) + b"\n")
        at = end + (lines[end : end + 1] == [b"\n"])
    if not blocks:
        raise ValueError(f"the patch is truncated or corrupt in the binary data of {path}")
    return b"".join(blocks), at


def _unpacked_size(rows: list[bytes]) -> int | None:
    stream, size = zlib.decompressobj(), 0
    try:
        for row in rows:
            length = row[0] - ord("A") + 1 if row[:1].isupper() else row[0] - ord("a") + 27
            size += len(stream.decompress(base64.b85decode(row[1:-1])[:length]))
    except (ValueError, zlib.error):
        return None
    return size if stream.eof else None


def _plain_file(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    minus, plus = (line[4:-1] for line in lines[start : start + 2])
    old, new = (unquote_path(_TIME.sub(b"", line).rstrip()) for line in (minus, plus))
    hunks, at = _hunks(lines, start + 2, new)
    if not hunks:
        raise ValueError(f"the patch is truncated: {new} has a header but no change")

    def absent(name: str, line: bytes, mark: bytes) -> bool:
        # `diff -N` dates a missing file to the start of 1970.
        empty = len(hunks) == 1 and not hunks[0].side(mark)
        time = _TIME.search(line)
        return name == "/dev/null" or (empty and bool(time and _EPOCH.search(time[0])))

    header: tuple[bytes, ...] = ()
    if absent(old, minus, b"-"):
        header = (b"new file mode 100644\n",)
    elif absent(new, plus, b"+"):
        header = (b"deleted file mode 100644\n",)
    old, new = (new if old == "/dev/null" else old), (old if new == "/dev/null" else new)
    return FileDiff(old, new, header, hunks), at


def _hunks(lines: list[bytes], at: int, path: str) -> tuple[tuple[Hunk, ...], int]:
    hunks: list[Hunk] = []
    while at < len(lines) and lines[at].startswith(b"@@ "):
        try:
            hunk, at = parse_hunk(lines, at, path)
        except ValueError:
            # Trimming the end of a file takes the blank context lines with it.
            hunk, at = parse_hunk(lines + [b"\n"] * _USUAL_CONTEXT, at, path)
            leading, trailing = _context(hunk.lines), _context(hunk.lines[::-1])
            if leading == len(hunk.lines) or trailing > max(leading, _USUAL_CONTEXT):
                raise
        # Git would pass over so short a "No newline" line, and end the file with one.
        if any(line.startswith(b"\\") and len(line) <= _SHORTEST_MARK for line in hunk.lines):
            raise ValueError(f"the patch is truncated or corrupt at the end of a hunk of {path}")
        hunks.append(hunk)
    return tuple(hunks), at


def _context(lines: tuple[bytes, ...]) -> int:
    return len(list(takewhile(lambda line: line.startswith(b" "), lines)))
