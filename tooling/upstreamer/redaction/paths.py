"""Finds and replaces private paths, and the names and addresses of users and hosts."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

from upstreamer.harness.shared.credentials import Span, matches

_PATH_PART = r"""[^\s/"'`<>()\[\]{},:;|]+"""
# A folder's name may have spaces, so the words after a path belong to it if a slash follows them.
# The slashes of `3/10`, `it/s` and `to out/dir` do not count, nor any after a file's name.
_NEXT_WORD = (
    r"(?:'s|,(?= [A-Z]))? (?!(?:to|from|in|into|and|or|at|on|as|with|for|is|not) [^\s/A-Z]+/)"
    r"(?![\d.]+\w{0,3}/\d|[\w.]+/(?:s|sec|it|step|gpu)\b|[-.~]{1,2}[\w/]|[\w-]+=|\w+\.\.\./)"
    rf"(?:{_PATH_PART}|\({_PATH_PART}\))"
)
_FOLDER = rf"{_PATH_PART}(?:(?<!\.\w\w)(?<!\.\w\w\w)(?<!\.json)(?:{_NEXT_WORD}){{1,4}})?"
# Only the last part of a bucket's path stays, as with a local path.
_FOLDERS = rf"(?:/{_FOLDER}(?=/))*"
_BUCKETS = (
    r"(?<![A-Za-z0-9])"
    r"(?i:s3[an]?|gs|gcs|az|abfss?|wasbs?|adl|oss|cos|obs|r2|b2|oci|swift|hdfs|manifold)"
    rf"://(\w[\w.@:-]*(?<![.:]){_FOLDERS})",
    rf"arn:aws:s3:::([\w.-]+{_FOLDERS})",
    rf"hf://buckets/([\w.-]+{_FOLDERS})",
    r"""Bucket["']?(?:=|: )["']([\w.-]+)""",
    # A bare `bucket` usually means a DDP gradient bucket, so require s3 or gcs.
    r"""(?i)--(?:s3|gcs?)[_-]bucket(?:[_-]name)?[ =]["']?(\w[\w.-]+)""",
    r"""(?i)(?:s3|gcs?)_bucket(?:_name)?["']?(?: ?= ?|: )["'](\w[\w.-]+)""",
    r"(?:S3|GCS?)_BUCKET(?:_NAME)?=([a-z][\w.-]+)",
)
_BUCKET_OVER_HTTP = (
    r"https?://((?:[\w.-]{0,100}\.)?(?:s3(?:[.-][\w.-]{0,40})?\.amazonaws\.com"
    r"|storage\.googleapis\.com|(?:blob|dfs)\.core\.windows\.net|r2\.cloudflarestorage\.com)"
    rf"{_FOLDERS})"
)
_REST_OF_PATH = rf"(?:/{_FOLDER}(?=/[^\s/]))*/{_PATH_PART}"
# Not the path of a URL, a fraction, or the rest of a relative path.
_ABSOLUTE = re.compile(
    rf"(?:file://|(?<![\w./>)\]}}~!*-])|(?<=\s-[IL]))(?!/\d+ )(/{_FOLDER}{_REST_OF_PATH})"
)
# pytest names a file outside the tree by climbing out of that, and down through private folders.
_CLIMBING = re.compile(rf"(?<![\w./])\.\.(?:/\.\.){{2,}}(/{_FOLDER}{_REST_OF_PATH})")
_IN_HOME = re.compile(rf"(?<![\w/])~/{_FOLDER}{_REST_OF_PATH}")
_LIBRARY = re.compile(r"/((?:site|dist)-packages/.*|python3\.\d+t?/(?!(?:site|dist)-).*)")
_USUAL_TOPS = {"Users", "home", "mnt", "opt", "root", "scratch", "srv", "tmp", "var"}
_SAME_EVERYWHERE = {"bin", "dev", "etc", "proc", "sys", "usr"}
_SYSTEM = ("/dev/", "/proc/", "/sys/")
# A version can look like an IPv4 address, and a slice like an IPv6 one. So an address needs a port,
# brackets, a word such as `host` before it, or a range that no version is in.
_FOUR = r"(?:\d{1,3}\.){3}\d{1,3}"
_AFTER_ADDRESS_WORD = "|".join(
    f"(?<={word}{gap})"
    for word in ("addr", "address", "host", r"\bip", "peer")
    for gap in ("[ =]", ": ", "=['\"]")
)
_ADDRESS = re.compile(
    r"(?<![\w.])(?=\d+\.\d+\.|[23f]...:)"  # first what most text fails, for speed
    rf"(?!127\.|0\.0\.0\.0)(?:(?:(?<=\[)|(?<=ffff:)){_FOUR}(?=])"
    rf"|{_FOUR}(?=:\d|<\d|, \d+\)|['\"], \d+\))"
    rf"|(?:{_AFTER_ADDRESS_WORD}|(?=192\.168\.|172\.)){_FOUR}(?!\.?\w)"
    r"|(?<!:)[23f][\da-f]{3}(?::[\da-f]{0,4}){2,7}(?=(?:%\w+)?(?:]:|<)\d))",
    re.I,
)
# These names identify nobody, and error messages use them as words.
_COMMON = {"admin", "localhost", "master", "nobody", "root", "runner", "ubuntu", "user", "worker"}
_BEFORE_NAME = ("@", "~", ".../", "-of-", "user=", "USER=", "user: ", "user ", "host=", "host: ")
_BEFORE_USER = ("by ", "as ", "user='", "torchinductor_")
_BEFORE_HOST = ("host ", "on ", "at ", "to ", "from ", "node ", "name ", "name=", "name: ", "//")
_SHORTEST_NAME = 5  # a shorter one, such as `max`, is replaced only where it stands as a name


def bucket_spans(text: str, is_written: bool) -> Iterator[Span]:
    """The names and folders of storage buckets. A link that someone wrote is meant to stay."""
    if "://" in text or ":::" in text or "bucket" in text.lower():
        for pattern in _BUCKETS if is_written else (*_BUCKETS, _BUCKET_OVER_HTTP):
            yield from matches(pattern, text)


def with_aliases(text: str, aliases: Mapping[str, str]) -> str:
    """Replace each of these folders with its alias. An empty alias leaves relative paths."""
    for folder in sorted(aliases, key=len, reverse=True):
        if folder.strip("/") and folder in text:
            alias, start = aliases[folder], rf"(?:file://|(?<![\w./-])){re.escape(folder)}"
            text = re.sub(rf"{start}/", f"{alias}/" if alias else "", text)
            text = re.sub(rf"{start}(?![\w-]|\.\w)", alias or ".", text)
    return text


def without_paths_below(text: str, top_folders: frozenset[str]) -> str:
    """Shorten the paths that start in one of these folders of `/`, or in a usual one."""
    for pattern in _patterns_below(top_folders):
        text = pattern.sub(lambda path: _shortened(path[1]), text)
    return text


def without_absolute_paths(line: str) -> str:
    for pattern in (_CLIMBING, _ABSOLUTE):
        line = pattern.sub(lambda path: _shortened(path[1]), line)
    return _IN_HOME.sub(lambda path: f"~/{_shortened(path[0])}", line)


@cache
def _patterns_below(top_folders: frozenset[str]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    tops = (_USUAL_TOPS | top_folders) - _SAME_EVERYWHERE
    top = f"/(?:{'|'.join(map(re.escape, sorted(tops)))})"
    quoted = rf"""(?<=["'])({top}/[^"'\n]*/[^"'\n/]+)(?=["'])"""
    start = r"(?:file://|(?<![\w./~}])|(?<=\.\.\.)|(?<=:///)|(?<=\s-[IL]))"
    return re.compile(quoted), re.compile(rf"{start}({top}{_REST_OF_PATH})")


def _shortened(path: str) -> str:
    if path.startswith(_SYSTEM):
        return path
    library = _LIBRARY.search(path)
    return library[1] if library else f".../{path.rpartition('/')[2]}"


def without_names(text: str, aliases: Mapping[str, str]) -> str:
    """Replace these users and hosts with their aliases, and any network address."""
    for name in sorted(aliases.keys() - _COMMON, key=len, reverse=True):
        if name and name in text:
            pattern = _name_pattern(name, is_user=aliases[name] == "<user>")
            text = pattern.sub(aliases[name].replace("\\", ""), text)
    return _ADDRESS.sub("<address>", text)


@cache
def _name_pattern(name: str, is_user: bool) -> re.Pattern[str]:
    word = re.escape(name)
    if len(name) >= _SHORTEST_NAME or re.search(r"\d", name):
        domain = "" if is_user else r"(?:(?:\.[a-z][a-z\d-]*)+(?<!\.py)\b)?"
        return re.compile(rf"(?<![A-Za-z\d]){word}(?![A-Za-z\d]){domain}")
    leads = (*_BEFORE_NAME, *(_BEFORE_USER if is_user else _BEFORE_HOST))
    after = "|".join(f"(?<={re.escape(lead)})" for lead in leads)
    alone = rf"(?m:^{word}$)"
    return re.compile(rf"(?:{after}){word}\b(?!\()|(?<![\w.]){word}(?=@|:\d)|{alone}")
