"""Remembered resolutions: the user's whole edit, from a conflicted tree to the resolved one.

`git rerere` keeps only the conflicted files. Where the user ported a fix to the file that its
function moved to, it would replay the half that drops the fix and not the half that adds it.
"""

import re
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import ConflictError
from upstreamer.evidence import tracked
from upstreamer.evidence.rebase_report import Stop
from upstreamer.git.apply import apply_diff
from upstreamer.patches.diff import parse_diff
from upstreamer.rebase.replay import Replay
from upstreamer.sharing.resolutions import ResolutionStore
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.paths import RESOLUTIONS, Workspace

_CONFLICT = re.compile(rb"^<{7} [^\n]*\n(.*?)^>{7} ", re.M | re.S)
# The closing marker names the commit that is being picked, which differs from pin to pin.
_PICK_IN_FILE = re.compile(rb"^>{7} ([0-9a-f]+) ", re.M)
_PICK_IN_DIFF = re.compile(rb"(?<=^.>{7} )[0-9a-f]+(?= )", re.M)


class Resolutions:
    def __init__(self, replay: Replay, context: Context, series: StoredSeries) -> None:
        self._replay, self._repository = replay, replay.repository
        self._store = ResolutionStore(context, series)
        self._recalled: dict[str, Path] = {}

    def observe(self) -> Stop:
        """The conflict that git has just left. The same patch in the same conflict has the same
        signature, whatever else has changed upstream."""
        replay, tree = self._replay, self._replay.work_tree()
        parts: list[object] = []
        for path, stages in replay.unmerged().items():
            parts += [path, _CONFLICT.findall(self._content(tree, path)) or stages]
        for file in self._repository.diff(f"{replay.pick}^", replay.pick, 0).files:
            parts += [file.binary, [hunk.lines for hunk in file.hunks]]
        return Stop(replay.head, tree, replay.pick, files.short_hash(*parts))

    def file(self, stop: Stop) -> Path:
        """The one that `recall` took the resolution from."""
        return self._recalled[stop.signature]

    def remember(self, stop: Stop, resolved: str) -> None:
        self._store.add(stop.signature, self._repository.diff(stop.tree, resolved, 1).text())

    def recall(self, stop: Stop) -> str | None:
        """The resolved tree, if the user's whole edit applies again exactly.

        Where two people resolved the conflict differently, neither is preferred.
        """
        diffs = self._store.latest(stop.signature)
        trees = {self._applied(stop, diff): path for path, diff in diffs.items()}
        trees.pop(None, None)
        if len(trees) != 1:
            return None
        tree, self._recalled[stop.signature] = trees.popitem()
        return tree

    def _applied(self, stop: Stop, text: bytes) -> str | None:
        contents = (self._content(stop.tree, path) for path in self._replay.unmerged())
        if pick := _PICK_IN_FILE.search(b"\n".join(contents)):
            text = _PICK_IN_DIFF.sub(pick[1], text)
        try:
            diff, rest = parse_diff(text)
            tree = apply_diff(self._repository, stop.tree, diff)
        except (ValueError, ConflictError):
            return None
        return None if rest or self._replay.with_markers(stop.head, tree) else tree

    def _content(self, tree: str, path: str) -> bytes:
        mode, blob = self._repository.entries(tree, [path]).get(path, ("", ""))
        return self._repository.blob(blob) if mode.startswith("100") else b""


def any_stored(workspace: Workspace, upstream: str) -> bool:
    in_git = tracked.listing(workspace.patches / upstream / RESOLUTIONS)
    return bool(in_git) or any((workspace.state / RESOLUTIONS / upstream).glob("*.diff"))
