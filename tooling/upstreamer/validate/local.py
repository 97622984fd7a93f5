"""Runs jobs on this machine."""

import os
import secrets
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from upstreamer.base import files, process
from upstreamer.evidence.wording import describe_exit
from upstreamer.harness.shared import messages, reaper, trace, variables
from upstreamer.harness.shared.job import BOOT, SEED_FAMILY, Job
from upstreamer.harness.shared.reports import JobDone, LauncherEnded, Report, Starting
from upstreamer.harness.supervisor.node import make_temporary
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.job import command_line

_MARKER = "UPSTREAMER_JOB"  # a variable by which the job's processes can be found


def new_seed() -> int:
    """The first of a family, whose pairs share their warm parents."""
    return secrets.randbelow(1 << 26) * SEED_FAMILY


def launch(job: Job, python: Interpreter, on_report: Callable[[Report], None]) -> str:
    """Run one job by itself."""
    with LocalHarness.open(Path(job.folder)) as harness:
        return harness.launch(job, python, on_report)


class LocalHarness:
    """Runs jobs one after another. Its supervisor stays between them, with its warm parents."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.first_seed = new_seed()  # jobs that begin with it can use the same parents
        self._folder, self._log, self._stack = folder, folder / "supervisor.log", stack
        self._running: tuple[str, process.Child] | None = None  # and its interpreter

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["LocalHarness"]:
        """No process is left when the block ends."""
        with ExitStack() as stack:
            yield cls(folder, stack)

    def launch(self, job: Job, python: Interpreter, on_report: Callable[[Report], None]) -> str:
        """Run the job to its end. Returns what to say of any side that has no report."""
        job.scratch = str(self._folder)
        make_temporary(job)
        code = None
        try:
            code = self._follow(self._supervisor(python), job, python, on_report)
        finally:
            if code != 0:
                self._stop()
            files.remove(Path(job.temporary))
        last = self._log.read_text(errors="replace").strip().splitlines()[-1:] if code == 1 else []
        return ": ".join([f"the launcher ended early ({describe_exit(code)})", *last])

    def _follow(
        self, child: process.Child, job: Job, python: Interpreter, tell: Callable[[Report], None]
    ) -> int:
        """Returns the exit code of the supervisor or a parent, or 0 if both go on."""
        with suppress(BrokenPipeError):
            requests = cast(IO[bytes], child.stdin)
            requests.write(messages.encode(job))
            requests.flush()
        for line in child.stdout or ():
            if line.startswith(b'{"event"') and line.endswith(b"\n"):  # the environment may print
                report = messages.decode(Report, line)
                if isinstance(report, JobDone):
                    return 0
                if isinstance(report, LauncherEnded):
                    self._stop()
                    return report.code
                if isinstance(report, Starting):
                    trace.started(f"ranks of the {report.side} side", command_line(job, python))
                tell(report)
        return child.wait()

    def _supervisor(self, python: Interpreter) -> process.Child:
        executable, child = self._running or (None, None)
        if child and child.poll() is None and executable == python.executable:
            return child
        self._stop()
        marker = uuid.uuid4().hex
        # The supervisor ends what the ranks started, unless it was itself killed.
        self._stack.callback(reaper.kill_all, lambda: reaper.marked(_MARKER, marker))
        env = {**variables.from_command(), _MARKER: marker, "PATH": python.search_path}
        command = [python.executable, BOOT, "supervisor.main:supervise", str(os.getpid())]
        child = self._stack.enter_context(process.in_own_session(command, env, self._log))
        self._running = python.executable, child
        return child

    def _stop(self) -> None:
        self._running = None
        self._stack.close()
