"""The parser of unified diffs, from git, GNU diff, quilt, Subversion or Mercurial.

`parse_file` reads one file's diff, with its paths as they were written. `parse_diff` reads what git
writes and a series stores, and gives paths from the tree's root.
"""

import codecs
import hashlib
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from upstreamer.base.names import leaves_tree

GIT_START = b"diff --git "
_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@ ?(.*)")
_HEADER = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|(dis)?similarity index|index"
    rb"|(rename|copy) (from|to)|---|\+\+\+) "
)
_TEXT_INDEX = re.compile(rb"index \w+\.\.\w+( 100\d{3})?\n")
_BINARY_LINE = re.compile(rb"(?:(?:literal|delta) \d+|[A-Za-z](?:[!-~]{5})+)\n")
_TIME = re.compile(rb"\t.*| +(?:\d{4}-\d\d-\d\d|\w{3} \w{3} +\d+) \d\d:\d\d.*")
_EPOCH = re.compile(rb"1970-01-01|1969-12-31|Jan +1 .* 1970|Dec 31 .* 1969|\(nonexistent\)")
_EMPTY_BLOBS = ("e69de29bb2d1d6434b8b29ae775ad8c2", "473a0f4c3be8a93681a267e3b1e9a7dc")


def split_lines(data: bytes) -> list[bytes]:
    """Lines as git counts them: a lone carriage return does not end one."""
    return io.BytesIO(data).readlines()


def first_line(text: bytes) -> str:
    """The start of some text, quoted for an error message."""
    return repr(text.lstrip(b"\n").partition(b"\n")[0].decode(errors="replace")[:80])


@dataclass(frozen=True)
class Hunk:
    start: int  # the index of its first line in the old file
    heading: bytes  # what follows the line numbers, often the start of a function
    header: bytes  # the whole @@ line
    lines: tuple[bytes, ...]

    def side(self, mark: bytes) -> list[bytes]:
        """The lines of the old file (`-`) or the new one (`+`)."""
        return [
            line[1:-1] if following.startswith(b"\\") else line[1:]
            for line, following in zip(self.lines, (*self.lines[1:], b""), strict=True)
            if line[:1] in (b" ", mark)
        ]

    @property
    def end(self) -> int:
        return self.start + sum(line[:1] in (b" ", b"-") for line in self.lines)

    @property
    def context(self) -> tuple[int, int]:
        """The number of unchanged lines above the change, and below it."""
        marks = b"".join(line[:1] for line in self.lines).replace(b"\\", b"")
        return len(marks) - len(marks.lstrip()), len(marks) - len(marks.rstrip())


@dataclass(frozen=True)
class FileDiff:
    old_path: str
    new_path: str
    header: tuple[bytes, ...]
    hunks: tuple[Hunk, ...] = ()
    binary: bytes = b""

    def has_header(self, *starts: bytes) -> bool:
        return any(line.startswith(starts) for line in self.header)

    @property
    def creates(self) -> bool:
        return self.has_header(b"new file mode")

    @property
    def deletes(self) -> bool:
        return self.has_header(b"deleted file mode")

    @property
    def moves(self) -> bool:
        """Whether the file is renamed or copied."""
        return self.has_header(b"rename ", b"copy ")

    @property
    def old_blob(self) -> str | None:
        """The start of the id of the file that the diff was made from, if it has an index line."""
        return next(iter(_values(self.header, rb"index", rb"([0-9a-f]+)\.\.")), None)

    @property
    def new_blob(self) -> str | None:
        return next(iter(_values(self.header, rb"index", rb"\w+\.\.([0-9a-f]+)")), None)

    def at(self, starts: Sequence[int]) -> "FileDiff":
        """The same diff with its hunks at these lines."""
        hunks, growth = [], 0
        for hunk, start in zip(self.hunks, starts, strict=True):
            old, new = len(hunk.side(b"-")), len(hunk.side(b"+"))
            numbers = (start + bool(old), old, start + growth + bool(new), new)
            hunks.append(replace(hunk, start=start, header=b"@@ -%d,%d +%d,%d @@\n" % numbers))
            growth += new - old
        return replace(self, hunks=tuple(hunks))

    @property
    def stored_header(self) -> tuple[bytes, ...]:
        """An index line changes with any edit elsewhere in the file, and only binaries need it."""
        return tuple(line for line in self.header if self.binary or not _TEXT_INDEX.fullmatch(line))

    def text(self) -> bytes:
        body = [b"".join((hunk.header, *hunk.lines)) for hunk in self.hunks]
        return b"".join([*self.stored_header, *body, self.binary])


@dataclass(frozen=True)
class Diff:
    files: tuple[FileDiff, ...] = ()

    def text(self) -> bytes:
        return b"".join(file.text() for file in self.files)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text()).hexdigest()

    @property
    def paths(self) -> list[str]:
        return sorted({path for file in self.files for path in (file.old_path, file.new_path)})

    @property
    def changed_lines(self) -> int:
        hunks = (hunk for file in self.files for hunk in file.hunks)
        return sum(line[:1] in b"+-" for hunk in hunks for line in hunk.lines)


def parse_diff(data: bytes) -> tuple[Diff, bytes]:
    """The git diff at the start of `data`, and what follows it."""
    lines, files, at = split_lines(data), [], 0
    while at < len(lines) and lines[at].startswith(GIT_START):
        file, at = parse_file(lines, at)
        files.append(without_prefixes(file))
    return Diff(tuple(files)), b"".join(lines[at:])


def without_prefixes(file: FileDiff) -> FileDiff:
    """Take git's a/ and b/ off the paths. Other prefixes, and paths out of the tree, are errors."""
    old, new = file.old_path[2:], file.new_path[2:]
    expected = _values(file.header, rb"(?:rename|copy) (?:from|to)") or [new, old]
    if (file.old_path[:2], file.new_path[:2]) != ("a/", "b/") or expected != [old, new]:
        raise ValueError(f"expected the same path after a/ and b/ in {first_line(file.header[0])}")
    for path in filter(leaves_tree, (old, new)):
        raise ValueError(f"the path {path} is outside the tree or inside .git")
    return replace(file, old_path=old, new_path=new)


def parse_file(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    """The diff that starts at a `diff --git` or `---` line, and the index of the line after it."""
    by_git = lines[start].startswith(GIT_START)
    file, at = _git_header(lines, start) if by_git else _plain_header(lines, start)
    if by_git and lines[at : at + 1] == [b"GIT binary patch\n"]:
        end = at + 1
        # One block makes the change, and another undoes it. A blank line ends each.
        while end < len(lines) and lines[end].startswith((b"literal ", b"delta ")):
            end += 1
            while end < len(lines) and _BINARY_LINE.fullmatch(lines[end]):
                end += 1
            end += lines[end : end + 1] == [b"\n"]
        return replace(file, binary=b"".join(lines[at:end]).rstrip(b"\n") + b"\n\n"), end
    hunks = []
    while at < len(lines) and lines[at].startswith(b"@@ "):
        hunk, at = _parse_hunk(lines, at, file.new_path)
        hunks.append(hunk)
    if not hunks and not (by_git and _is_whole_without_hunks(file)):
        raise ValueError(f"the patch is truncated: {file.new_path} has a header but no change")
    return replace(file, hunks=tuple(hunks)), at


def _git_header(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    at = start + 1
    while at < len(lines) and _HEADER.match(lines[at]):
        at += 1
    header = tuple(lines[start:at])
    old, new = _git_paths(header)
    if at < len(lines) and lines[at].startswith(b"Binary files "):
        raise ValueError(f"the binary file {new} changes, but its bytes are not in the patch")
    return FileDiff(old, new, header), at


def _git_paths(header: tuple[bytes, ...]) -> tuple[str, str]:
    """Paths may hold spaces, so the header's other lines say where its first line divides."""
    minus, plus = _values(header, rb"---"), _values(header, rb"\+\+\+")
    moved = _values(header, rb"(?:rename|copy) (?:from|to)")
    both = header[0][len(GIT_START) : -1]
    for space in re.finditer(rb" ", both):
        old, new = unquote_path(both[: space.start()]), unquote_path(both[space.end() :])
        if moved:
            fits = f"/{old}".endswith(f"/{moved[0]}") and f"/{new}".endswith(f"/{moved[-1]}")
        else:
            fits = bool(minus or plus) or old.split("/", 1)[-1] == new.split("/", 1)[-1]
        # Git goes by the --- and +++ lines, so they must not name other files than those checked.
        if fits and {*minus} <= {old} and {*plus} <= {new}:
            return old, new
    raise ValueError(
        f"the patch is truncated or corrupt: the lines below {first_line(header[0])} do not name "
        "the same files"
    )


def _values(header: tuple[bytes, ...], key: bytes, value: bytes = rb"([^\t\n]*)") -> list[str]:
    """What follows `key` in a header's lines, by default as a path."""
    values = re.findall(rb"(?m)^%s %s" % (key, value), b"".join(header))
    return [unquote_path(text) for text in values if text != b"/dev/null"]


def _is_whole_without_hunks(file: FileDiff) -> bool:
    """Only an empty file, a change of mode, and an exact rename or copy need no hunk."""
    header, old_blob, new_blob = b"".join(file.header), file.old_blob, file.new_blob
    if file.has_header(b"--- ", b"+++ "):
        return False
    if file.creates or file.deletes:
        blob = (new_blob if file.creates else old_blob) or ""
        return any(empty.startswith(blob[: len(empty)]) for empty in _EMPTY_BLOBS)
    if old_blob != new_blob or re.search(rb"^similarity index (?!100%)", header, re.M):
        return False
    return bool(re.search(rb"^(?:new mode \d{6}$|rename to |copy to )", header, re.M))


def _plain_header(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    """A `---` and a `+++` line. A file that is added or removed gets git's header line for that."""
    minus, plus = (line[4:-1] for line in lines[start : start + 2])
    old, new = (unquote_path(_TIME.sub(b"", line).rstrip()) for line in (minus, plus))
    first_hunk = b"".join(lines[start + 2 : start + 3])

    def is_absent(path: str, line: bytes, no_lines: bytes) -> bool:
        # `diff -N` dates a missing file to the start of 1970.
        time = _TIME.search(line)
        return path == "/dev/null" or bool(
            no_lines in first_hunk and time and _EPOCH.search(time[0])
        )

    header: tuple[bytes, ...] = ()
    if is_absent(old, minus, b" -0,0 "):
        header = (b"new file mode 100644\n",)
    elif is_absent(new, plus, b" +0,0 "):
        header = (b"deleted file mode 100644\n",)
    old, new = (new if old == "/dev/null" else old), (old if new == "/dev/null" else new)
    return FileDiff(old, new, header), start + 2


def _parse_hunk(lines: list[bytes], start: int, path: str) -> tuple[Hunk, int]:
    numbers = _HUNK.match(lines[start])
    if not numbers:
        raise ValueError(f"a hunk of {path} has a malformed or truncated @@ line")
    old, new = int(numbers[2] or 1), int(numbers[3] or 1)
    first = int(numbers[1]) - (1 if old else 0)
    body: list[bytes] = []
    at = start + 1
    while old > 0 or new > 0 or (at < len(lines) and lines[at].startswith(b"\\")):
        line = lines[at] if at < len(lines) else b""
        line = b" \n" if line == b"\n" else line  # editors trim the space of an empty line
        mark = line[:1]
        old -= mark in (b" ", b"-")
        new -= mark in (b" ", b"+")
        # Git passes over a "\ No newline" line that is cut this short, and adds the line end.
        is_cut = line[-1:] != b"\n" or (mark == b"\\" and len(line) <= 12)
        if mark not in (b" ", b"-", b"+", b"\\") or old < 0 or new < 0 or is_cut:
            raise ValueError(
                f"the patch is truncated or corrupt: the hunk at line {int(numbers[1])} of {path} "
                "does not hold the lines that it announces"
            )
        body.append(line)
        at += 1
    return Hunk(first, numbers[4].strip(), lines[start], tuple(body)), at


def unquote_path(path: bytes) -> str:
    if path.startswith(b'"') and re.fullmatch(rb'"(?:[^"\\]|\\.)*"', path):
        path = codecs.decode(path[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(path)


def quote_path(path: str) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    return b'"%s"' % escaped if re.search(rb"[ \\]", escaped) else escaped
