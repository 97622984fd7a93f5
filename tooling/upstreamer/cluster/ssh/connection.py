"""One `ssh` process, with the user's settings, through which the far end's server is called."""

import json
import re
import shlex
import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from upstreamer.base import process
from upstreamer.base.errors import UnavailableError
from upstreamer.base.locks import Say
from upstreamer.cluster.ssh import bootstrap, wire
from upstreamer.cluster.ssh.program import FarPython, Program
from upstreamer.evidence.jobs import SshAddress

_OPTIONS = (
    # A host's settings may be those for a terminal.
    *("-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes"),
    "-oServerAliveInterval=15",  # or a dead connection would go unnoticed for hours
)
# Any login shell, csh and fish too, passes this on unchanged. The real command is its first input.
_COMMAND = """sh -c 'read -r line; eval "$line"'"""
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(15, 10, -1)))
_IS_NEW_ENOUGH = "import sys; sys.exit(sys.version_info < (3, 11))"
_RUN_FIRST_LINE = "import json, sys; exec(json.loads(sys.stdin.buffer.readline()))"
_RETRY_SECONDS = 3.0  # servers ban a client that knocks too often


class DisconnectedError(UnavailableError):
    """ssh could not log in, or has lost its connection."""


class Connection(ExitStack):
    """It logs in at the first call, and again after it was lost. Leaving its block logs out."""

    def __init__(self, address: SshAddress, say: Say) -> None:
        super().__init__()
        self.host = address.host
        self._address, self._say = address, say
        self._pipes: tuple[IO[bytes], IO[bytes]] | None = None
        self._failed_login: tuple[float, DisconnectedError] | None = None  # with its time

    def call(self, method: str, returns: Any, *arguments: object) -> Any:
        """Call a method of `Server`, whose result has the type `returns`.

        Each can safely be repeated. So a connection that was lost, as it also is to Ctrl-C, is made
        again once.
        """
        if self._pipes:
            with suppress(DisconnectedError):
                return self._call(method, returns, arguments)
        return self._call(method, returns, arguments)

    def _call(self, method: str, returns: Any, arguments: tuple[object, ...]) -> Any:
        if self._failed_login and time.monotonic() < self._failed_login[0] + _RETRY_SECONDS:
            raise self._failed_login[1]
        try:
            requests, answers = self._pipes = self._pipes or self._log_in()
            wire.send(requests, wire.Call(method, list(map(wire.raw, arguments))))
            answer: wire.Answer = wire.parsed(wire.receive(answers), wire.Answer)
        except (EOFError, BrokenPipeError):
            what = "lost the connection to" if self._pipes else "cannot reach"
            error = DisconnectedError(f"{what} {self.host}: {self._last_words()}")
            self._failed_login = None if self._pipes else (time.monotonic(), error)
            self._log_out()
            raise error from None
        except BaseException:  # such as Ctrl-C, after which the next answer would be this call's
            self._log_out()
            raise
        if answer.failure:
            raise answer.failure.as_error(self.host)
        return wire.parsed(answer.value, returns)

    def _log_out(self) -> None:
        self._pipes = None
        self.close()

    def _last_words(self) -> str:
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "ssh ended without a word"

    def _log_in(self) -> tuple[IO[bytes], IO[bytes]]:
        if shutil.which("ssh") is None:
            raise UnavailableError("there is no ssh on PATH", "Install OpenSSH's client.")
        self._errors = self.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        command = ["ssh", *_OPTIONS, "--", self.host, _COMMAND]
        requests, answers = self.enter_context(process.conversation(command, self._errors))

        def ask(*lines: bytes) -> dict[str, Any]:
            requests.write(b"".join(lines))
            requests.flush()
            return self._next_answer(answers)

        source = Path(bootstrap.__file__).read_text()
        start = f"{_start_python(self._address.python)}\n".encode()
        facts = ask(start, _as_line(source), _as_line(self._address.shared))
        program = Program(msgspec.convert(facts, FarPython))
        if ask(_as_line(program.name))["is_installed"]:
            self._next_answer(answers)  # the server's greeting
        else:
            self._say(f"copying upstreamer to {self.host}, once for each version")
            archive = program.archive()
            ask(_as_line(len(archive)), archive)
        return requests, answers

    def _next_answer(self, answers: IO[bytes]) -> dict[str, Any]:
        for line in answers:
            if line.startswith(bootstrap.MARK.encode()) and line.endswith(b"\n"):
                answer: dict[str, Any] = json.loads(line[len(bootstrap.MARK) :])
                if "problem" in answer:
                    hint = "Mend that there, or change the profile."
                    raise UnavailableError(f"cannot use {self.host}: {answer['problem']}", hint)
                return answer
        raise EOFError


def _as_line(value: object) -> bytes:
    return f"{json.dumps(value)}\n".encode()


def _start_python(own: str | None) -> str:
    """A line for sh that starts the first Python that is new enough: the profile's, or another."""
    candidates = [*([_as_shell_word(own)] if own else []), *_PYTHONS]
    problem = {"problem": "it has no Python 3.11 or newer: name one with python in the profile"}
    return (
        f"for python in {' '.join(candidates)}; do "
        f'"$python" -I -c {shlex.quote(_IS_NEW_ENOUGH)} </dev/null 2>/dev/null && '
        f'exec "$python" -I -c {shlex.quote(_RUN_FIRST_LINE)}; done; '
        f"echo; echo {shlex.quote(f'{bootstrap.MARK} {json.dumps(problem)}')}"
    )


def _as_shell_word(path: str) -> str:
    """Quoted, but for a `~` at its start and its variables, which are those of the far end."""
    parts = re.split(r"(\$\w+|\$\{\w+\})", re.sub(r"^~/", "$HOME/", path))
    return "".join(f'"{part}"' if n % 2 else shlex.quote(part) for n, part in enumerate(parts))
