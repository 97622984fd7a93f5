"""Runs a job on this machine."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path

from upstreamer.base import files, process
from upstreamer.evidence.wording import describe_exit
from upstreamer.harness.shared import messages, reaper, trace, variables
from upstreamer.harness.shared.job import BOOT, Job
from upstreamer.harness.shared.reports import LauncherEnded, Report, Starting
from upstreamer.harness.supervisor.node import make_temporary
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.job import command_line

_MARKER = "UPSTREAMER_JOB"  # a variable by which the job's processes can be found


def launch(job: Job, python: Interpreter, on_report: Callable[[Report], None]) -> str:
    """Run the job to its end. Returns what to say of any side that has no report."""
    job_file, log = Path(job.folder, "job.json"), Path(job.folder, "supervisor.log")
    make_temporary(job)
    job_file.write_bytes(messages.encode(job))
    codes: list[int] = []

    def on_line(line: bytes) -> None:
        if line.startswith(b'{"event"') and line.endswith(b"\n"):  # the environment may print too
            report = messages.decode(Report, line)
            if isinstance(report, Starting):
                trace.started(f"ranks of the {report.side} side", command_line(job, python))
            if isinstance(report, LauncherEnded):
                codes.append(report.code)
            else:
                on_report(report)

    env = {**variables.from_command(), _MARKER: uuid.uuid4().hex, "PATH": python.search_path}
    command = [python.executable, BOOT, "supervisor.main:supervise", job_file, str(os.getpid())]
    try:
        codes.append(process.stream(list(map(str, command)), on_line, env=env, stderr=log))
    finally:
        # The supervisor ends what the ranks started, unless it was itself killed.
        reaper.kill_all(lambda: reaper.marked(_MARKER, env[_MARKER]))
        files.remove(Path(job.temporary))
    last = log.read_text(errors="replace").strip().splitlines()[-1:] if codes[0] == 1 else []
    return ": ".join([f"the launcher ended early ({describe_exit(codes[0])})", *last])
