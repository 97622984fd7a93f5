"""The rule for what became of a change: a walk over upstream's states, oldest first.

| The change, so far | At the next state it      | Then it is        |
|--------------------|---------------------------|-------------------|
| has not landed     | is there                  | landed            |
| landed or edited   | is there, line for line   | landed            |
| landed or edited   | applies again, or a       | taken back; it    |
|                    | commit says it reverts it | may land again    |
| landed             | lacks some of its lines   | edited            |
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Fate:
    """What upstream has done with a change, by the last state that was searched."""

    landed: str | None = None  # the point where upstream took it, unless it was taken back
    edited: str | None = None  # the point since which some of its lines are no longer in place
    taken_back: tuple[str, str] | None = None  # where it had landed, and where that was undone
    always_there: bool = False  # it was there before the search began, so it did not land


def follow(
    fate: Fate,
    points: Iterable[str],
    lands: Callable[[str], bool],
    is_intact: Callable[[str], bool],
    is_taken_back: Callable[[str, str | None], bool],
) -> Fate:
    """Go on from `fate` through later states. `is_taken_back` also gets the landing's point."""
    for point in points:
        if not fate.landed and not fate.always_there:
            if lands(point):
                fate = Fate(landed=point)
        elif is_intact(point):
            fate = replace(fate, edited=None)
        elif is_taken_back(point, fate.landed):
            fate = Fate(taken_back=(fate.landed, point) if fate.landed else None)
        elif fate.landed and not fate.edited:
            fate = replace(fate, edited=point)
    return fate
