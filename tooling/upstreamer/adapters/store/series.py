"""A series' files, read once so that a command works on one state of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from upstreamer.adapters.store import tomlfile
from upstreamer.adapters.store.workspace import Workspace
from upstreamer.base import text
from upstreamer.model.errors import InputError, suggest
from upstreamer.model.patch import Patch, parse_patches
from upstreamer.model.series import Series, Upstream

PATCH_LIMIT = 64 * text.MIB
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

    @property
    def upstream_name(self) -> str:
        return self.name.partition("/")[0]


def load_settings(workspace: Workspace, name: str) -> Series:
    workspace.require_series(name)
    path = workspace.series_file(name)
    return tomlfile.load(path, workspace.label(path), Series)


def load_series(workspace: Workspace, name: str) -> StoredSeries:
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
    )


def load_prose(workspace: Workspace, series: StoredSeries) -> str:
    path = series.folder / "description.md"
    prose = text.read_text(path, workspace.label(path)) if path.exists() else ""
    return text.unix_lines(prose).replace(PROSE_PLACEHOLDER.strip(), "").strip()


def parse_patch_file(data: bytes, label: str) -> list[Patch]:
    try:
        return parse_patches(data)
    except ValueError as error:
        hint = "Make the file with `git format-patch`, under git's default diff settings."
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
