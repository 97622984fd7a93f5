"""Which of a repository's files a release leaves out on purpose.

A release does not say, so this goes by where a file lies and by what is shipped beside it.
"""

import posixpath
from collections.abc import Iterable

from upstreamer.patches.file_kinds import is_auxiliary


class Shipped:
    """The files of one release."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = set(paths)
        self._folders = {_kind(path, posixpath.dirname(path)) for path in self._paths}
        self._tops = {_kind(path, path.partition("/")[0]) for path in self._paths}

    def leaves_out(self, path: str) -> bool:
        """Whether the release would lack this file even if its repository had it."""
        return self.never_ships(path) or _kind(path, posixpath.dirname(path)) not in self._folders

    def never_ships(self, path: str) -> bool:
        """The same, without trusting a missing folder: that may be new, or deleted upstream."""
        if path in self._paths:
            return False
        top, slash, _ = path.partition("/")
        return not slash or _kind(path, top) not in self._tops or is_auxiliary(path)


def _kind(path: str, folder: str) -> tuple[str, str]:
    return folder, posixpath.splitext(path)[1]
