"""Where the resolutions of conflicts are kept, as diffs, for all series of one upstream.

A new one waits in `.upstreamer/resolutions/UPSTREAM/SIGNATURE.NUMBER.diff`, so a rebase that has
not ended leaves the tree as it is. `share` moves it to `patches/UPSTREAM/resolutions/`.
Its number is one more than that of the resolutions that it replaces.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from upstreamer.base import files
from upstreamer.base.names import FORMAT
from upstreamer.evidence import tracked
from upstreamer.redaction.redactor import redactor_for
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import RESOLUTIONS


class _Record(msgspec.Struct, frozen=True):
    format: int
    number: int
    lines: list[str]  # of the diff, read as Latin-1, which keeps every byte

    @property
    def diff(self) -> bytes:
        return "\n".join(self.lines).encode("latin-1", errors="replace")


class ResolutionStore:
    def __init__(self, context: Context, series: StoredSeries) -> None:
        self._context, self._series = context, series
        self._in_git = context.workspace.patches / series.upstream_name / RESOLUTIONS
        self._local = context.workspace.state / RESOLUTIONS / series.upstream_name

    def latest(self, signature: str) -> dict[Path, bytes]:
        """By their files. There are several if people resolved the conflict side by side."""
        records = self._records(signature)
        last = max((record.number for record in records.values()), default=0)
        return {path: record.diff for path, record in records.items() if record.number == last}

    def add(self, signature: str, diff: bytes) -> None:
        if set(self.latest(signature).values()) != {diff}:
            records = self._records(signature)
            number = 1 + max((record.number for record in records.values()), default=0)
            files.write_atomic(self._local / f"{signature}.{number}.diff", diff)
            for replaced in (path for path in records if path.parent == self._local):
                replaced.unlink(missing_ok=True)

    def share(self) -> None:
        """One that holds a secret, a local path, a user or a host stays on this machine."""
        workspace = self._context.workspace
        for path, record in self._local_records("*").items():
            if not self._is_private(record.diff):
                written = tracked.write(
                    workspace, self._in_git, path.name.partition(".")[0], record
                )
                tracked.keep_in_git(workspace, written)
                path.unlink(missing_ok=True)

    def _is_private(self, diff: bytes) -> bool:
        """What the user typed may be in no patch, as after an abort, so nobody reviews it."""
        redactor, patches = redactor_for(self._context, self._series), self._series.patches.values()
        in_patches = {line for patch in patches for line in patch.diff.text().splitlines()}
        typed = (line[1:] for line in {*diff.splitlines()} - in_patches if line.startswith(b"+"))
        text = b"\n".join(typed).decode(errors="replace")
        names_a_place = redactor.anonymous(text) != text
        return names_a_place or redactor.is_private(diff.decode(errors="replace"))

    def _records(self, signature: str) -> dict[Path, _Record]:
        """A damaged one is not used."""
        workspace, records = self._context.workspace, self._local_records(signature)
        for file in tracked.listing(self._in_git):
            if file.stem == signature:
                with suppress(ValueError, msgspec.DecodeError):
                    records[file.path] = msgspec.convert(file.read(workspace), _Record)
        return records

    def _local_records(self, signatures: str) -> dict[Path, _Record]:
        records = {}
        for path in sorted(self._local.glob(f"{signatures}.*diff")):
            number = path.stem.partition(".")[2]  # an earlier release gave it none
            with suppress(FileNotFoundError, ValueError):
                lines = path.read_bytes().decode("latin-1").split("\n")
                records[path] = _Record(FORMAT, int(number or 1), lines)
        return records
