"""Runs a job on this machine."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path

import msgspec

from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.launch.reports import Failure, Report
from upstreamer.adapters.launch.tokens import inherited
from upstreamer.base import process
from upstreamer.harness import reaper
from upstreamer.harness.protocol import BOOT, Job
from upstreamer.model.wording import describe_exit

_MARKER = "UPSTREAMER_JOB"


def launch(job: Job, python: Interpreter, on_report: Callable[[Report], None]) -> str:
    """Returns why the sides that have no report did not run."""
    job_file, log = Path(job["folder"], "job.json"), Path(job["folder"], "supervisor.log")
    job_file.write_bytes(msgspec.json.encode(job))
    decoder = msgspec.json.Decoder(Report)
    codes: list[int] = []

    def on_line(line: bytes) -> None:
        if line.startswith(b'{"event"') and line.endswith(b"\n"):  # the environment may print too
            report = decoder.decode(line)
            if isinstance(report, Failure):
                codes.append(report.code)
            else:
                on_report(report)

    env = _environment(python)
    command = [python.executable, BOOT, "supervisor", str(job_file), str(os.getpid())]
    try:
        codes.append(process.stream(command, on_line, env=env, stderr=log))
    finally:
        # The supervisor ends what the ranks started, unless it was itself killed.
        reaper.kill_all(lambda: reaper.marked(_MARKER, env[_MARKER]))
    last = log.read_text(errors="replace").strip().splitlines()[-1:] if codes[0] == 1 else []
    return ": ".join([f"the launcher ended early ({describe_exit(codes[0])})", *last])


def _environment(python: Interpreter) -> dict[str, str]:
    return {**inherited(), _MARKER: uuid.uuid4().hex, "PATH": python.search_path}
