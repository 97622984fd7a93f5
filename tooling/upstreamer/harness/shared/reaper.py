"""Ending processes, however they detached themselves. Linux only."""

import contextlib
import ctypes
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "prctl failed")


def die_with_parent(parent: int, how: signal.Signals) -> None:
    _prctl(_PR_SET_PDEATHSIG, how)
    if os.getppid() != parent:
        raise SystemExit("the process that started this one is gone")


def _read_all(name: str) -> Iterator[tuple[int, bytes]]:
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{entry}/{name}", "rb") as file:
            yield int(entry), file.read()


def descendants(root: int) -> list[int]:
    """The living processes below `root`."""
    return _below(lambda parent, _session: parent == root)


def in_session(leader: int) -> list[int]:
    """The living processes of a session, whose leader may be gone, and all below them."""
    return _below(lambda _parent, session: session == leader)


def _below(is_top: Callable[[int, int], bool]) -> list[int]:
    children: dict[int, list[int]] = {}
    pids: list[int] = []
    dead = set()
    for pid, stat in _read_all("stat"):
        if fields := stat.rpartition(b")")[2].split():
            parent, session = int(fields[1]), int(fields[3])
            (pids if is_top(parent, session) else children.setdefault(parent, [])).append(pid)
            if fields[0] == b"Z" and fields[17] == b"1":  # a zombie with no thread left
                dead.add(pid)
    for pid in pids:
        pids.extend(children.get(pid, []))
    return [pid for pid in pids if pid not in dead]


def is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] != b"Z"
    except (OSError, IndexError):
        return False


def collect() -> list[tuple[int, int]]:
    """The children that have ended, adopted ones too, each with its exit code."""
    ended = []
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((child[0], os.waitstatus_to_exitcode(child[1])))
    return ended


def marked(variable: str, value: str) -> list[int]:
    """The processes that inherited an environment variable, wherever they are now."""
    entry = f"{variable}={value}".encode()
    return [pid for pid, environ in _read_all("environ") if entry in environ.split(b"\0")]


def send(pids: list[int], how: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, how)


def kill_all(find: Callable[[], list[int]]) -> None:
    """Kill until `find` finds none. Gives up on a process that is stuck in the kernel."""
    deadline = time.monotonic() + 10
    pids: list[int] = []
    # A dying process loses its environment and its parent some time before it lets go of the rest.
    while (pids := [*{*find(), *filter(is_alive, pids)}]) and time.monotonic() < deadline:
        send(pids, signal.SIGKILL)
        time.sleep(0.004)


def kill_descendants() -> None:
    kill_all(lambda: descendants(os.getpid()))


def stand_guard(parent: int, *folders: str) -> None:
    """Have a signal or the parent's death end this process, all below it, and `folders`."""

    def abandon(number: int, _frame: object) -> None:
        kill_descendants()
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(128 + number)

    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # keeps daemonised grandchildren among the descendants
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, abandon)
    die_with_parent(parent, signal.SIGTERM)


def wait_for(pid: int) -> int:
    """A child's exit code, which is negative for a signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def run_guarded(caller: str, *command: str) -> None:
    """Run a program, and end it and all that it started if the caller dies, even by SIGKILL."""
    stand_guard(int(caller))
    code = wait_for(os.posix_spawn(command[0], command, os.environ))
    kill_descendants()
    raise SystemExit(code if code >= 0 else 128 - code)
