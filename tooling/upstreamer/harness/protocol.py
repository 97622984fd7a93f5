"""The JSON that the launcher, the supervisor and the ranks exchange, and where it lies."""

import hashlib
import json
import os
from typing import Any, TypedDict

BOOT = os.path.join(os.path.dirname(os.path.realpath(__file__)), "boot.py")
ABSENT = ""  # in place of the hash of a helper that a script looked for in vain


class SideJob(TypedDict):
    name: str
    tree: str
    folder: str  # for logs, events and compile caches
    import_path: list[str]


class Job(TypedDict):
    script: str
    args: list[str]
    env: dict[str, str]
    ranks: int
    device: str
    timeout: float
    stall: float | None
    packages: list[str]  # import names that must come from the side's tree
    workspace: str
    not_helpers: list[str]  # folders whose files are no helpers, even inside the workspace
    distributions: list[str]  # whose versions to report
    sides: list[SideJob]


def source_digest(data: bytes) -> str:
    """The same for every way of saving that Python reads the same."""
    return hashlib.sha256(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip(os.sep) + os.sep)


class Events:
    """What one rank reports, a line at a time, so that it survives the rank being killed."""

    def __init__(self, folder: str, rank: int) -> None:
        self.path = os.path.join(folder, f"events-{rank}.jsonl")
        self.pulse = os.path.join(folder, f"pulse-{rank}")

    def add(self, event: str, **fields: object) -> None:
        with open(self.path, "ab", buffering=0) as file:
            file.write(json.dumps({"event": event, **fields}).encode() + b"\n")

    def read(self, event: str) -> list[dict[str, Any]]:
        try:
            with open(self.path, "rb") as file:
                records = [json.loads(line) for line in file if line.endswith(b"\n")]
        except FileNotFoundError:
            return []
        return [record for record in records if record["event"] == event]
