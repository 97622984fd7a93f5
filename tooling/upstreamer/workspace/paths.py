"""Where a workspace keeps things, and which upstreams and series it has."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from upstreamer.base import files, locks
from upstreamer.base.errors import InputError, suggest
from upstreamer.base.locks import Say
from upstreamer.base.names import as_input_error, is_name, split_series
from upstreamer.workspace import tomlfile
from upstreamer.workspace.settings import Upstream

STATE = ".upstreamer"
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
        self.rendered = self.state / "rendered"

    @classmethod
    def find(cls, start: Path) -> "Workspace":
        if not start.is_dir():
            raise InputError(f"{start} is not a folder")
        start = start.resolve()
        for folder in (start, *start.parents):
            # An upstream's checkout can have a patches/ folder of its own.
            in_checkout = f"/{STATE}/checkouts/" in f"{folder}/"
            if (folder / "patches").is_dir() and not in_checkout:
                return cls(folder)
        raise InputError(
            f"no workspace here: neither {start} nor a folder above it has patches/",
            "Run `upstreamer init`, or name a workspace with -C.",
        )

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


def is_local_path(url: str) -> bool:
    """As git sees it: a colon before any slash makes a URL."""
    return ":" not in url.split("/")[0]
