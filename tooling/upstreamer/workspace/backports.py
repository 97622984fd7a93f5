"""How a backport stands to its original. This reads workspace files alone.

The copy's series.toml has a hash of each one's patches, from the moment of copying. A rebase that
leaves the change as it is brings the hashes along, so only a real edit breaks the match.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from upstreamer.base import files
from upstreamer.base.errors import InputError
from upstreamer.patches.patch import Patch
from upstreamer.workspace.load import StoredSeries, load_series, load_settings
from upstreamer.workspace.paths import Workspace


@dataclass(frozen=True)
class BackportLink:
    original: str
    state: Literal["same", "changed", "gone", "unreadable"]  # of the original, since it was copied
    is_edited: bool  # the copy holds something that copying again would not give

    @property
    def summary(self) -> str:
        since = {
            "same": "",
            "changed": ", which has changed since",
            "gone": ", which is gone: correct or remove backport_of in series.toml",
            "unreadable": ", which cannot be read",
        }
        return f"backport of {self.original}{since[self.state]}"


def hash_of(patches: Iterable[Patch]) -> str:
    return files.short_hash(*(patch.diff.sha256 for patch in patches))


def copied_patches(original: StoredSeries, *, is_stacked: bool) -> dict[str, Patch]:
    """A copy that is not stacked on a copy of the original's parent needs the parents' patches."""
    return dict(original.patches) if is_stacked else {**original.below, **original.patches}


def link_of(workspace: Workspace, copy: StoredSeries) -> BackportLink | None:
    settings = copy.settings
    if (name := settings.original(copy.upstream_name)) is None:
        return None
    is_edited = bool(copy.patches) and settings.copy_hash != hash_of(copy.patches.values())
    if not workspace.series_file(name).exists():
        return BackportLink(name, "gone", is_edited)
    try:
        patches = copied_patches(load_series(workspace, name), is_stacked=bool(copy.parent))
    except InputError:
        return BackportLink(name, "unreadable", is_edited)
    is_same = not copy.patches or settings.original_hash == hash_of(patches.values())
    return BackportLink(name, "same" if is_same else "changed", is_edited)


def copies_of(workspace: Workspace, original: str) -> Iterator[str]:
    """The backports of a series, as far as their files can be read."""
    upstream = original.partition("/")[0]
    for path in sorted((workspace.patches / upstream).glob("*/series.toml")):
        name = f"{upstream}/{path.parent.name}"
        with suppress(InputError):
            is_copy = b"backport_of" in path.read_bytes() and name != original
            if is_copy and load_settings(workspace, name).original(upstream) == original:
                yield name
