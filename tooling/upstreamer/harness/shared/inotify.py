"""Linux's inotify, which tells of every program that reads or writes a file, in any language."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from typing import Generic, TypeVar

MODIFIED, CLOSED, APPEARED = 0x2, 0x8 | 0x10, 0x80 | 0x100  # the last is: moved in, or created
IS_FOLDER = 0x40000000
_OVERFLOWED = 0x4000
_HEADER = struct.Struct("iIII")
_LIMITS = {errno.ENOSPC: "max_user_watches", errno.EMFILE: "max_user_instances"}
Label = TypeVar("Label")


class Inotify(Generic[Label]):
    def __init__(self) -> None:
        self.overflowed = False  # the kernel has dropped events
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._labels: dict[int, set[Label]] = {}

    def watch(self, path: str, label: Label) -> None:
        """Watch a file, or the files directly in a folder. An unreadable path is passed over."""
        mask = MODIFIED | CLOSED | APPEARED
        watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)
        if watch >= 0 or ctypes.get_errno() in _LIMITS:
            self._labels.setdefault(_checked(watch), set()).add(label)

    def events(self) -> Iterator[tuple[Label, str, int]]:
        """What happened since the last call: the watch's label, the file's name, and the mask."""
        while True:
            try:
                data, start = os.read(self._descriptor, 1 << 20), 0
            except BlockingIOError:
                return
            while start < len(data):
                watch, mask, _, size = _HEADER.unpack_from(data, start)
                start += _HEADER.size + size
                name = os.fsdecode(data[start - size : start].rstrip(b"\0"))
                self.overflowed = self.overflowed or bool(mask & _OVERFLOWED)
                yield from ((label, name, mask) for label in self._labels.get(watch, ()))

    def close(self) -> None:
        os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        why = f"raise fs.inotify.{_LIMITS[number]}" if number in _LIMITS else os.strerror(number)
        raise OSError(f"cannot watch which files are read: {why}")
    return result
