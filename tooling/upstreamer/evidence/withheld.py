"""Settings that are stored without their secrets, and can still be compared.

The marker that replaces a secret holds a hash of the whole original text. So a comparison needs
neither the secret nor the rule that found it, and also works on older runs that hold the original.
"""

import re
from typing import Any

from upstreamer.harness.shared.credentials import MARKER, WITHHELD, short_hash


def marker_for(original: str) -> str:
    return f"<withheld:{_stored_hash(original) or short_hash(original)}>"


def sealed(original: str, cleaned: str) -> str:
    """`cleaned`, with the hash of `original` wherever a secret was removed."""
    return original if cleaned == original else cleaned.replace(WITHHELD, marker_for(original))


def same_before_sealing(one: Any, other: Any) -> bool:
    """Whether two JSON values were equal before either was sealed."""
    if one == other:
        return True
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(
            same_before_sealing(one[key], other[key]) for key in one
        )
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_before_sealing, one, other))
    if isinstance(one, str) and isinstance(other, str):
        is_sealed = bool(_stored_hash(one) or _stored_hash(other))
        return is_sealed and marker_for(one) == marker_for(other)
    return False


def _stored_hash(text: str) -> str | None:
    return next(filter(None, re.findall(MARKER, text)), None)
