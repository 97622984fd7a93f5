"""The user's cache: clones, downloads and environments. Deleting it loses nothing."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

import platformdirs

from upstreamer.base import files, locks
from upstreamer.base.locks import Say
from upstreamer.workspace.pin import Pin


class Cache:
    def __init__(self, say: Say, folder: Path | None = None) -> None:
        usual = os.environ.get("UPSTREAMER_CACHE") or platformdirs.user_cache_dir("upstreamer")
        chosen = folder or usual
        # A folder of our own, since UPSTREAMER_CACHE may name one that holds other things.
        self.root = Path(os.path.expanduser(chosen)).resolve() / "upstreamer-1"
        self.say = say
        self.clones = self.root / "clones"
        self.downloads = self.root / "downloads"
        self.wheels = self.root / "wheels"
        self.environments = self.root / "environments"
        self.builds = self.root / "builds"
        self.sides = self.root / "sides"
        self.imports = self.root / "imports"  # bytecode, and what the warm parents can import
        self.scratch = self.root / "scratch"
        self.replies = self.root / "replies"
        self.checked_clones: set[Path] = set()  # for damage, once in each command

    def clone(self, upstream: str, url: str | None, written: str | None = None) -> Path:
        """`written` is the URL as upstream.toml has it, which may be a relative path."""
        path = self.clones / f"{upstream}-{files.short_hash(url)}.git"
        if url and written not in (None, url) and not (path.exists() or os.path.exists(url)):
            fetched = self.clone(upstream, written)
            return fetched.resolve() if fetched.exists() else path
        return path

    def alias_clone(self, clone: Path, upstream: str, written: str | None) -> None:
        """So that it is found from a copy of the workspace, where that path means another."""
        alias = self.clone(upstream, written)
        if alias != clone and (alias.is_symlink() or not alias.exists()):
            with self.lock(alias.name, "the clone"):
                alias.unlink(missing_ok=True)
                alias.symlink_to(clone.name)

    def download(self, pin: Pin) -> Path:
        return self.downloads / pin.identity / str(pin.file)

    def lock_file(self, name: str) -> Path:
        return self.root / "locks" / f"{name}.lock"

    def lock(self, name: str, what: str) -> AbstractContextManager[None]:
        return locks.exclusive(self.lock_file(name), what, self.say)

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        return locks.in_use(self.lock_file("cache"), "the cache", self.say, alone=alone)
