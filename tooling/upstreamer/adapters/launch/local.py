"""Runs a job's sides on this machine, one after the other."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from upstreamer.adapters.interpreters import Interpreter
from upstreamer.base import process
from upstreamer.harness import reaper
from upstreamer.harness.protocol import BOOT, Job
from upstreamer.model.blame import describe_exit
from upstreamer.model.evidence import RankError

_MARKER = "UPSTREAMER_JOB"
_WITHHELD = (
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "PYTHONOPTIMIZE",  # it would remove the script's assertions
    "PYTHONINSPECT",
)


class RankReport(msgspec.Struct):
    rank: int
    exit_code: int | None
    seconds: float
    error: RankError | None
    logs: list[str]


class SideReport(msgspec.Struct, tag_field="event", tag="side"):
    side: str
    seconds: float
    hang: str | None
    ranks: list[RankReport]


class HostReport(msgspec.Struct, tag_field="event", tag="host"):
    versions: dict[str, str]
    accelerators: list[str]


class Starting(msgspec.Struct, tag_field="event", tag="starting"):
    side: str


@dataclass
class Launched:
    host: HostReport | None = None
    sides: dict[str, SideReport] = field(default_factory=dict)
    failure: str | None = None  # why the sides that are missing did not run


def launch(
    job: Job, python: Interpreter, folder: Path, starting: Callable[[str], None]
) -> Launched:
    job_file, log = folder / "job.json", folder / "supervisor.log"
    job_file.write_bytes(msgspec.json.encode(job))
    launched = Launched()
    decoder = msgspec.json.Decoder(SideReport | HostReport | Starting)

    def on_line(line: bytes) -> None:
        if not line.startswith(b'{"event"'):
            return  # torch, or something in the environment, prints too
        report = decoder.decode(line)
        if isinstance(report, Starting):
            starting(report.side)
        elif isinstance(report, HostReport):
            launched.host = report
        else:
            launched.sides[report.side] = report

    env = _environment(job, python)
    command = [python.executable, BOOT, "supervisor", str(job_file), str(os.getpid())]
    try:
        code = process.stream(command, on_line, env=env, stderr=log)
    finally:
        # The supervisor ends what the ranks started, unless it was itself killed.
        reaper.kill_all(lambda: reaper.marked(_MARKER, env[_MARKER]))
    last = log.read_text(errors="replace").strip().splitlines()[-1:] if code == 1 else []
    launched.failure = f"the launcher ended early ({describe_exit(code)})" + "".join(
        f": {line}" for line in last
    )
    return launched


def _environment(job: Job, python: Interpreter) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    env[_MARKER] = uuid.uuid4().hex
    env["PATH"] = os.pathsep.join([os.path.dirname(python.executable), *os.get_exec_path()])
    if inherited := env.get("PYTHONPATH"):  # the ranks work in another folder
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, inherited.split(os.pathsep)))
    if "CUDA_VISIBLE_DEVICES" in job["env"]:  # the supervisor counts the devices
        env["CUDA_VISIBLE_DEVICES"] = job["env"]["CUDA_VISIBLE_DEVICES"]
    return env
