"""What a Python interpreter has installed."""

import os
import shutil
import sys

import msgspec

from upstreamer.base import process
from upstreamer.harness.protocol import BOOT
from upstreamer.model.errors import UnavailableError


class Interpreter(msgspec.Struct, frozen=True):
    executable: str
    version: str
    prefix: str
    base_prefix: str
    purelib: str
    sites: tuple[str, ...]
    installed: dict[str, str]
    torch_file: str | None
    torch: str | None

    @property
    def search_path(self) -> str:
        """Our PATH, with this interpreter's programs first."""
        return os.pathsep.join([os.path.dirname(self.executable), *os.get_exec_path()])


def inspect(python: str | None) -> Interpreter:
    """`python` is a path or a name on PATH; None means the interpreter that runs upstreamer."""
    found = shutil.which(os.path.expanduser(python or sys.executable))
    if found is None:
        raise UnavailableError(
            f"there is no Python interpreter {python!r}", "Give --python a path or a name on PATH."
        )
    # Not resolved: a virtual environment's python is a link that must be run by its own name.
    finished = process.run([os.path.abspath(found), BOOT, "probe"])
    try:
        return msgspec.json.decode(finished.stdout.splitlines()[-1], type=Interpreter)
    except (IndexError, msgspec.DecodeError):
        raise UnavailableError(
            f"{found} does not work as Python 3.10 or newer: {finished.complaint.splitlines()[-1]}"
        ) from None
