"""Phrases that the messages of several features share."""

from collections.abc import Sequence


def first_few(names: Sequence[str], shown: int = 3) -> str:
    """Such as `a, b, c and 2 more`."""
    more = f" and {len(names) - shown} more" if names[shown:] else ""
    return ", ".join(names[:shown]) + more
