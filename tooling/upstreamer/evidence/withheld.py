"""Settings that are stored without their secrets or local paths, and can still be compared.

The marker that replaces a secret holds a hash of the whole original text. So a comparison needs
neither the secret nor the rule that found it, and also works on older runs that hold the original.
A text that lost a local path or a name ends in such a hash too, which is never shown.
"""

import re
from typing import Any

from upstreamer.harness.shared.credentials import MARKER, WITHHELD, short_hash

_LOCAL = re.compile(r"<local:([0-9a-f]{12})>")


def marker_for(original: str) -> str:
    return f"<withheld:{_stored_hash(original) or short_hash(original)}>"


def sealed(original: str, cleaned: str) -> str:
    """`cleaned`, with the hash of `original` wherever a secret was removed."""
    return original if cleaned == original else cleaned.replace(WITHHELD, marker_for(original))


def sealed_without_local(original: str, anonymous: str) -> str:
    """`anonymous`, which lacks the local paths and names of `original`, with the hash of that."""
    if _stored_hash(original):  # which is that of the text before either was cut
        return anonymous if _stored_hash(anonymous) else anonymous + marker_for(original)
    return original if anonymous == original else f"{anonymous}<local:{_local_hash(original)}>"


def as_shown(value: Any) -> Any:
    """A JSON value without the hashes that `sealed_without_local` added."""
    if isinstance(value, dict):
        return {key: as_shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_shown, value))
    return _LOCAL.sub("", value) if isinstance(value, str) else value


def without_hashes(text: str) -> str:
    """A weak password could be guessed from the hash that a record keeps in its marker."""
    return re.sub(MARKER, WITHHELD, _LOCAL.sub("", text))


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
        hashes = _stored_hash(one), _stored_hash(other)
        if any(hashes) and marker_for(one) == marker_for(other):
            return True
        # A secret that was stored with no hash may have been any other.
        return not all(hashes) and _local_hash(one) == _local_hash(other)
    return False


def _local_hash(text: str) -> str:
    stored = _LOCAL.search(text)
    return stored[1] if stored else short_hash(without_hashes(text), 12)


def _stored_hash(text: str) -> str | None:
    return next(filter(None, re.findall(MARKER, text)), None)
