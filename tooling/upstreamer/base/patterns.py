"""Searching with a regex that the user wrote, which may take for ever on ordinary text."""

import re

from upstreamer.base.errors import InputError
from upstreamer.harness.shared.patterns import TOO_SLOW, SlowPatternError, time_limit


class TooSlowError(InputError):
    pass


def is_found(key: str, pattern: str, text: str) -> bool:
    """`key` is the setting that holds the pattern, for the error that says it is too slow."""
    try:
        with time_limit(text):
            return re.search(pattern, text) is not None
    except SlowPatternError:
        raise TooSlowError(f"{key} {TOO_SLOW}") from None
