"""The published states of a series, and what changed from one to the next.

They are stored, and travel in pull requests: add fields with defaults, and never rename one.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from upstreamer.patches.diff import Diff
from upstreamer.patches.patch import Patch

_LONGEST_SUBJECT = 100


class SentPatch(Struct, frozen=True):
    """One patch, by short hashes."""

    subject: str
    diff: str
    lines: str  # without the context and line numbers, which a rebase changes
    message: str


class Revision(Struct, frozen=True, kw_only=True):
    pin: str
    patches: tuple[SentPatch, ...]
    parents: tuple[str, ...] = ()
    verdicts: dict[str, str] = {}

    @classmethod
    def of(
        cls, pin: str, patches: Iterable[Patch], below: Iterable[Patch], verdicts: Mapping[str, str]
    ) -> "Revision":
        sent = (
            SentPatch(
                patch.subject[:_LONGEST_SUBJECT],
                patch.diff.sha256[:12],
                changed_lines(patch.diff),
                digest(patch.message.encode()),
            )
            for patch in patches
        )
        parents = tuple(changed_lines(patch.diff) for patch in below)
        return cls(pin=pin, patches=tuple(sent), parents=parents, verdicts=dict(verdicts))


class RevisionChange(Struct, frozen=True):
    kind: str
    what: str = ""
    old: str = ""
    new: str = ""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def changed_lines(diff: Diff) -> str:
    """A hash of what a diff adds and removes in each file, wherever in the file that is."""
    parts: list[bytes] = []
    for file in diff.files:
        parts += (line for line in file.header if not line.startswith((b"index ", b"similarity ")))
        parts += (line for hunk in file.hunks for line in hunk.lines if line[:1] in b"+-")
        parts.append(file.binary)
    return digest(b"".join(parts))


def continued(history: Sequence[Revision], now: Revision) -> tuple[Revision, ...]:
    """The last two different revisions, once `now` is published."""
    return tuple(history[-2:]) if history and history[-1] == now else (*history[-1:], now)


def changes(old: Revision, new: Revision) -> list[RevisionChange]:
    differences = []
    if old.pin != new.pin:
        differences.append(RevisionChange("rebased", "", old.pin, new.pin))
    if old.parents != new.parents:
        differences.append(RevisionChange("parents"))
    moved, left, order = bool(differences), list(old.patches), []
    for patch in new.patches:
        alike = (sent for sent in left if sent.lines == patch.lines)
        named = (sent for sent in left if sent.subject == patch.subject)
        if (before := next(alike, None) or next(named, None)) is None:
            differences.append(RevisionChange("added", patch.subject))
            moved = True
            continue
        moved = moved or before != left[0]
        left.remove(before)
        order.append(old.patches.index(before))
        # With nothing changed below it, the same lines in another diff are in another place.
        if before.lines != patch.lines or (before.diff != patch.diff and not moved):
            differences.append(RevisionChange("changed", patch.subject))
            moved = True
        elif before.message != patch.message:
            differences.append(RevisionChange("reworded", patch.subject))
    differences += [RevisionChange("removed", sent.subject) for sent in left]
    if order != sorted(order):
        differences.append(RevisionChange("reordered"))
    for name in {**old.verdicts, **new.verdicts}:
        if (was := old.verdicts.get(name, "")) != (now := new.verdicts.get(name, "")):
            differences.append(RevisionChange("verdict", name, was, now))
    return differences
