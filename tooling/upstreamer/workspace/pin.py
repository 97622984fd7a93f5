"""An exact upstream state."""

import re
from functools import cache

from msgspec import Struct
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from upstreamer.base.names import COMMIT_ID, BadValueError


@cache  # every run of a series records the same pin
def parse_release_file(file: str) -> tuple[str, Version]:
    """The project and version in the name of a wheel or source archive."""
    if not re.fullmatch(r"\w[\w.+!-]*", file):
        raise ValueError(f"{file!r} is not the name of a release file")
    if file.endswith(".whl"):
        return parse_wheel_filename(file)[:2]
    return parse_sdist_filename(file)


class Pin(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A git commit, or one release file. On a release, `commit` only says what it was cut from."""

    version: str | None = None
    file: str | None = None
    sha256: str | None = None
    commit: str | None = None

    def __post_init__(self) -> None:
        if self.commit is not None and not COMMIT_ID.fullmatch(self.commit):
            raise BadValueError("commit", f"{self.commit!r} is not a full commit id")
        version = None if self.version is None else Version(self.version)
        if self.file is None and self.sha256 is None and self.commit is not None:
            return
        if self.file is None or self.sha256 is None or version is None:
            raise ValueError("a pin needs either commit, or version, file and sha256")
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise BadValueError("sha256", f"{self.sha256!r} is not 64 lower-case hex digits")
        if parse_release_file(self.file)[1] != version:
            raise ValueError(f"the file {self.file} is not of version {self.version}")

    @property
    def identity(self) -> str:
        """What fixes the content: the file's hash or the commit id."""
        return self.sha256 or self.commit or ""

    @property
    def revision(self) -> str:
        """The version or the full commit id."""
        return str(self.version) if self.file else self.identity

    @property
    def label(self) -> str:
        return str(self.version) if self.file else self.identity[:12]
