"""Finds secrets, and the names of users and hosts, in text that will be public."""

import getpass
import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from upstreamer.model.overrides import SECRET

WITHHELD = "<withheld>"
_TOKEN = re.compile(
    r"\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|pypi-Ag[\w-]{20,}|xox[a-z]-[\w-]{10,}|sk-[\w-]{32,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\w+/=\s:,]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"
)
# A value with a letter and a digit, so that `eos_token: 128001` and `token=self.token` stay.
_ASSIGNED = re.compile(
    r"""((?:token|secret|password|passwd|(?:api|access|secret|private)[_-]?key)['"]?"""
    r"""(?: ?[=:] ?)['"]?|authorization['"]?: ['"]?\w+ |bearer )"""
    r"(?=[\w+/=.-]*\d)(?=[\w+/=.-]*[a-z])[\w+/=.-]{12,}",
    re.I,
)
# A version can look like an address, and a slice like one of IPv6. So it takes a port, brackets,
# a word before it, or a range that no version is in.
_FOUR = r"(?:\d{1,3}\.){3}\d{1,3}"
_NAMED = "|".join(
    f"(?<={word}{gap})"
    for word in ("addr", "address", "host", r"\bip", "peer")
    for gap in ("[ =]", ": ", "=['\"]")
)
_ADDRESS = re.compile(
    r"(?<![\w.])(?=\d+\.\d+\.|[23f]...:)"  # first what most text fails, for speed
    rf"(?!127\.|0\.0\.0\.0)(?:(?:(?<=\[)|(?<=ffff:)){_FOUR}(?=])"
    rf"|{_FOUR}(?=:\d|<\d|, \d+\)|['\"], \d+\))"
    rf"|(?:{_NAMED}|(?=192\.168\.|172\.)){_FOUR}(?!\.?\w)"
    r"|(?<!:)[23f][\da-f]{3}(?::[\da-f]{0,4}){2,7}(?=(?:%\w+)?(?:]:|<)\d))",
    re.I,
)
# They identify nobody, and are words that errors use.
_COMMON = {"admin", "localhost", "master", "nobody", "root", "runner", "ubuntu", "user", "worker"}
_SHORTEST_SECRET = 8
_SHORTEST_NAME = 5  # a shorter one, such as `max`, is replaced only where it stands as a name


def without_secrets(text: str, *, printed: bool = False) -> str:
    """`printed` text also loses whatever follows a word like `password=`; a script must not."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and SECRET.search(name):
            text = text.replace(value, WITHHELD)
    text = _TOKEN.sub(WITHHELD, text)
    return _ASSIGNED.sub(rf"\1{WITHHELD}", text) if printed else text


@cache
def own_names() -> dict[str, str]:
    """This machine's user and host, as keys of `places`."""
    host = socket.gethostname()
    names = dict.fromkeys([host, host.partition(".")[0]], "<host>")
    with suppress(KeyError, OSError):
        names[getpass.getuser()] = "<user>"
    return names


def without_names(text: str, places: Mapping[str, str]) -> str:
    homes = {os.path.basename(key): "<user>" for key, name in places.items() if name == "~"}
    names = {**homes, **own_names(), **{key: places[key] for key in places if "/" not in key}}
    for name in sorted(names, key=len, reverse=True):
        if name and name in text and name not in _COMMON:
            text = _pattern(name, names[name] == "<user>").sub(names[name].replace("\\", ""), text)
    return _ADDRESS.sub("<address>", text)


@cache
def _pattern(name: str, is_user: bool) -> re.Pattern[str]:
    word = re.escape(name)
    if len(name) >= _SHORTEST_NAME or re.search(r"\d", name):
        domain = "" if is_user else r"(?:(?:\.[a-z][a-z\d-]*)+(?<!\.py)\b)?"
        return re.compile(rf"(?<![A-Za-z\d]){word}(?![A-Za-z\d]){domain}")
    leads = ("@", "~", "user=", "USER=", "user: ", "user ", "host=", "host: ", "host ", "-of-")
    after = "|".join(f"(?<={re.escape(lead)})" for lead in (*leads, "torchinductor_"))
    return re.compile(rf"(?:{after}){word}\b|(?<![\w.]){word}(?=@|:\d)")
