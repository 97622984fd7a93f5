"""Keeps what is local to a machine out of text that will be public."""

import os
import re
from collections.abc import Mapping
from functools import cache

from upstreamer.adapters.render.private import without_names, without_secrets
from upstreamer.model.names import without_credentials

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b][^\x07\x1b\n]*(\x07|\x1b\\)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_PART = r"""[^\s/"'`<>()\[\]{},:;|]+"""
# Not the path of a URL, a fraction, or the rest of a relative path.
_ABSOLUTE = re.compile(rf"(?:file://|(?<![\w./>)\]}}~!*-])|(?<=\s-[IL]))((?:/{_PART}){{2,}})")
_LIBRARY = re.compile(r"/((?:site|dist)-packages/.*|python3\.\d+t?/(?!(?:site|dist)-).*)")
_USUAL_TOPS = {"Users", "home", "mnt", "opt", "root", "scratch", "srv", "tmp", "var"}
_SAME_EVERYWHERE = {"bin", "dev", "etc", "proc", "sys", "usr"}
_SYSTEM = ("/dev/", "/proc/", "/sys/")


def _known_places(text: str, places: Mapping[str, str]) -> str:
    """Replace each of the given folders by its public name; an empty name leaves relative paths."""
    for folder in sorted(places, key=len, reverse=True):
        if "/" in folder and folder.strip("/") and folder in text:
            name = places[folder]
            start = rf"(?:file://|(?<![\w./-])){re.escape(folder)}"
            text = re.sub(rf"{start}/", f"{name}/" if name else "", text)
            text = re.sub(rf"{start}(?![\w-]|\.\w)", name or ".", text)
    return text


def without_local_paths(text: str, places: Mapping[str, str]) -> str:
    """For all text. Only what starts like a folder is cut, so a script's `/v1/chat` survives."""
    return _without_paths(without_secrets(text), places)


def _without_paths(text: str, places: Mapping[str, str]) -> str:
    text = _known_places(without_credentials(text), places)
    quoted, bare = _local_patterns()
    return bare.sub(_shorten, quoted.sub(_shorten, text))


def public(text: str, places: Mapping[str, str]) -> str:
    """For logs, which may be another machine's: cuts every absolute path, and terminal codes.

    A key of `places` that has no slash is the name of a user or a host.
    """
    text = _CONTROL.sub("", _ESCAPES.sub("", re.sub(r"\r\n?", "\n", text)))
    text = "\n".join(
        _ABSOLUTE.sub(_shorten, _without_paths(line, places)) if "/" in line else line
        for line in without_secrets(text, printed=True).split("\n")
    )
    return without_names(text, places)


@cache
def _local_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    tops = (_USUAL_TOPS | set(os.listdir("/"))) - _SAME_EVERYWHERE
    top = f"/(?:{'|'.join(map(re.escape, sorted(tops)))})"
    quoted = rf"""(?<=["'])({top}/[^"'\n]*/[^"'\n/]+)(?=["'])"""  # may hold spaces
    start = r"(?:file://|(?<![\w./~}])|(?<=\.\.\.)|(?<=:///)|(?<=\s-[IL]))"
    return re.compile(quoted), re.compile(rf"{start}({top}(?:/{_PART})+)")


def _shorten(match: re.Match[str]) -> str:
    path = match[1]
    if path.startswith(_SYSTEM):
        return path
    library = _LIBRARY.search(path)
    return library[1] if library else f".../{path.rpartition('/')[2]}"
