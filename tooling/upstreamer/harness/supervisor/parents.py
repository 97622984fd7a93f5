"""A node's warm parents, which outlast a job so that the next need not import torch again."""

import contextlib
import json
import os
import socket
import sys
from collections.abc import Sequence
from typing import Any

from ..shared import messages, reaper
from ..shared.job import BOOT


class LaunchError(Exception):
    """One of our own processes ended, with this exit code."""


class Parent:
    """Our end of a warm parent. A request calls a method of `rank.warm_parent.WarmParent`."""

    def __init__(self, env: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.set_inheritable(True)
            command = [sys.executable, "-u", BOOT, "rank.warm_parent:serve"]
            command += [str(os.getpid()), str(theirs.fileno())]
            to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]  # our own output is for reports
            self.pid = os.posix_spawn(sys.executable, command, env, file_actions=to_stderr)
            self._file = ours.makefile("rwb", buffering=0)

    def send(self, *request: object) -> None:
        with contextlib.suppress(OSError):  # then no answer comes
            self._file.write(messages.encode(request))

    def answer(self) -> Any:
        try:
            return json.loads(self._file.readline())
        except (OSError, ValueError):
            raise LaunchError(reaper.wait_for(self.pid)) from None

    def ask(self, *request: object) -> Any:
        self.send(*request)
        return self.answer()


class Parents:
    def __init__(self) -> None:
        self.running: list[Parent] = []
        self._envs: list[dict[str, str]] = []
        self._imported: set[str] = set()

    def ask(self, *request: object) -> Any:
        """For what any of them can do."""
        return self.running[0].ask(*request)

    def provide(
        self, envs: list[dict[str, str]], modules: Sequence[str], dependencies: Sequence[str] = ()
    ) -> None:
        """Have one parent with each of these environments, which has imported this and no more."""
        wanted = {*modules, *dependencies}
        if envs != self._envs or not self._imported <= wanted:
            reaper.kill_descendants()
            reaper.collect()
            self.running, self._envs, self._imported = list(map(Parent, envs)), envs, set()
        if wanted != self._imported:
            for parent in self.running:
                parent.send("preload", modules, dependencies)
            for parent in self.running:
                parent.answer()
            self._imported = wanted
