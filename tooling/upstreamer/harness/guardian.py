"""Runs a program, and ends it and all that it started if the caller dies, even by SIGKILL."""

import os
import sys

from . import reaper


def main(caller: str, *command: str) -> None:
    reaper.stand_guard(int(caller))
    _, status = os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)
    reaper.kill_descendants()
    code = os.waitstatus_to_exitcode(status)
    sys.exit(code if code >= 0 else 128 - code)
