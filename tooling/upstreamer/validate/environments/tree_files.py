"""The text files of one tree, as a checkout of it would show them."""

import json
import posixpath
from dataclasses import dataclass

from upstreamer.git.repository import LINK, Entry, Repository, is_folder

_MOST_LINKS = 40  # as in Linux


@dataclass(frozen=True)
class TreeFiles:
    repository: Repository
    tree: str

    def text(self, path: str) -> str | None:
        """None if it is no file, or a link that leaves the tree."""
        entry = self._follow(path)
        if entry is None or is_folder(entry):
            return None
        data = self.repository.content(entry)
        return data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n")

    def has(self, path: str) -> bool:
        """Whether it is a file or a folder, or a link to one in the tree."""
        return self._follow(path) is not None

    def names(self, folder: str) -> list[str]:
        """Of the files and folders directly in it."""
        entry = self._follow(folder)
        return sorted(self.repository.listing(entry))

    def real_path(self, path: str) -> str | None:
        """The path with its links followed, or None if those leave the tree or go in a circle."""
        done: list[str] = []
        left, links = path.split("/"), 0
        while left:
            name = left.pop(0)
            if name == "..":
                if not done:
                    return None
                done.pop()
            elif name not in ("", "."):
                entry = self.repository.entry(self.tree, "/".join([*done, name]))
                if entry is None or entry.mode != LINK:
                    done.append(name)
                    continue
                target, links = self.repository.content(entry).decode(errors="replace"), links + 1
                if posixpath.isabs(target) or links > _MOST_LINKS:
                    return None
                left = target.split("/") + left
        return "/".join(done) or "."

    def _follow(self, path: str) -> Entry | None:
        real = None if posixpath.isabs(path) else self.real_path(path)
        return self.repository.entry(self.tree, real) if real else None
