"""Collects the values of secrets, so that they are found also where nothing names them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from upstreamer.harness.shared import credentials

PROGRAMS = (".py", ".sh", ".bash")
# The settings that upstreamer parses again from a stored run. They are never redacted.
FIXED_SETTINGS = {"script", "role", "device", "launcher", "figure"}
_PROSE_SETTINGS = {"fails_with", "shows", "stand_ins"}
_LARGEST_SETTINGS_FILE = 64 << 10
_TABLES = (".csv", ".tsv", ".jsonl")
_SHORTEST_LINE = 12  # a shorter one, such as `return x`, is in every program


def known_secrets(root: Path, settings: Iterable[Any], paths: Iterable[str] = ()) -> set[str]:
    """The secrets in our environment, in these settings, and in these files of the workspace."""
    values = credentials.values_in_variables(os.environ)
    for setting in settings:
        values |= _in_setting(msgspec.to_builtins(setting))
    for path, text in _small_texts(root, paths).items():
        values |= credentials.values_in_text(text, is_written=path.endswith(".py"))
    return values


def private_lines(root: Path, ignored: Iterable[str]) -> set[str]:
    """The lines of git-ignored programs and credentials, which a traceback or `set -x` quotes."""
    private = [path for path in ignored if path.endswith(PROGRAMS) or is_credentials_file(path)]
    texts = _small_texts(root, private).values()
    lines = {line.strip() for text in texts for line in text.splitlines()}
    return {line for line in lines if len(line) >= _SHORTEST_LINE}


def is_credentials_file(path: str) -> bool:
    """Whether a file's name says that it is there to hold secrets."""
    names = r"(^|/)\.|\.(env|pem|key|p12)$|(^|[/._-])(secrets?|credentials?|token)(\.\w+)?$"
    return not path.endswith(".py") and bool(re.search(names, path, re.I))


def _small_texts(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """The text of those files that may be settings or programs, and not data."""
    texts = {}
    for path in paths:
        file = root / path
        is_readable = os.path.isfile(file) and os.access(file, os.R_OK)
        if is_readable and file.stat().st_size <= _LARGEST_SETTINGS_FILE:
            text = file.read_text(errors="replace")
            if "\0" not in text and not path.endswith(_TABLES):
                texts[path] = text
    return texts


def _in_setting(setting: Any) -> set[str]:
    if isinstance(setting, str):
        return credentials.values_in_text(setting, is_written=True)
    if isinstance(setting, list | tuple):
        return credentials.values_in_arguments([str(item) for item in setting])
    if not isinstance(setting, dict):
        return set()
    values = credentials.values_in_variables(setting.get("env", {}))
    others = setting.keys() - {"env", *_PROSE_SETTINGS, *FIXED_SETTINGS}
    return values.union(*(_in_setting(setting[key]) for key in others))
