"""Keeps forge tokens from a validation, which runs other people's code and whose log is public."""

import os
import re
from collections.abc import Mapping

_NAME = re.compile(
    r"(^|_)(GH|GITHUB|GITEA|FORGEJO|GITLAB|GLAB|CI_JOB|ACTIONS)_(\w+_)?(TOKEN|PAT)(_|$)", re.I
)
_VALUE = re.compile(r"\b(gh[pousr]_[A-Za-z0-9]{20}|github_pat_\w{20}|glpat-[\w-]{20})")
_SHORTEST = 8  # a shorter value is no token, and might be part of any other variable
_WITHHELD = (
    "PYTHONOPTIMIZE",  # it would remove the script's assertions
    "PYTHONINSPECT",
    "PYTEST_ADDOPTS",  # it could leave tests out, and the evidence would not say so
    "PYTEST_CURRENT_TEST",
    "UPSTREAMER_WATCH",
)


def inheritable(env: Mapping[str, str]) -> dict[str, str]:
    return without_tokens({name: value for name, value in env.items() if name not in _WITHHELD})


def without_tokens(env: Mapping[str, str]) -> dict[str, str]:
    """Also without a variable that holds a copy of one, as a URL might."""
    known = [value for name, value in [*os.environ.items(), *env.items()] if _NAME.search(name)]
    return {
        name: value
        for name, value in env.items()
        if not (_NAME.search(name) or _VALUE.search(value))
        and not any(len(token) >= _SHORTEST and token in value for token in known)
    }
