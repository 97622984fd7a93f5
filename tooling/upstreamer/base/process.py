"""The one place that starts programs. No shell is involved; only `detach` leaves one behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from upstreamer.base.errors import UnavailableError
from upstreamer.harness.shared import reaper, trace
from upstreamer.harness.shared.credentials import without_credentials, without_forge_tokens
from upstreamer.harness.shared.job import BOOT

Child = subprocess.Popen[bytes]
PIPE = subprocess.PIPE


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).strip()

    @property
    def complaint(self) -> str:
        """The end of standard error, fit to show."""
        lines = without_credentials(self.stderr.decode(errors="replace")).strip().splitlines()
        return "\n".join(lines[-8:]) or f"exit code {self.code}"


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Finished:
    """The program gets no forge token: pip, a build and even Python run other people's code."""
    with _explained(command):
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=without_forge_tokens(os.environ if env is None else env),
            cwd=cwd,
        )
    return finish(child)


def run_attached(command: Sequence[str], *, env: Mapping[str, str], cwd: Path, stdout: int) -> int:
    """Give a program the terminal, and Ctrl-C with it. Returns its exit code, as a shell would."""
    ours = signal.signal(signal.SIGINT, lambda _number, _frame: None)
    try:
        with _explained(command):
            child = subprocess.Popen(command, env=env, cwd=cwd, stdout=stdout)
        with ended_on_exit(child):
            code = child.wait()
    finally:
        signal.signal(signal.SIGINT, ours)
    return code if code >= 0 else 128 - code


def detach(command: Sequence[str], log: Path, *, inherits: int) -> None:
    """Start a program that goes on without us. `inherits` is a file descriptor that it keeps."""
    with log.open("ab") as output, _explained(command):
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=without_forge_tokens(os.environ),
            pass_fds=[inherits],
            start_new_session=True,
        )
    trace.started(f"process {child.pid}", command)
    child.returncode = 0  # or Python would warn that nobody waits for it


@contextmanager
def conversation(
    command: Sequence[str], stderr: IO[bytes]
) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The input and output of a program that ends when its input does."""
    with _explained(command):
        env = without_forge_tokens(os.environ)
        child = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=stderr, env=env)
    with suppress(BrokenPipeError), ended_on_exit(child):
        yield cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=2)


def guarded(command: Sequence[str | Path]) -> list[str | Path]:
    """The same command, which now ends with all that it started even if we are killed."""
    return [sys.executable, BOOT, "shared.reaper:run_guarded", str(os.getpid()), *command]


def finish(child: Child) -> Finished:
    """Collect a started program's output."""
    with ended_on_exit(child):
        stdout, stderr = child.communicate()
    return Finished(child.returncode, stdout, stderr)


@contextmanager
def in_own_session(command: Sequence[str], env: Mapping[str, str], stderr: Path) -> Iterator[Child]:
    """Run a program out of the terminal's reach, so that Ctrl-C ends it in order, through us."""
    with stderr.open("wb") as log, _explained(command):
        child = subprocess.Popen(
            command, stdin=PIPE, stdout=PIPE, stderr=log, env=env, start_new_session=True
        )
    try:
        with suppress(BrokenPipeError), ended_on_exit(child):
            yield child
    finally:
        reaper.kill_all(lambda: reaper.in_session(child.pid))


@contextmanager
def _explained(command: Sequence[str | Path]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"cannot start {command[0]}: {error.strerror}") from None


@contextmanager
def ended_on_exit(child: Child) -> Iterator[None]:
    """Every program passes through here, which logs it, and ends it if it outlives the block."""
    command = cast(Sequence[str], child.args)
    with trace.timed(f"process {child.pid}", command) as ending, child:
        try:
            yield
            ending.text = "stopped" if child.poll() is None else f"exit code {child.returncode}"
        finally:
            if child.poll() is None:
                family = reaper.descendants(child.pid)
                # SIGTERM first, so that git removes its lock files.
                reaper.send([child.pid, *family], signal.SIGTERM)
                try:
                    child.wait(timeout=5)
                except subprocess.TimeoutExpired:
                    child.kill()
                reaper.send(family, signal.SIGKILL)
