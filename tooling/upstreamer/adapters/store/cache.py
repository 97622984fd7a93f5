"""The user's cache: clones, downloads and environments. Deleting it loses nothing."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from upstreamer.base import files, locks
from upstreamer.base.locks import Say

if TYPE_CHECKING:
    from upstreamer.model.pin import Pin


class Cache:
    def __init__(self, say: Say) -> None:
        chosen = os.environ.get("UPSTREAMER_CACHE") or platformdirs.user_cache_dir("upstreamer")
        # A folder of our own, since UPSTREAMER_CACHE may name one that holds other things.
        self.root = Path(os.path.expanduser(chosen)).resolve() / "upstreamer-1"
        self.say = say
        self.clones = self.root / "clones"
        self.downloads = self.root / "downloads"
        self.environments = self.root / "environments"
        self.builds = self.root / "builds"
        self.scratch = self.root / "scratch"
        self.answers = self.root / "answers"

    def clone(self, upstream: str, url: str | None) -> Path:
        return self.clones / f"{upstream}-{files.short_hash(url)}.git"

    def download(self, pin: "Pin") -> Path:
        return self.downloads / pin.identity / str(pin.file)

    def lock_file(self, name: str) -> Path:
        return self.root / "locks" / f"{name}.lock"

    def lock(self, name: str, what: str) -> AbstractContextManager[None]:
        return locks.exclusive(self.lock_file(name), what, self.say)

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        return locks.in_use(self.lock_file("cache"), "the cache", self.say, alone=alone)
