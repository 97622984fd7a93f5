"""Where a thread is, in words, and whether that is in the user's code."""

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from types import FrameType

from .protocol import is_within

Frame = traceback.FrameSummary
_HERE = os.path.dirname(os.path.realpath(__file__))
_STANDARD = sysconfig.get_path("stdlib")
_FRAMEWORK = re.compile(r"/(_pytest|pytest|pluggy|python3[.\dt]+/unittest)/")
_DUMPED = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.M)


def without_machinery(frames: Iterable[Frame]) -> list[Frame]:
    """Without our frames and the test frameworks'."""
    return [
        each
        for each in frames
        if not is_within(each.filename, _HERE) and not _FRAMEWORK.search(each.filename)
    ]


def of_thread(frame: FrameType | None) -> list[Frame]:
    return without_machinery(traceback.extract_stack(frame)) if frame else []


def from_faulthandler(text: str) -> list[Frame]:
    """The main thread's frames, which faulthandler prints last and innermost first."""
    found = _DUMPED.findall(text.strip().rpartition("\n\n")[2])
    return without_machinery(Frame(path, int(line), name) for path, line, name in reversed(found))


def is_library(path: str) -> bool:
    folders = ("/site-packages/", "/dist-packages/")
    standard = path.startswith("<") or is_within(path, _STANDARD) or is_within(path, _HERE)
    return standard or any(each in path for each in folders)


def line_of(frames: Sequence[Frame], roots: Sequence[str]) -> str:
    """The innermost line that is not a library's, with its path from the first root that has it."""
    own = [each for each in frames if not is_library(each.filename)] or frames
    if not own:
        return ""
    path = own[-1].filename
    root = next((each for each in roots if is_within(path, each)), None)
    return storable(f"{os.path.relpath(path, root) if root else path}:{own[-1].lineno}")


def text_of(frames: Sequence[Frame], limit: int = 20_000) -> str:
    return storable("".join(traceback.StackSummary.from_list(list(frames)).format())[-limit:])


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
