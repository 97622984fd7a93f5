"""Runs git so that neither the user's settings nor an enclosing repository change the result."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO, cast

from upstreamer.base import process
from upstreamer.base.errors import UnavailableError
from upstreamer.base.process import Finished
from upstreamer.harness.shared.variables import GIT_LOCATION

OLDEST_GIT = (2, 34)
_ALWAYS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "gc.auto=0",  # it would detach, and outlive the command
    "maintenance.auto=false",
    "protocol.ext.allow=never",
)
_SEALED = ("core.attributesFile=/dev/null",)
_SEALED_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}


def git(
    folder: Path,
    *args: str | Path,
    stdin: bytes | IO[bytes] = b"",
    env: Mapping[str, str] | None = None,
    as_user: bool = False,
    check: bool = True,
) -> Finished:
    """Run git in `folder`. `as_user` keeps the user's settings: credentials, proxies, ignores."""
    with tempfile.TemporaryFile() as spool:
        if isinstance(stdin, bytes):
            spool.write(stdin)
            spool.seek(0)
            stdin = spool
        with _started(folder, args, stdin, env, as_user) as child:
            finished = process.finish(child)
    if check and finished.code != 0:
        name = next((str(arg) for arg in args if not str(arg).startswith("-")), "")
        raise UnavailableError(f"git {name} failed in {folder}: {finished.complaint}")
    return finished


@contextmanager
def conversation(folder: Path, *args: str | Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The input and output of a git that answers request after request until the block ends."""
    with _started(folder, args, process.PIPE, None, False) as child, process.ended_on_exit(child):
        yield cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        child.communicate()


@contextmanager
def _started(
    folder: Path,
    args: Sequence[str | Path],
    stdin: IO[bytes] | int,
    env: Mapping[str, str] | None,
    as_user: bool,
) -> Iterator[process.Child]:
    if shutil.which("git") is None:
        raise UnavailableError("git is not on PATH", "Install git 2.34 or newer.")
    from git import Git  # slow to load, and most uses of `status` need none

    ours = {**({} if as_user else _SEALED_ENV), **(env or {})}
    inherited = (name for name in os.environ if name.startswith("GIT_") and name not in ours)
    unwanted = [
        name
        for name in inherited
        if name in GIT_LOCATION or not (as_user or name == "GIT_EXEC_PATH")
    ]
    # GitPython can add to the environment but not take from it.
    command = ["env", *(f"--unset={name}" for name in unwanted)] if unwanted else []
    command += ["git", "-C", str(folder)]
    for setting in _ALWAYS if as_user else _ALWAYS + _SEALED:
        command += ["-c", setting]
    command += map(str, args)

    # GitPython kills the program when this wrapper goes, so it must outlive the block.
    source = cast(BinaryIO, stdin)
    started = Git().execute(command, istream=source, env=ours, as_process=True, shell=False)
    yield cast(process.Child, started.proc)


def version() -> str:
    return git(Path("/"), "--version").text.split()[2]


def version_numbers(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", text)[:3])
