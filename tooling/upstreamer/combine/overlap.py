"""The lines of one file that two changes both touch."""

from collections.abc import Sequence

from msgspec import Struct

from upstreamer.patches.diff import split_lines
from upstreamer.rebase.landing.lines import Difference, differences, follow_span


class Overlap(Struct, frozen=True):
    first: int  # the line numbers are those of the base
    last: int
    own: tuple[str, ...]  # what the patch writes there
    other: tuple[str, ...]  # what the other series write


def overlaps(base: bytes, common: bytes, own: bytes, other: bytes) -> tuple[Overlap, ...]:
    """`own` and `other` were both made from `common`, and that from `base`.

    As in git, changes conflict also where they are only next to each other.
    """
    if not (own and other) or b"\0" in own + other:
        return ()
    in_base, old, ours, theirs = map(split_lines, (base, common, own, other))
    to_base, their_changes = differences(old, in_base), differences(old, theirs)
    found = []
    for change in differences(old, ours):
        written = _text(ours, [change])
        touching = [
            their
            for their in their_changes
            if their.old.start <= change.old.stop and change.old.start <= their.old.stop
            if (their.old, _text(theirs, [their])) != (change.old, written)
        ]
        if touching:
            start = min(change.old.start, touching[0].old.start)
            stop = max(change.old.stop, touching[-1].old.stop, start + 1)
            span, _ = follow_span(range(start, stop), to_base, in_base)
            last = max(span.stop, span.start + 1)
            found.append(Overlap(span.start + 1, last, written, _text(theirs, touching)))
    return tuple(found)


def _text(lines: Sequence[bytes], changes: Sequence[Difference]) -> tuple[str, ...]:
    chosen = (lines[at] for change in changes for at in change.new)
    return tuple(line.decode(errors="replace").rstrip("\r\n") for line in chosen)
