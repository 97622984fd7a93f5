"""Remembers which diff the prose was last changed for."""

from contextlib import suppress

import msgspec

from upstreamer.base import files, jsontext
from upstreamer.base.errors import InputError
from upstreamer.base.names import FORMAT
from upstreamer.evidence.revisions import changed_lines, digest
from upstreamer.workspace.load import StoredSeries, load_prose
from upstreamer.workspace.paths import Workspace


class _Seen(msgspec.Struct):
    format: int
    prose: str
    diffs: list[str]


def is_behind(workspace: Workspace, series: StoredSeries) -> bool:
    """Whether the diff has changed since the prose did. New prose is noted with today's diff."""
    prose, path = load_prose(workspace, series), workspace.state / "prose" / f"{series.name}.json"
    if not prose or not series.patches:
        return False
    diffs = [changed_lines(patch.diff) for patch in series.patches.values()]
    now = _Seen(FORMAT, digest(prose.encode(errors="replace")), diffs)
    with suppress(FileNotFoundError, msgspec.DecodeError):
        if (seen := jsontext.decode(path.read_bytes(), _Seen)).prose == now.prose:
            return seen.diffs != diffs
    files.write_atomic(path, msgspec.json.encode(now))
    return False


def note(workspace: Workspace, series: StoredSeries) -> None:
    """Call this before the patches change."""
    with suppress(InputError):  # `describe` reports prose that cannot be read
        is_behind(workspace, series)
