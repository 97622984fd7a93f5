"""Stacks and exceptions as evidence stores them, without the frames that are not the user's."""

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import replace
from traceback import FrameSummary

from . import missing_names
from .activity import Activity, MissingName, RankError
from .job import BOOT, Launch, is_within, relative_to_first

_HARNESS = os.path.dirname(BOOT)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_TEST_FRAMEWORK = re.compile(r"/(_pytest|pytest|pluggy|python3[.\dt]+/unittest)/")
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.M)
_TEXT_LIMIT = 20_000
_TYPED_PROGRAMS = ("<string>", "<stdin>")  # as `python -c` and `python -` run


def is_library(path: str) -> bool:
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    is_standard = path.startswith("<") or is_within(path, _STANDARD_LIBRARY)
    return is_installed or is_standard or is_within(path, _HARNESS)


def storable(text: str) -> str:
    """The text with lone surrogates escaped, since UTF-8 cannot hold them."""
    return text.encode(errors="backslashreplace").decode()


def from_faulthandler(dump: str) -> list[FrameSummary]:
    """The main thread's frames, which faulthandler prints last and innermost first."""
    frames = _DUMPED_FRAME.findall(dump.strip().rpartition("\n\n")[2])
    return [FrameSummary(path, int(line), name) for path, line, name in reversed(frames)]


def with_stack(activity: Activity, frames: Iterable[FrameSummary], launch: Launch) -> Activity:
    """The activity with these frames as its stack, and the user's innermost one as its line."""
    if not (frames := _without_machinery(frames)):
        return activity
    return replace(activity, line=_own_line(frames, launch), stack=_formatted(frames))


def _own_line(frames: Sequence[FrameSummary], launch: Launch) -> str:
    own = [frame for frame in frames if not is_library(frame.filename)] or frames
    return storable(f"{relative_to_first(own[-1].filename, launch.roots)}:{own[-1].lineno}")


def describe(error: BaseException, launch: Launch) -> RankError:
    links = [error]
    while len(links) <= 10 and (cause := links[-1].__cause__ or links[-1].__context__) is not None:
        links.append(cause)
    frames = _without_machinery(traceback.extract_tb(error.__traceback__))
    where = storable(f"{frames[-1].filename}:{frames[-1].lineno}") if frames else ""
    return replace(
        _bare(error, launch.now()),
        where=where,
        line=_own_line(frames, launch) if frames else "",
        traceback=_formatted(frames),
        chain=tuple(map(text_of, links[1:])),
        missing=next(filter(None, (_missing(link, launch.side.tree) for link in links)), None),
    )


def _missing(error: BaseException, tree: str) -> MissingName | None:
    frames = _without_machinery(traceback.extract_tb(error.__traceback__))
    missing = missing_names.missing_name(error, frames[-1].line or "" if frames else "")
    if missing is None:
        return None
    if missing.kind == "signature":  # no name tells who chose the arguments
        path = next((f.filename for f in reversed(frames) if not is_library(f.filename)), None)
    else:
        code = missing_names.code_that_spells(missing, error)
        path = code and code.co_filename
    if path is None or path in _TYPED_PROGRAMS:
        return missing
    if is_within(os.path.abspath(path), tree) and not path.startswith("<"):
        return replace(missing, asked_in=storable(os.path.relpath(path, tree)))
    return None if is_library(path) else missing


def text_of(error: BaseException) -> str:
    return _bare(error, 0).text


def drop_harness_frames(error: BaseException) -> None:
    """Make a traceback begin where it would without the harness."""
    frames = error.__traceback__
    while frames and is_within(frames.tb_frame.f_code.co_filename, _HARNESS):
        frames = frames.tb_next
    error.__traceback__ = frames


def _bare(error: BaseException, at: float) -> RankError:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error)
    except Exception:
        message = "(the message cannot be printed)"
    message = storable(message[:_TEXT_LIMIT])
    return RankError(type=module + kind.__qualname__, message=message, at=at)


def _without_machinery(frames: Iterable[FrameSummary]) -> list[FrameSummary]:
    return [
        frame
        for frame in frames
        if not is_within(frame.filename, _HARNESS) and not _TEST_FRAMEWORK.search(frame.filename)
    ]


def _formatted(frames: Sequence[FrameSummary]) -> str:
    return storable("".join(traceback.format_list(list(frames)))[-_TEXT_LIMIT:])
