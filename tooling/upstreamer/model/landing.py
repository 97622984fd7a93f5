"""Whether upstream has taken a change: by its content, or only by its name."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from upstreamer.model.patch import Patch

# What merging a change into one upstream state does: nothing, something, or a conflict.
Fit = Literal["holds", "applies", "conflicts"]

_NUMBER = re.compile(r"\s*\(#(\d+)\)")
_TRAILER = re.compile(
    r"^(?:(Change-Id|ghstack-source-id): *(\w+)|(Differential Revision): *\[?\S*?(D\d+))", re.M
)
_PULL_REQUEST = re.compile(r"^Pull[ -]Request(?: resolved)?: *\S*/pull/(\d+)", re.M | re.I)
_UNDOES = re.compile(r"(?:This reverts commit|Original commit changeset:) ([0-9a-f]{7,64})")
_UNDOES_TITLE = re.compile(r'(?:Revert|Back out)\b.*?"(.*)"')


@dataclass(frozen=True)
class Fate:
    landed: str | None = None  # the point since which upstream has had the change
    taken_back: tuple[str, str] | None = None  # where it had landed, and where that was undone
    always_there: bool = False  # it was there before the search began, so it did not land

    @property
    def is_there(self) -> bool:
        return self.landed is not None or self.always_there


def follow(
    there_at_start: bool,
    points: Iterable[str],
    holds: Callable[[str], bool],
    undone: Callable[[str, str | None], bool],
) -> Fate:
    """Walk upstream's states, oldest first. Edits on top of a landed change leave it landed."""
    fate = Fate(always_there=there_at_start)
    for point in points:
        if not fate.is_there:
            fate = Fate(landed=point) if holds(point) else fate
        elif undone(point, fate.landed):
            fate = Fate(taken_back=(fate.landed, point) if fate.landed else None)
    return fate


def marks(message: str) -> list[str]:
    """What names a commit's change across squashing and importing, worded for a report."""
    subject = message.strip().partition("\n")[0]
    if _UNDOES_TITLE.match(subject):
        return [title_mark(subject)]
    numbers = [*_NUMBER.findall(subject), *_PULL_REQUEST.findall(message)]
    numbers += re.findall(r"^Merge pull request #(\d+)", subject)
    trailers = (": ".join(filter(None, groups)) for groups in _TRAILER.findall(message))
    return [
        *(f"the pull request #{number}" for number in numbers),
        *(f"the trailer {trailer}" for trailer in trailers),
        title_mark(subject),
    ]


def title_mark(subject: str) -> str:
    words = _NUMBER.sub("", subject).casefold().split()
    return f"the title {' '.join(words).rstrip('.')!r}"


def is_telling(mark: str) -> bool:
    """A title such as 'fix lint' matches by chance."""
    return not mark.startswith("the title") or len(mark.split()) >= 6


def series_marks(patches: Sequence[Patch], title: str, pull_request: str | int | None) -> list[str]:
    numbers = re.findall(r"(?:^#?|/pulls?/)(\d+)", str(pull_request or ""))
    own = (mark for patch in patches for mark in marks(patch.message))
    found = [*(f"the pull request #{number}" for number in numbers), *own, title_mark(title)]
    return list(dict.fromkeys(found))


def undoes(message: str) -> list[str]:
    """The commits, as the start of an id or as a title's mark, that a message says it undoes."""
    title = _UNDOES_TITLE.match(message)
    return [*_UNDOES.findall(message), *([title_mark(title[1])] if title else [])]
