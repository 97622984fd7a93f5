"""Read the whole cache, and remove what is damaged. Other commands check only what they use."""

from collections.abc import Iterator
from pathlib import Path

from upstreamer.base import files, seals
from upstreamer.git.clone import Clone
from upstreamer.validate.environments import wheels
from upstreamer.workspace.cache import Cache


def remove_damage(cache: Cache) -> list[str]:
    """Returns the entries that were damaged, by their path in the cache."""
    damaged = [
        *_clones(cache),
        *_downloads(cache),
        *wheels.remove_damaged(cache),
        *_sealed_folders(cache),
    ]
    return [path.relative_to(cache.root).as_posix() for path in damaged]


def _clones(cache: Cache) -> Iterator[Path]:
    for path in sorted(cache.clones.glob("*.git")):
        clone = Clone(path, cache.lock_file(path.name), cache.say)
        if not path.is_symlink() and clone.mend(read_all=True):
            yield path


def _downloads(cache: Cache) -> Iterator[Path]:
    for path in sorted(cache.downloads.glob("*/*")):
        sha256 = path.parent.name
        with cache.lock(f"download-{sha256}", path.name):
            if path.is_file() and files.sha256_of(path) != sha256:
                path.unlink()
                yield path


def _sealed_folders(cache: Cache) -> Iterator[Path]:
    locks = {folder: folder.name for folder in cache.environments.glob("[!.]*")}
    locks.update({folder: f"build-{folder.name}" for folder in cache.builds.glob("[!.]*")})
    # One without a seal is being made, or will be made afresh.
    for folder in sorted(filter(seals.is_sealed, locks)):
        with cache.lock(locks[folder], folder.name):
            if seals.is_sealed(folder) and seals.find_damage(folder, read_all=True):
                files.remove_atomic(folder)
                yield folder
