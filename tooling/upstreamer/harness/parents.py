"""The supervisor's side of the warm parents, and of the two ways to start ranks."""

import json
import os
import socket
import sys
from typing import Any

from . import reaper, seeds, variables
from .protocol import BOOT, Job, Launch, own_processes, processes


class LaunchError(Exception):
    """One of our own processes ended, with this exit code."""


class Parent:
    def __init__(self, env: dict[str, str], preload: list[str]) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.set_inheritable(True)
            numbers = map(str, (os.getpid(), theirs.fileno()))
            self.pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-u", BOOT, "warm", *numbers, *preload],
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)],  # our output is for reports
            )
            self._file = ours.makefile("rwb")

    def send(self, do: str, **fields: object) -> None:
        try:
            self._file.write(json.dumps({"do": do, **fields}).encode() + b"\n")
            self._file.flush()
        except OSError:
            raise self._ended() from None

    def answer(self) -> Any:
        try:
            return json.loads(self._file.readline())
        except (OSError, ValueError):
            raise self._ended() from None

    def ask(self, do: str, **fields: object) -> Any:
        self.send(do, **fields)
        return self.answer()

    def _ended(self) -> LaunchError:
        return LaunchError(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))


class Parents:
    def __init__(self, job: Job) -> None:
        self.launcher = job["launcher"]
        self._job = job
        self._preload = list(job["preload"])
        self._parents: list[Parent] = []
        self._family: int | None = None

    @property
    def _forks_python(self) -> bool:
        return self.launcher == "fork" and self._job["program"] != "command"

    def prepare(self, seed: int) -> None:
        """Have parents with this seed's hash seeds, and wait until they are warm."""
        job = self._job
        varied = self._forks_python and not job["own_hash_seed"]
        family = seed // seeds.FAMILY if varied else 0
        if self._parents and family == self._family:
            return
        reaper.kill_descendants()
        reaper.collect()
        env = variables.before_torch(job)
        hash_seeds = [seeds.hash_seed_of_parent(seed, each) for each in range(seeds.PARENTS)]
        envs = [{**env, "PYTHONHASHSEED": str(each)} for each in hash_seeds] if varied else [env]
        if varied and len(processes(job)) == len(job["seeds"]) == 1:
            envs = [envs[seeds.parent_of(seed, 0)]]
        preload = self._preload if self._forks_python else []
        self._parents, self._family = [Parent(each, preload) for each in envs], family
        self.preload([])

    def preload(self, modules: list[str]) -> None:
        modules = [each for each in modules if each not in self._preload and self._forks_python]
        self._preload += modules
        for parent in self._parents:
            parent.send("preload", modules=modules)
        for parent in self._parents:
            parent.answer()

    def describe(self) -> Any:
        job = self._job
        return self._parents[0].ask(
            "describe", device=job["device"], ranks=job["layout"][job["node"]]
        )

    def host_store(self, launch: Launch) -> int | None:
        """Returns its port. Under torchrun, this also starts the node's ranks."""
        if self._job["once"]:
            return None
        fresh = self.launcher == "torchrun"
        return int(self._parents[0].ask("store", folder=launch["folder"], then_torchrun=fresh))

    def start(self, launch: Launch, port: int | None) -> None:
        folder, fresh = launch["folder"], self.launcher == "torchrun"
        if fresh and port is not None:
            if self._job["node"] > 0:
                self._parents[0].ask("join", folder=folder, port=port)
            return
        asked = []
        for rank in own_processes(self._job):
            asked.append(self._parents[seeds.parent_of(launch["seed"], rank) % len(self._parents)])
            asked[-1].send("rank", folder=folder, number=rank, port=port, fresh=fresh)
        for parent in asked:
            parent.answer()

    def check(self) -> None:
        ours = {parent.pid for parent in self._parents}
        if codes := [code for pid, code in reaper.collect() if pid in ours]:
            raise LaunchError(codes[0])

    def launched(self) -> list[int]:
        """Every living process that a launch has started, directly or not."""
        ours = {parent.pid for parent in self._parents}
        return [pid for pid in reaper.descendants(os.getpid()) if pid not in ours]
