"""The example series and the templates that come with upstreamer."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(folder: str) -> Path:
    """A wheel holds these inside the package; a source checkout holds them at its root."""
    packaged = _PACKAGE / "_shipped"
    return (packaged if packaged.is_dir() else _PACKAGE.parents[1]) / folder
