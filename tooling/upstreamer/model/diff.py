"""A git diff, parsed far enough to check it and to place its hunks. Git does the applying."""

import codecs
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from upstreamer.model.names import leaves_tree

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@ ?(.*)")
HEADER = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|(dis)?similarity index|index"
    rb"|(rename|copy) (from|to)|---|\+\+\+) "
)
_TEXT_INDEX = re.compile(rb"index \w+\.\.\w+( 100\d{3})?\n")
_QUOTED = rb'"(?:[^"\\]|\\.)*"'


def split_lines(data: bytes) -> list[bytes]:
    """Lines as git counts them: a lone carriage return does not end one."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


@dataclass(frozen=True)
class Hunk:
    start: int  # the index of its first line in the old file
    heading: bytes
    header: bytes
    lines: tuple[bytes, ...]

    def side(self, mark: bytes) -> list[bytes]:
        """The lines of the old file (`-`) or the new one (`+`)."""
        kept: list[bytes] = []
        for line, following in zip(self.lines, (*self.lines[1:], b""), strict=True):
            if line[:1] in (b" ", mark):
                kept.append(line[1:-1] if following.startswith(b"\\") else line[1:])
        return kept

    def at(self, start: int, growth: int) -> "Hunk":
        """The same lines at `start`, below hunks that together add `growth` lines."""
        old, new = len(self.side(b"-")), len(self.side(b"+"))
        numbers = (start + bool(old), old, start + growth + bool(new), new)
        return replace(self, start=start, header=b"@@ -%d,%d +%d,%d @@\n" % numbers)


@dataclass(frozen=True)
class FileDiff:
    old_path: str
    new_path: str
    header: tuple[bytes, ...]
    hunks: tuple[Hunk, ...] = ()
    binary: bytes = b""

    @property
    def creates(self) -> bool:
        return any(line.startswith(b"new file mode") for line in self.header)

    @property
    def deletes(self) -> bool:
        return any(line.startswith(b"deleted file mode") for line in self.header)

    @property
    def moves(self) -> bool:
        """Whether it renames or copies the file."""
        return any(line.startswith((b"rename ", b"copy ")) for line in self.header)

    @property
    def old_blob(self) -> str | None:
        """The start of the id of the file that the diff was made from, where it says."""
        return self._blob(rb"index ([0-9a-f]+)\.\.")

    @property
    def new_blob(self) -> str | None:
        return self._blob(rb"index [0-9a-f]+\.\.([0-9a-f]+)")

    def _blob(self, pattern: bytes) -> str | None:
        found = (re.match(pattern, line) for line in self.header)
        return next((match[1].decode() for match in found if match), None)

    def at(self, starts: Sequence[int]) -> "FileDiff":
        """The same diff with its hunks at these lines."""
        placed: list[Hunk] = []
        growth = 0
        for hunk, start in zip(self.hunks, starts, strict=True):
            placed.append(hunk.at(start, growth))
            growth += len(hunk.side(b"+")) - len(hunk.side(b"-"))
        return replace(self, hunks=tuple(placed))

    def text(self) -> bytes:
        # An index line changes with any edit elsewhere in the file, and only binaries need it.
        header = [line for line in self.header if self.binary or not _TEXT_INDEX.fullmatch(line)]
        body = [line for hunk in self.hunks for line in (hunk.header, *hunk.lines)]
        return b"".join([*header, *body, self.binary])


@dataclass(frozen=True)
class Diff:
    files: tuple[FileDiff, ...] = field(default=())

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
    """The diff at the start of `data`, and what follows it. Raises ValueError."""
    lines = split_lines(data)
    files: list[FileDiff] = []
    at = 0
    while at < len(lines) and lines[at].startswith(b"diff --git "):
        file, at = _parse_file(lines, at)
        files.append(file)
    return Diff(tuple(files)), b"".join(lines[at:])


def parse_header(
    lines: list[bytes], start: int, paths: Callable[[tuple[bytes, ...]], tuple[str, str]]
) -> tuple[tuple[bytes, ...], str, str, int]:
    """A file's header, its old and new path, and where its change starts. Raises ValueError."""
    at = start + 1
    while at < len(lines) and HEADER.match(lines[at]):
        at += 1
    header = tuple(lines[start:at])
    old, new = paths(header)
    if at < len(lines) and lines[at].startswith(b"Binary files "):
        raise ValueError(f"the binary file {new} changes, but its bytes are not in the patch")
    return header, old, new, at


def _parse_file(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    header, old, new, at = parse_header(lines, start, git_paths)
    following = lines[at] if at < len(lines) else b""
    if following == b"GIT binary patch\n":
        end = at + 1
        while end < len(lines) and re.fullmatch(rb"((literal|delta) \d+|\S*)\n", lines[end]):
            end += 1
        binary = b"".join(lines[at:end]).rstrip(b"\n") + b"\n\n"
        return FileDiff(old, new, header, binary=binary), end
    hunks: list[Hunk] = []
    while at < len(lines) and lines[at].startswith(b"@@ "):
        hunk, at = parse_hunk(lines, at, new)
        hunks.append(hunk)
    needs_hunks = header[-1].startswith((b"--- ", b"+++ ")) or all(
        line.startswith(b"index ") for line in header[1:]
    )
    if needs_hunks and not hunks:
        raise ValueError(f"the patch is truncated: {new} has a header but no change")
    return FileDiff(old, new, header, tuple(hunks)), at


def parse_hunk(lines: list[bytes], start: int, path: str) -> tuple[Hunk, int]:
    match = _HUNK.match(lines[start])
    if not match:
        raise ValueError(f"a hunk of {path} has a malformed or truncated @@ line")
    old, new = int(match[2] or 1), int(match[3] or 1)
    first = int(match[1]) - (1 if old else 0)
    body: list[bytes] = []
    at = start + 1
    while old > 0 or new > 0 or (at < len(lines) and lines[at].startswith(b"\\")):
        line = lines[at] if at < len(lines) else b""
        line = b" \n" if line == b"\n" else line  # editors trim the space of an empty line
        old -= line[:1] in (b" ", b"-")
        new -= line[:1] in (b" ", b"+")
        if line[:1] not in (b" ", b"-", b"+", b"\\") or old < 0 or new < 0 or line[-1:] != b"\n":
            raise ValueError(
                f"the patch is truncated or corrupt: the hunk at line {int(match[1])} of {path} "
                "does not hold the lines that it announces"
            )
        body.append(line)
        at += 1
    return Hunk(first, match[4].strip(), lines[start], tuple(body)), at


def git_paths(header: tuple[bytes, ...]) -> tuple[str, str]:
    """The old and new path in a header with git's default prefixes. Raises ValueError."""
    moved = [re.match(rb"(?:rename|copy) (?:from|to) (.*)", line) for line in header]
    names = [unquote_path(match[1]) for match in moved if match]
    if len(names) != 2:
        both = header[0][len(b"diff --git ") :].rstrip(b"\n")
        old, new = unquote_path(both[: len(both) // 2]), unquote_path(both[len(both) // 2 + 1 :])
        if (old[:2], new[:2]) != ("a/", "b/") or old[2:] != new[2:]:
            raise ValueError(
                f"expected the same path after a/ and b/ in {os.fsdecode(header[0]).strip()!r}"
            )
        names = [old[2:], new[2:]]
    for name in names:
        if leaves_tree(name):
            raise ValueError(f"the path {name} is outside the tree or inside .git")
    # Git goes by these two lines, so they must not name another file than the one checked.
    allowed = {"/dev/null", f"a/{names[0]}", f"b/{names[1]}"}
    for line in header:
        if line.startswith((b"--- ", b"+++ ")):
            named = unquote_path(line[4:].rstrip(b"\n").split(b"\t")[0])
            if named not in allowed:
                raise ValueError(f"the patch is corrupt: the diff of {names[1]} names {named}")
    return names[0], names[1]


def unquote_path(path: bytes) -> str:
    if re.fullmatch(_QUOTED, path):
        path = codecs.decode(path[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(path)


def quote_path(path: str) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    return b'"%s"' % escaped if re.search(rb"[ \\]", escaped) else escaped
