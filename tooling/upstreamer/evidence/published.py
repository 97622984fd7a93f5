"""What was published of a series, and what the forge last said of its pull request.

The record is `.upstreamer/published/UPSTREAM/NAME.json`. It must open in every later release: add
fields with defaults, and never rename one.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from upstreamer.base import files, jsontext
from upstreamer.base.errors import IntegrityError
from upstreamer.base.names import FORMAT
from upstreamer.evidence.rebase_report import short
from upstreamer.evidence.revisions import Revision
from upstreamer.workspace.load import load_settings
from upstreamer.workspace.paths import Workspace

PullState = Literal["open", "closed", "merged"]
ReviewState = Literal["approved", "changes-requested", "commented"]
CheckState = Literal["passed", "failed", "pending", "skipped"]


class Review(Struct, frozen=True):
    reviewer: str
    state: ReviewState


class CheckRun(Struct, frozen=True):
    name: str
    state: CheckState


class SyncedPull(Struct, frozen=True, kw_only=True):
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
    landed_in: str | None = None  # of a closed one: the upstream commit that took its change
    notes: tuple[str, ...] = ()
    edited_in: str | None = None  # where upstream then changed its lines

    @property
    def summary(self) -> str:
        """Such as `open; 1 approved; checks: 3 passed, 1 failed`."""
        state: str = "draft" if self.draft and self.state == "open" else self.state
        if self.state == "closed" and self.landed_in:
            state = f"closed, but landed in {short(self.landed_in)}"
            state += f" and was edited in {short(self.edited_in)}" if self.edited_in else ""
        reviews = _tally([review.state.replace("-", " ") for review in self.reviews])
        checks = _tally([check.state for check in self.checks])
        return "; ".join(filter(None, [state, reviews, checks and f"checks: {checks}"]))


class Publication(Struct, frozen=True, kw_only=True):
    format: int
    pull: SyncedPull | None = None
    cited: tuple[str, ...] = ()  # every run that a published body has rested on
    heads: tuple[str, ...] = ()  # pushed from here, or imported: a push may replace these
    revisions: tuple[Revision, ...] = ()  # the last two


@dataclass(frozen=True)
class Citations:
    runs: frozenset[str]
    doubt: str | None = None  # why any other run may be cited too


def read(workspace: Workspace, series: str) -> Publication:
    """An empty record if nothing was published. A damaged one is an error: it protects runs."""
    path = file(workspace, series)
    try:
        return jsontext.decode_record(path.read_bytes(), Publication, workspace.label(path))
    except FileNotFoundError:
        return Publication(format=FORMAT)
    except msgspec.DecodeError as error:
        hint = f"Restore it; or delete it and run `upstreamer publish {series}`."
        raise IntegrityError(f"{workspace.label(path)} is damaged: {error}", hint) from None


def write(workspace: Workspace, series: str, publication: Publication) -> None:
    data = msgspec.json.format(msgspec.json.encode(publication))
    files.write_atomic(file(workspace, series), data + b"\n")


def file(workspace: Workspace, series: str) -> Path:
    return workspace.state / "published" / f"{series}.json"


def citations_of(workspace: Workspace, name: str) -> Citations:
    """The runs that a pull request rests on. One published from elsewhere leaves a doubt."""
    record = read(workspace, name)
    if record.cited:
        return Citations(frozenset(record.cited))
    exists = workspace.series_file(name).exists()
    if pull := (exists and load_settings(workspace, name).pull_request) or (
        record.pull and record.pull.url
    ):
        doubt = f"{name} has the pull request {pull}, and no record here says which runs it cites"
        return Citations(frozenset(), doubt)
    return Citations(frozenset())


def _tally(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())
