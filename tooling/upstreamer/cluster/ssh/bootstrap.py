"""The first thing that runs at the far end: it has upstreamer installed, and becomes its server.

Its source is sent as text, so it can use only the standard library. Each of its answers is a line
that begins with MARK, since a login may print anything before that.
"""

import io
import json
import os
import platform
import shutil
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path
from typing import NoReturn

MARK = "upstreamer says:"


def _tell(**answer: object) -> None:
    sys.stdout.write(f"\n{MARK} {json.dumps(answer)}\n")
    sys.stdout.flush()


def _refuse(problem: str) -> NoReturn:
    _tell(problem=problem)
    sys.exit(1)


def _install(target: Path, archive: bytes) -> None:
    """As a virtual environment with no scripts, which can be renamed once it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=target.parent) as temporary:
        staged = Path(temporary, "program")
        venv.create(staged, symlinks=True)
        packages = sysconfig.get_path("purelib", "venv", {"base": str(staged)})
        zipfile.ZipFile(io.BytesIO(archive)).extractall(packages)
        try:
            staged.rename(target)
        except OSError:
            if not target.is_dir():  # or else another command was faster
                raise


def main() -> None:
    requests = sys.stdin.buffer
    written = os.path.expandvars(os.path.expanduser(json.loads(requests.readline())))
    shared = Path(written).resolve()
    if shutil.which("git") is None:
        _refuse("it has no git on the PATH that ssh gives a command")
    if "$" in written:
        _refuse(f"shared has a variable that is not set there: {written}")
    if not shared.parent.is_dir():
        _refuse(f"the shared folder cannot be made in {shared.parent}")
    _tell(
        executable=os.path.realpath(sys.executable),
        version=sys.version_info[:2],
        machine=platform.machine(),
        glibc=platform.libc_ver()[1],
    )
    program = shared / "upstreamer-programs" / json.loads(requests.readline())
    _tell(is_installed=(is_installed := program.is_dir()))
    if not is_installed:
        archive = requests.read(int(requests.readline()))
        try:
            _install(program, archive)
        except OSError as error:
            _refuse(f"upstreamer cannot be installed in {shared}: {error}")
    python = str(program / "bin/python")
    os.execv(python, [python, "-P", "-m", "upstreamer.cluster.ssh.server"])


if __name__ == "__main__":
    main()
