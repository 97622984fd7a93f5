"""A series' files, read once so that a command works on one state of them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from upstreamer.base import files, markdown, text
from upstreamer.base.errors import InputError, suggest
from upstreamer.patches.patch import Patch, parse_patches
from upstreamer.workspace import tomlfile
from upstreamer.workspace.paths import Workspace
from upstreamer.workspace.settings import Series, Upstream

PATCH_LIMIT = 64 * text.MIB
HELD_FILES = "parents-*.mbox"
PROSE_PLACEHOLDER = (
    "<!-- Say what is wrong, why, and how the patches fix it. A first line '# Title' names the\n"
    "pull request. Until you write something here, the commit messages are used. -->\n"
)


@dataclass(frozen=True)
class StoredSeries:
    name: str
    folder: Path
    upstream: Upstream
    settings: Series
    patches: Mapping[str, Patch]  # in order, by file name
    setup: Mapping[str, Patch]
    below: Mapping[str, Patch]  # those of the series that it is stacked on, lowest first
    held: bool  # `below` is the copy in its own folder, because its parent is on another pin

    @property
    def upstream_name(self) -> str:
        return self.name.partition("/")[0]

    @property
    def parent(self) -> str | None:
        return self.settings.parent(self.upstream_name)

    @property
    def context(self) -> int:
        return self.settings.context or self.upstream.context

    @property
    def changed_paths(self) -> list[str]:
        """Of its own patches, sorted."""
        return sorted({path for patch in self.patches.values() for path in patch.diff.paths})

    @property
    def held_file(self) -> Path:
        """Keeps the parents' patches as they were for this pin, until this series follows them."""
        return self.folder / HELD_FILES.replace("*", self.settings.pin.identity[:12])

    @property
    def fingerprint(self) -> str:
        """Changes with anything that changes the series' commits."""
        patches = (*self.below.values(), *self.patches.values())
        stored = [(patch.stored(), [f.old_blob for f in patch.diff.files]) for patch in patches]
        pin = self.settings.pin
        parts = (pin.identity, pin.file, self.upstream.release_prefix, len(self.below), stored)
        return files.short_hash(*parts)

    @property
    def stack(self) -> dict[str, Patch]:
        """What a series that is stacked on this one has below it."""
        own = {f"{self.name}/{file}": patch for file, patch in self.patches.items()}
        return {**self.below, **own}


def load_settings(workspace: Workspace, name: str) -> Series:
    workspace.require_series(name)
    path = workspace.series_file(name)
    return tomlfile.load(path, workspace.label(path), Series)


def load_series(workspace: Workspace, name: str, _above: tuple[str, ...] = ()) -> StoredSeries:
    workspace.require_series(name)
    # Readers take no lock. Patch files are replaced only between two writes of series.toml.
    while True:
        version = _version(workspace, name)
        try:
            series = _with_parents(workspace, _load_alone(workspace, name), _above)
        except InputError:
            if version == _version(workspace, name):
                raise
        else:
            if version == _version(workspace, name):
                return series


def with_held(workspace: Workspace, series: StoredSeries) -> StoredSeries:
    label = workspace.label(series.held_file)
    data = text.read_bytes(series.held_file, label, PATCH_LIMIT)
    patches = enumerate(parse_patch_file(data, label) if data else [], 1)
    below = {f"{series.parent}/{patch.file_name(number)}": patch for number, patch in patches}
    return replace(series, below=below, held=True)


def children_of(workspace: Workspace, parent: str) -> list[str]:
    """The series that are stacked directly on `parent`, as far as their files can be read."""
    upstream, children = parent.partition("/")[0], []
    for path in sorted((workspace.patches / upstream).glob("*/series.toml")):
        name = f"{upstream}/{path.parent.name}"
        with suppress(InputError):
            is_stacked = b"depends_on" in text.read_bytes(path, name, text.MIB)
            if is_stacked and load_settings(workspace, name).parent(upstream) == parent:
                children.append(name)
    return children


def _version(workspace: Workspace, name: str) -> tuple[int, int]:
    status = workspace.series_file(name).stat()
    return status.st_ino, status.st_mtime_ns


def _load_alone(workspace: Workspace, name: str) -> StoredSeries:
    settings = load_settings(workspace, name)
    folder = workspace.series_file(name).parent
    setup = [file for validation in settings.validation for file in validation.setup]
    return StoredSeries(
        name=name,
        folder=folder,
        upstream=workspace.upstream(name.partition("/")[0]),
        settings=settings,
        patches={file: _load_patch(workspace, folder, file) for file in settings.patches},
        setup={file: _load_patch(workspace, folder, file) for file in setup},
        below={},
        held=False,
    )


def _with_parents(
    workspace: Workspace, series: StoredSeries, above: tuple[str, ...]
) -> StoredSeries:
    if series.parent is None:
        return series
    path = (*above, series.name)
    where = f"{workspace.label(workspace.series_file(series.name))}: depends_on"
    if series.parent in path:
        raise InputError(f"{where} makes a cycle: {' -> '.join((*path, series.parent))}")
    if not series.parent.startswith(f"{series.upstream_name}/"):
        raise InputError(f"{where}: {series.parent} belongs to another upstream")
    try:
        workspace.require_series(series.parent)
    except InputError as error:
        raise InputError(f"{where}: {error.message}", error.hint) from None
    parent = load_series(workspace, series.parent, path)
    if parent.settings.pin.identity != series.settings.pin.identity:
        if series.held_file.exists():
            return with_held(workspace, series)
        if parent.settings.state == "landed":
            return replace(series, below=parent.below)
    return replace(series, below=parent.stack)


def load_prose(workspace: Workspace, series: StoredSeries) -> str:
    path = series.folder / "description.md"
    prose = text.read_text(path, workspace.label(path)) if path.exists() else ""
    return text.unix_lines(prose).replace(PROSE_PLACEHOLDER.strip(), "").strip()


def title_and_prose(series: StoredSeries, prose: str) -> tuple[str, str]:
    patches = list(series.patches.values())
    title, prose = markdown.split_title(prose)
    title = title or (patches[0].subject if patches else series.name)
    return title, prose or "\n\n".join(patch.body for patch in patches if patch.body)


def parse_patch_file(data: bytes, label: str) -> list[Patch]:
    try:
        return parse_patches(data)
    except ValueError as error:
        hint = "Add files to a series with `upstreamer import`, which reads more kinds."
        raise InputError(f"{label}: {error}", hint) from None


def patch_files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.patch"))


def _load_patch(workspace: Workspace, folder: Path, file: str) -> Patch:
    label = workspace.label(folder / file)
    if not (folder / file).exists():
        hint = suggest(file, patch_files(folder), "Patch files there")
        raise InputError(f"{label} is listed in series.toml but does not exist", hint)
    patches = parse_patch_file(text.read_bytes(folder / file, label, PATCH_LIMIT), label)
    if len(patches) != 1 or not patches[0].diff.files:
        raise InputError(
            f"{label} must hold exactly one commit that changes something",
            "Add files to a series with `upstreamer import`.",
        )
    return patches[0]
