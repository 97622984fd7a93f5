"""What a Python interpreter has installed."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import msgspec
from packaging.requirements import Requirement

from upstreamer.base import process
from upstreamer.base.errors import UnavailableError
from upstreamer.base.locks import Say
from upstreamer.harness.shared.job import BOOT
from upstreamer.workspace.needs import Needs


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
    cuda: bool  # whether its torch is a CUDA build
    locations: tuple[str, ...]  # of the packages that were asked about
    rocm: bool = False  # whether its torch is a ROCm build, which also calls its GPUs `cuda`

    @property
    def for_gpus(self) -> bool:
        return self.cuda or self.rocm

    def selects(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether the requirement's marker, if it has one, holds for this interpreter."""
        short = ".".join(self.version.split(".")[:2])
        values = {"python_version": short, "python_full_version": self.version, "extra": extra}
        return requirement.marker is None or requirement.marker.evaluate(values)

    @property
    def search_path(self) -> str:
        """Our PATH, with this interpreter's programs first."""
        return os.pathsep.join([os.path.dirname(self.executable), *os.get_exec_path()])


def choose(python: str | None, needs: Needs, say: Say) -> Interpreter:
    """The user's choice, or else ours. If that cannot serve for want of torch, the one on PATH."""
    chosen = inspect(python)
    if python is None and chosen.torch is None and not needs.installs_torch:
        with suppress(UnavailableError):
            if (other := inspect("python3")).torch:
                _say_once(say, f"using {other.executable}, which has torch {other.torch}")
                return other
    return chosen


@cache
def _say_once(say: Say, text: str) -> None:
    say(text)


def inspect(python: str | None, packages: Sequence[str] = ()) -> Interpreter:
    """`python` is a path or a name on PATH; None means the interpreter that runs upstreamer."""
    path = shutil.which(os.path.expanduser(python or sys.executable))
    if path is None:
        raise UnavailableError(
            f"there is no Python interpreter {python!r}", "Give --python a path or a name on PATH."
        )
    # Not resolved: a virtual environment's python is a link that must be run by its own name.
    finished = process.run([os.path.abspath(path), BOOT, "shared.probe:describe", *packages])
    try:
        return msgspec.json.decode(finished.stdout.splitlines()[-1], type=Interpreter)
    except (IndexError, msgspec.DecodeError):
        raise UnavailableError(
            f"{path} does not work as Python 3.10 or newer: {finished.complaint.splitlines()[-1]}"
        ) from None
