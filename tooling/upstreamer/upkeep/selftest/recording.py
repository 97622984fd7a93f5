"""What the ranks of a self-test recorded, and the file that holds it.

A later release replays these files: add fields with defaults, and never rename one.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from upstreamer.base import files
from upstreamer.harness.shared import messages
from upstreamer.harness.shared.devices import DeviceName, Hardware
from upstreamer.harness.shared.messages import Message
from upstreamer.harness.shared.reports import SideReport
from upstreamer.redaction.redactor import Redactor

_LOG_CHARACTERS = 4000  # of each log's end, in the file


class Recording(Message):
    format: int
    device: DeviceName
    ranks: int
    launcher: str
    hardware: Hardware
    versions: dict[str, str]
    faults: list[str]  # one for each pair, whose number is its seed
    sides: list[SideReport]  # each has the text of its logs, in place of their paths
    failure: str  # why a side that has no report did not run

    def culprit(self, pair: int) -> int:
        return pair % self.ranks


def save(recording: Recording, path: Path, redactor: Redactor) -> None:
    """Without secrets, local paths, users or hosts. Each side is one line."""
    document = _with_texts(json.loads(messages.encode(recording)), cache(redactor.printed))
    for side in (sides := document.pop("sides")):
        side["logs"] = [log[-_LOG_CHARACTERS:] for log in side["logs"]]
    lines = ",\n".join(json.dumps(side, separators=(",", ":")) for side in sides)
    text = f'{json.dumps(document)[:-1]}, "sides": [\n{lines}\n]}}\n'
    files.write_atomic(path, text.encode())


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Visits every text of parsed JSON, so that a new field cannot be forgotten."""
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    if isinstance(value, dict):
        # The tag of an event is our own word, even if a user or a host has that name.
        return {
            key: item if key == "event" else _with_texts(item, change)
            for key, item in value.items()
        }
    return change(value) if isinstance(value, str) else value
