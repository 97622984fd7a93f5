"""What `import` reads: files, pipes, quilt series, and ranges of commits."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from upstreamer.base import text
from upstreamer.base.errors import InputError
from upstreamer.base.names import check_relative
from upstreamer.git.repository import Repository
from upstreamer.importing.free_text import holds_diff
from upstreamer.importing.reader import Draft, read_drafts, title_from
from upstreamer.importing.user_clone import OwnClone
from upstreamer.patches.patch import Patch
from upstreamer.workspace.load import PATCH_LIMIT

_QUILT_FILES = ("series", "patches/series", "debian/patches/series")


@dataclass(frozen=True)
class Incoming:
    label: str
    draft: Draft
    strip: int | None  # how many leading folders to strip; None leaves that to the tree


@dataclass
class Sources:
    incoming: list[Incoming] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    objects: Repository | None = None  # has the files that the patches were made from
    base_commits: list[str] = field(default_factory=list)  # from `format-patch --base`

    def add(self, origin: str, draft: Draft, strip: int | None) -> None:
        if not draft.change.files:
            self.notes.append(f"left out {draft.subject!r}, which changes nothing")
            return
        label = f"{origin} ({draft.subject!r})"
        self.incoming.append(Incoming(label, draft, strip))
        self.notes += (f"{label}: {note}" for note in draft.change.notes)
        if "\ufffd" in f"{draft.subject}{draft.body}{draft.author}":
            self.notes.append(f"{label}: its message or author lost bytes in another encoding")

    def unless_empty(self) -> "Sources":
        if not self.incoming:
            raise InputError("nothing to import: every commit is empty", "; ".join(self.notes[:5]))
        return self


def read_files(files: Sequence[Path | BinaryIO], strip: int | None) -> Sources:
    sources = Sources()
    for file in files:
        if not isinstance(file, Path):
            data = text.read_input(file, "standard input", PATCH_LIMIT)
            _add_file(sources, "standard input", "", data, strip)
            continue
        for path, data, level in _patch_files(file, strip):
            _add_file(sources, str(path), path.name if path.is_file() else "", data, level)
    return sources.unless_empty()


@contextmanager
def read_range(path: Path, revisions: str, cached: Repository) -> Iterator[Sources]:
    with OwnClone.open(path, cached) as clone:
        commits = clone.commits(revisions)
        patches = ((commit[:12], clone.patch(commit, PATCH_LIMIT)) for commit in commits)
        yield read_commits(f"the range {revisions}", patches, clone.view)


def read_commits(what: str, commits: Iterable[tuple[str, Patch]], objects: Repository) -> Sources:
    sources, size = Sources(objects=objects), 0
    for label, patch in commits:
        size += len(patch.stored())
        if size > PATCH_LIMIT:
            raise InputError(f"{what} is too large: the limit is {PATCH_LIMIT // text.MIB} MiB")
        sources.add(label, Draft.of(patch), 1)
    return sources.unless_empty()


def _patch_files(path: Path, strip: int | None) -> Iterator[tuple[Path, bytes, int | None]]:
    """The file itself, or those that it lists if it is a quilt series, each with its -p level."""
    if path.is_dir():
        if not (listings := [path / name for name in _QUILT_FILES if (path / name).is_file()]):
            hint = f"Name its files: {path}/*.patch"
            raise InputError(f"{path} is a folder with no quilt `series` file", hint)
        path = listings[0]
    data = text.read_input(path, str(path), PATCH_LIMIT)
    if "series" not in (path.name, path.suffix[1:]) or holds_diff(data):
        yield path, data, strip
        return
    try:
        entries = _parse_quilt_series(os.fsdecode(data), 1 if strip is None else strip)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    for name, level in entries:
        file = path.parent / name
        yield file, text.read_input(file, str(file), PATCH_LIMIT), level


def _parse_quilt_series(listing: str, usual_level: int) -> list[tuple[str, int]]:
    entries = []
    for number, line in enumerate(listing.splitlines(), 1):
        if not (words := re.sub(r"(?:^|\s)#.*", "", line).split()):
            continue
        name, options = words[0], " ".join(words[1:])
        level = re.fullmatch(r"-p ?(\d{1,3})", options)
        if "-R" in words:
            raise ValueError(f"line {number}: -R is not supported: reverse {name} itself")
        if options and not level:
            raise ValueError(f"line {number}: expected at most -pN after {name}, not {options!r}")
        check_relative(name)
        entries.append((name, int(level[1]) if level else usual_level))
    if not entries:
        raise ValueError("the series file is empty: it lists no patch")
    return entries


def _add_file(sources: Sources, label: str, file_name: str, data: bytes, strip: int | None) -> None:
    notes: list[str] = []
    try:
        drafts = read_drafts(data, notes)
    except RecursionError:
        message = f"{label}: its mails or attachments are nested too deeply"
        raise InputError(message, "Nothing was imported. Save the patch by itself.") from None
    except ValueError as error:
        hint = "Nothing was imported. A file from `git format-patch` is read most safely."
        raise InputError(f"{label}: {error}", hint) from None
    sources.notes += (f"{label}: {note}" for note in notes)
    sources.base_commits += map(bytes.decode, re.findall(rb"\nbase-commit: ([0-9a-f]{40,})", data))
    numbers = [draft.number for draft in drafts if draft.number]
    if 1 < len(numbers) < numbers[-1][1]:
        sources.notes.append(f"{label} holds only {len(numbers)} of {numbers[-1][1]} patches")
    for draft in drafts:
        changed = next((Path(file.new_path).name for file in draft.change.files), "nothing")
        subject = draft.subject or title_from(file_name) or title_from(f"Change {changed}.patch")
        sources.add(label, replace(draft, subject=subject), strip)
