"""Where a workspace keeps things, and which upstreams and series it has."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePath

from upstreamer.base import files, locks
from upstreamer.base.errors import InputError, suggest
from upstreamer.base.locks import Say
from upstreamer.base.names import as_input_error, is_name, split_series
from upstreamer.workspace import tomlfile
from upstreamer.workspace.settings import Upstream

STATE = ".upstreamer"
# The records that upstreamer writes and git tracks: in a series' folder, and in an upstream's.
EVIDENCE, PUBLISHED = "evidence", "published"
RESOLUTIONS = "resolutions"
_BESIDE_CLONE = "upstreamer-workspace"
_DESCRIPTION = "description.md"
_STALE_DESCRIPTION = "description.stale.md"


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.patches = self.root / "patches"
        self.templates = self.root / "templates"
        self.state = self.root / STATE
        self.checkouts = self.state / "checkouts"
        self.evidence = self.state / "evidence"
        self.trials = self.state / "trials"
        self.edits = self.state / "edits"
        self.rendered = self.state / "rendered"

    @classmethod
    def find(cls, start: Path, clone: Path | None = None) -> "Workspace":
        """The workspace that `start` is in, or else that of `clone` or of the clone at `start`."""
        if workspace := cls.search(start, clone):
            return workspace
        raise InputError(
            f"no workspace here: neither {start.resolve()} nor a folder above it has patches/ "
            "with upstreams in it",
            "Run `upstreamer init`, or name a workspace with -C.",
        )

    @classmethod
    def search(cls, start: Path, clone: Path | None = None) -> "Workspace | None":
        folders = _upward(start)
        if clone is not None:
            folders += [*_upward(clone), cls.beside(clone).root]
        elif clone_root(start):
            folders.append(cls.beside(start).root)
        else:  # where `prove --pr` makes one
            folders.append(start / _BESIDE_CLONE)
        return next((cls(folder) for folder in folders if _is_workspace(folder)), None)

    @classmethod
    def beside(cls, clone: Path) -> "Workspace":
        """Where a clone's workspace goes if the user has named none. It may not exist yet."""
        return cls((clone_root(clone) or clone.resolve()).parent / _BESIDE_CLONE)

    @classmethod
    def to_make(cls, start: Path, clone: Path | None) -> "Workspace":
        """Where `prove` puts a new one: in a folder that -C names, but never in a clone."""
        if start != Path() and not (clone and clone_root(start) == clone_root(clone)):
            return cls(start)
        if clone is None and not clone_root(start):
            return cls(start / _BESIDE_CLONE)
        return cls.beside(clone or start)

    def label(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    def upstream_file(self, name: str) -> Path:
        return self.patches / name / "upstream.toml"

    def series_file(self, name: str) -> Path:
        return self.patches / name / "series.toml"

    def write_description(self, name: str, body: str) -> Path:
        path = self.rendered / name / _DESCRIPTION
        files.write_atomic(path, body.encode(errors="replace"))
        path.with_name(_STALE_DESCRIPTION).unlink(missing_ok=True)
        return path

    def set_description_aside(self, name: str) -> None:
        """So that no script sends what the evidence no longer supports."""
        path = self.rendered / name / _DESCRIPTION
        with suppress(FileNotFoundError):
            path.replace(path.with_name(_STALE_DESCRIPTION))

    def upstream_names(self) -> list[str]:
        names = (path.parent.name for path in self.patches.glob("*/upstream.toml"))
        return sorted(filter(is_name, names))

    def series_names(self) -> list[str]:
        names = (path.parts[-3:-1] for path in self.patches.glob("*/*/series.toml"))
        return sorted("/".join(parts) for parts in names if all(map(is_name, parts)))

    def require_series(self, name: str) -> None:
        try:
            with as_input_error():
                split_series(name)
            if not self.series_file(name).exists():
                raise InputError(f"there is no series {name}")
        except InputError as error:
            known = self.series_names()
            same_name = [series for series in known if series.endswith(f"/{name}")]
            error.hint = (
                f"Did you mean '{same_name[0]}'?"
                if same_name
                else suggest(name, known, "Series") or "Start one with `upstreamer new`."
            )
            raise

    def upstream(self, name: str) -> Upstream:
        path = self.upstream_file(name)
        if not path.exists():
            hint = suggest(name, self.upstream_names(), "Upstreams")
            raise InputError(
                f"there is no upstream {name}: {self.label(path)} does not exist",
                hint or "Register it with `upstreamer add`.",
            )
        return tomlfile.load(path, self.label(path), Upstream)

    def git_url(self, upstream: Upstream) -> str | None:
        """The upstream's URL, with a relative path taken from the workspace's root."""
        if upstream.git is None or not is_local_path(upstream.git):
            return upstream.git
        return os.path.normpath(self.root / os.path.expanduser(upstream.git))

    def lock(self, name: str, say: Say) -> AbstractContextManager[None]:
        """Held while a series' or an upstream's files, or its checkout, are read or changed."""
        return locks.exclusive(self._lock_file(f"for-{name.replace('/', '+')}"), name, say)

    def in_use(self, say: Say, *, alone: bool = False) -> AbstractContextManager[None]:
        return locks.in_use(self._lock_file("workspace"), "the workspace", say, alone=alone)

    def _lock_file(self, name: str) -> Path:
        # Every command that writes takes a lock first, so this is where the folder comes to be.
        if not (self.state / ".gitignore").exists():
            files.write_atomic(self.state / ".gitignore", b"*\n")
        return self.state / "locks" / f"{name}.lock"


def _upward(start: Path) -> list[Path]:
    if not start.is_dir():
        raise InputError(f"{start} is not a folder")
    return [start.resolve(), *start.resolve().parents]


def _is_workspace(folder: Path) -> bool:
    """A library can have a patches/ folder of its own, so that name alone is not enough."""
    patches = folder / "patches"
    if f"/{STATE}/checkouts/" in f"{folder}/" or not patches.is_dir():
        return False
    return (
        (folder / STATE).is_dir()
        or any(patches.glob("*/upstream.toml"))
        or any(patches.glob("*/*/series.toml"))
        or set(os.listdir(patches)) <= {".gitattributes"}  # as `init` leaves it
    )


def clone_root(inside: Path) -> Path | None:
    """The top of the git clone around a folder, past any submodule or worktree within it."""
    tops = [folder for folder in _upward(inside) if (folder / ".git").exists()]
    if tops and (tops[0] / ".git").is_file():
        link = os.fsdecode((tops[0] / ".git").read_bytes()).removeprefix("gitdir:").strip()
        git_folder = (tops[0] / link).resolve()
        return next((top for top in tops[1:] if git_folder.is_relative_to(top / ".git")), tops[0])
    return tops[0] if tops else None


def is_record(path: PurePath) -> bool:
    """Whether a path, from the workspace's root, is one of the records under patches/."""
    is_in_patches = path.parts[0] == "patches" and path.suffix == ".json"
    return is_in_patches and path.parent.name in (EVIDENCE, PUBLISHED, RESOLUTIONS)


def is_local_path(url: str) -> bool:
    """As git sees it: a colon before any slash makes a URL."""
    return ":" not in url.split("/")[0]
