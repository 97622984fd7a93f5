"""What changed between the inputs of a run and the workspace as it is."""

from collections.abc import Mapping
from typing import Any

from upstreamer.harness.protocol import ABSENT
from upstreamer.model.evidence import Hashed, Inputs


def changes(recorded: Inputs, now: Inputs) -> list[str]:
    """Empty if the run is current. `now.files` must cover every file that the run recorded."""
    found: list[str] = []
    if (recorded.pin.identity, recorded.pin.file) != (now.pin.identity, now.pin.file):
        same_label = recorded.pin.label == now.pin.label
        found.append(
            "the pin's file or hash changed"
            if same_label
            else f"the pin moved from {recorded.pin.label} to {now.pin.label}"
        )
    found += _diff_changes(recorded.parents, now.parents, "parent patch")
    found += _diff_changes(recorded.diffs, now.diffs, "patch")
    found += _diff_changes(recorded.setup, now.setup, "setup patch")
    for what, old, new in (
        ("the validation's settings", recorded.settings, now.settings),
        ("the requirements", recorded.requirements, now.requirements),
        ("the import settings", recorded.imports, now.imports),
    ):
        if keys := _differing(old, new):
            found.append(f"{what} changed ({', '.join(keys)})")
    for path, digest in recorded.files.items():
        if now.files.get(path, ABSENT) != digest:
            what = "script" if path == recorded.settings.get("script") else "helper"
            what = "folder" if path.endswith("/") else what
            how = "changed" if path in now.files else "is gone"
            found.append(f"the {what} {path} {'was added' if digest == ABSENT else how}")
    return found


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))


def _diff_changes(old: tuple[Hashed, ...], new: tuple[Hashed, ...], what: str) -> list[str]:
    # Names only serve the wording: a new subject renames the file, and changes nothing.
    old_hashes, new_hashes = [each.sha256 for each in old], [each.sha256 for each in new]
    if old_hashes == new_hashes:
        return []
    lost = [each.name for each in old if each.sha256 not in new_hashes]
    gained = [each.name for each in new if each.sha256 not in old_hashes]
    found = [
        f"the diff of {what} {name} changed" if name in lost else f"{what} {name} was added"
        for name in gained
    ]
    found += [f"{what} {name} was removed" for name in lost if name not in gained]
    return found or [f"the order of the {what}es changed"]
