"""Checks on names, refs, URLs and paths, made before any of them reaches another program.

The checks raise ValueError, so that a file's reader can add the file and line.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from upstreamer.base.errors import InputError

FORMAT = 1  # of the TOML files, patches and records that this version writes
COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
STOPPED_REBASE = ".git/upstreamer-rebase.json"  # in a checkout whose rebase waits for the user

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


class BadValueError(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def checking(key: str) -> Iterator[None]:
    """Say which key a check is about, so that the error can point at its line."""
    try:
        yield
    except ValueError as error:
        raise BadValueError(key, str(error)) from None


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and ".." not in name and not name.endswith((".", ".lock"))


def check_name(name: str, what: str) -> None:
    if not is_name(name):
        raise ValueError(
            f"{name!r} is not a valid {what} name: use up to 100 letters, digits, '-', '_' and "
            "single dots, and start with a letter or digit"
        )


def split_series(name: str) -> tuple[str, str]:
    upstream, slash, short = name.partition("/")
    if not slash:
        raise ValueError(f"{name!r} is not a series: write it as UPSTREAM/NAME")
    check_name(upstream, "upstream")
    check_name(short, "series")
    return upstream, short


def check_argument(value: str, what: str) -> None:
    """Refuse what a program could take for an option."""
    if not value.strip() or value.startswith("-") or _CONTROL.search(value):
        raise ValueError(
            f"{value!r} is not a valid {what}: it is empty, starts with '-' or holds a control "
            "character"
        )


def check_regex(key: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise BadValueError(key, f"it is not a regex: {error}") from None


def check_branch(name: str) -> None:
    check_argument(name, "branch")
    if re.search(r"[ ~^:?*[\\]|\.\.|@\{|//|(^|/)\.|^/|[/.]$|\.lock(/|$)|^@$", name):
        raise ValueError(f"{name!r} is not a valid branch name")


def check_repository(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/(?!\.\.?$)[\w.-]+", name, re.A):
        raise ValueError(f"{name!r} is not a repository: write it as OWNER/NAME")


def check_git_url(url: str) -> None:
    check_argument(url, "git URL")
    if url.startswith(("ext::", "fd::")):
        raise ValueError(f"{url!r} is not a valid git URL: that transport runs a command")


def check_relative(path: str) -> None:
    pure = PurePosixPath(path)
    if not path or pure.is_absolute() or ".." in pure.parts or _CONTROL.search(path):
        raise ValueError(f"{path!r} must be a relative path without '..'")


def leaves_tree(path: str) -> bool:
    """Whether writing `path` would go outside a checkout, or into git's own files."""
    parts = path.lower().split("/")
    return path.startswith("/") or ".." in parts or ".git" in parts
