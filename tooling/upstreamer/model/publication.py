"""What was published of a series, and what the forge last said of its pull request.

These records must open in every later release: add fields with defaults, and never rename one.
"""

from collections import Counter
from datetime import datetime
from typing import Literal

from msgspec import Struct

from upstreamer.model.rebase import short
from upstreamer.model.revisions import Revision

PullState = Literal["open", "closed", "merged"]
ReviewState = Literal["approved", "changes-requested", "commented"]
CheckState = Literal["passed", "failed", "pending", "skipped"]


class Review(Struct, frozen=True):
    reviewer: str
    state: ReviewState


class CheckRun(Struct, frozen=True):
    name: str
    state: CheckState


class Synced(Struct, frozen=True, kw_only=True):
    """A pull request, as it was at one moment."""

    at: datetime
    number: int
    url: str
    title: str
    state: PullState
    draft: bool
    head: str
    reviews: tuple[Review, ...] = ()
    checks: tuple[CheckRun, ...] = ()
    landed_in: str | None = None  # of a closed one: the upstream commit that holds its change
    notes: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        """Such as `open; 1 approved; checks: 3 passed, 1 failed`."""
        state: str = "draft" if self.draft and self.state == "open" else self.state
        if self.state == "closed" and self.landed_in:
            state = f"closed, but landed in {short(self.landed_in)}"
        reviews = _tally([each.state.replace("-", " ") for each in self.reviews])
        checks = _tally([each.state for each in self.checks])
        return "; ".join(filter(None, [state, reviews, checks and f"checks: {checks}"]))


class Publication(Struct, frozen=True, kw_only=True):
    format: int
    pull: Synced | None = None
    cited: tuple[str, ...] = ()  # every run that a published body has rested on
    heads: tuple[str, ...] = ()  # pushed from here, or imported: a push may replace these
    revisions: tuple[Revision, ...] = ()  # the last two


def _tally(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())
