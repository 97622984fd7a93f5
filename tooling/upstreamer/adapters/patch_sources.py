"""What `import` reads: files, pipes, quilt series, and ranges of commits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.git.user import OwnClone
from upstreamer.adapters.store.series import PATCH_LIMIT
from upstreamer.base import text
from upstreamer.model.errors import InputError
from upstreamer.model.foreign import layout, quilt
from upstreamer.model.foreign.draft import Draft
from upstreamer.model.foreign.reader import draft_of, read_drafts, title_from
from upstreamer.model.patch import Patch

_QUILT_FILES = ("series", "patches/series", "debian/patches/series")


@dataclass(frozen=True)
class Incoming:
    label: str
    draft: Draft
    strip: int | None  # None leaves it to the tree


@dataclass
class Sources:
    incoming: list[Incoming] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    objects: Repository | None = None  # has the files that the patches were made from

    def add(self, origin: str, draft: Draft, strip: int | None) -> None:
        label = f"{origin} ({draft.subject!r})"
        if draft.change.files:
            self.incoming.append(Incoming(label, draft, strip))
            self.notes += (f"{label}: {note}" for note in draft.change.notes)
        else:
            self.notes.append(f"left out {draft.subject!r}, which changes nothing")

    def require_some(self) -> None:
        if not self.incoming:
            raise InputError("nothing to import: every commit is empty", "; ".join(self.notes[:5]))


def read_files(files: Sequence[Path | BinaryIO], strip: int | None) -> Sources:
    sources = Sources()
    for file in files:
        if isinstance(file, Path) and file.is_dir():
            file = _quilt_file(file)
        label = str(file) if isinstance(file, Path) else "standard input"
        data = text.read_input(file, label, PATCH_LIMIT)
        named_so = isinstance(file, Path) and "series" in (file.name, file.suffix[1:])
        if isinstance(file, Path) and named_so and not layout.holds_diff(data):
            _read_quilt(sources, file, data, strip)
        else:
            _read_patches(sources, file, label, data, strip)
    sources.require_some()
    return sources


@contextmanager
def read_range(path: Path, revisions: str, cached: Repository) -> Iterator[Sources]:
    with OwnClone.open(path, cached) as clone:
        commits = ((each[:12], clone.patch(each, PATCH_LIMIT)) for each in clone.commits(revisions))
        yield read_commits(f"the range {revisions}", commits, clone.view)


def read_commits(what: str, commits: Iterable[tuple[str, Patch]], objects: Repository) -> Sources:
    sources, size = Sources(objects=objects), 0
    for label, patch in commits:
        size += len(patch.stored())
        if size > PATCH_LIMIT:
            raise InputError(f"{what} is too large: the limit is {PATCH_LIMIT // text.MIB} MiB")
        sources.add(label, draft_of(patch), 1)
    sources.require_some()
    return sources


def _quilt_file(folder: Path) -> Path:
    for name in _QUILT_FILES:
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"{folder} is a folder with no quilt `series` file", f"Name its files: {folder}/*.patch"
    )


def _read_quilt(sources: Sources, file: Path, data: bytes, strip: int | None) -> None:
    try:
        entries = quilt.read_series(data.decode(errors="surrogateescape"))
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    for name, own in entries:
        path = file.parent / name
        # One folder is quilt's own default.
        level = next(each for each in (own, strip, 1) if each is not None)
        _read_patches(
            sources, path, str(path), text.read_input(path, str(path), PATCH_LIMIT), level
        )


def _read_patches(
    sources: Sources, file: Path | BinaryIO, label: str, data: bytes, strip: int | None
) -> None:
    try:
        reading = read_drafts(data)
    except ValueError as error:
        hint = "Nothing was imported. A file from `git format-patch` is read most safely."
        raise InputError(f"{label}: {error}", hint) from None
    sources.notes += (f"{label}: {note}" for note in reading.notes)
    numbers = [draft.number for draft in reading.drafts if draft.number]
    if len(numbers) > 1 and len(numbers) < numbers[-1][1]:
        sources.notes.append(f"{label} holds only {len(numbers)} of {numbers[-1][1]} patches")
    name = file.name if isinstance(file, Path) and file.is_file() else ""
    for draft in reading.drafts:
        sources.add(label, replace(draft, subject=draft.subject or _title(name, draft)), strip)


def _title(file_name: str, draft: Draft) -> str:
    changed = (Path(file.new_path).name for file in draft.change.files)
    return title_from(file_name) or title_from(f"Change {next(changed, 'nothing')}.patch")
