"""What changed between the inputs of a run and the workspace as it is."""

from collections.abc import Mapping
from typing import Any

from upstreamer.evidence.run import Hashed, Inputs
from upstreamer.evidence.withheld import same_before_sealing
from upstreamer.harness.shared.digests import ABSENT, LISTING


def changes(recorded: Inputs, now: Inputs) -> list[str]:
    """Empty if the run is current. `now.files` must cover every file that the run recorded."""
    differences: list[str] = []
    if (recorded.pin.identity, recorded.pin.file) != (now.pin.identity, now.pin.file):
        same_label = recorded.pin.label == now.pin.label
        differences.append(
            "the pin's file or hash changed"
            if same_label
            else f"the pin moved from {recorded.pin.label} to {now.pin.label}"
        )
    differences += _diff_changes(recorded.parents, now.parents, "parent patch")
    differences += _diff_changes(recorded.diffs, now.diffs, "patch")
    differences += _diff_changes(recorded.setup, now.setup, "setup patch")
    for what, old, new in (
        ("the validation's settings", recorded.settings, now.settings),
        ("the requirements", recorded.requirements, now.requirements),
        ("the import settings", recorded.imports, now.imports),
    ):
        if keys := _differing(old, new):
            differences.append(f"{what} changed ({', '.join(keys)})")
    unchecked = absent_here(recorded, now)
    for path, digest in recorded.files.items():
        if now.files.get(path, ABSENT) != digest and path not in unchecked:
            how = "changed" if path in now.files else "is gone"
            differences.append(
                f"{_named(path, recorded)} {'was added' if digest == ABSENT else how}"
            )
    return differences


def absent_here(recorded: Inputs, now: Inputs) -> set[str]:
    """The inputs that git ignores and this clone lacks. Nothing says that they have changed."""
    return {path for path in recorded.ignored if path not in now.files}


def _named(path: str, recorded: Inputs) -> str:
    if path == recorded.settings.get("script"):
        return f"the script {path}"
    if path.rpartition("/")[2] in ("", LISTING):
        return f"the folder {path.removesuffix(LISTING) or './'}"
    return f"the {'helper' if path.endswith('.py') else 'file'} {path}"


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(
        key for key in {*old, *new} if not same_before_sealing(old.get(key), new.get(key))
    )


def _diff_changes(old: tuple[Hashed, ...], new: tuple[Hashed, ...], what: str) -> list[str]:
    # Names only serve the wording: a new subject renames the file, and changes nothing.
    old_hashes, new_hashes = [patch.sha256 for patch in old], [patch.sha256 for patch in new]
    if old_hashes == new_hashes:
        return []
    lost = [patch.name for patch in old if patch.sha256 not in new_hashes]
    gained = [patch.name for patch in new if patch.sha256 not in old_hashes]
    differences = [
        f"the diff of {what} {name} changed" if name in lost else f"{what} {name} was added"
        for name in gained
    ]
    differences += [f"{what} {name} was removed" for name in lost if name not in gained]
    return differences or [f"the order of the {what}es changed"]
