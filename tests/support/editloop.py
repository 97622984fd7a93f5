"""Drives `try` and `shell` as programs of their own, on a pipe or on a real terminal."""

import fcntl
import os
import pty
import re
import select
import subprocess
import sys
import termios

import psutil

from support import Outcome

UPSTREAMER = [sys.executable, "-m", "upstreamer"]
IS_FIXED = ["grep", "-q", "FIXED = True", "toy/__init__.py"]


def run_in(folder, *args, typed="", **env):
    command, env = [*UPSTREAMER, *map(str, args)], {**os.environ, **env}
    done = subprocess.run(
        command, cwd=folder, env=env, input=typed, capture_output=True, text=True, timeout=300
    )
    assert done.returncode != 70, done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)


def everything_in(folder):
    """Each path with its times, so that even a file that was written again unchanged shows."""
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


class Terminal:
    """A command in the foreground of a terminal, as an interactive shell would start it."""

    def __init__(self, folder, *args):
        self._keyboard, screen = pty.openpty()
        self.screen, self._read_up_to = "", 0
        self.process = subprocess.Popen(
            [*UPSTREAMER, *map(str, args)],
            cwd=folder,
            **dict.fromkeys(("stdin", "stdout", "stderr"), screen),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def expect(self, text):
        """Wait for the text. Returns what has appeared before it since the last call."""
        while (at := self.screen.find(text, self._read_up_to)) < 0:
            assert self._read(), f"{text!r} never came:\n{self.screen}"
        before, self._read_up_to = self.screen[self._read_up_to : at], at + len(text)
        return before

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def finish(self):
        while self._read():
            pass
        return self.process.wait(60)

    def _read(self):
        assert select.select([self._keyboard], [], [], 200)[0], f"it hangs:\n{self.screen}"
        try:
            text = os.read(self._keyboard, 65536).decode(errors="replace")
        except OSError:  # the other end is closed
            return False
        self.screen += re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", text)
        return True
