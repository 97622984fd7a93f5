"""What was published of a series, and what the forge last said of its pull request.

Git tracks what each publication added, as `published/NUMBER.HASH.json` in the series' folder.
`.upstreamer/published/UPSTREAM/NAME.json` has what only this machine knows: the forge's last
answer, and a publication that is under way. `read` joins them.

Both must open in every later release: add fields with defaults, and never rename one.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from upstreamer.base import files, jsontext
from upstreamer.base.errors import IntegrityError
from upstreamer.base.names import FORMAT
from upstreamer.base.pull_links import parse_pull_link
from upstreamer.evidence import tracked
from upstreamer.evidence.rebase_report import short
from upstreamer.evidence.revisions import Revision
from upstreamer.workspace.load import load_settings
from upstreamer.workspace.paths import PUBLISHED, Workspace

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


class _Entry(Publication, frozen=True, kw_only=True):
    """A tracked file. Its `cited` and `heads` are those that no earlier entry has."""

    pull_request: int
    number: int  # one more than that of any entry that its writer had
    written: datetime


@dataclass(frozen=True)
class Citations:
    runs: frozenset[str]
    doubt: str | None = None  # why any other run may be cited too


def read(workspace: Workspace, series: str) -> Publication:
    """An empty record if nothing was published. A damaged one is an error: it protects runs."""
    return _joined(_read_local(workspace, series), _entries(workspace, series))


def share(workspace: Workspace, series: str, publication: Publication) -> None:
    """Track what is new in this record of the pull request that series.toml names."""
    if not (publication.cited or publication.heads or publication.revisions):
        return
    link, pull = _linked_pull(workspace, series), publication.pull
    if link is None or (pull and pull.number != link):
        return
    entries = _entries(workspace, series)
    known = _joined(Publication(format=FORMAT), entries)
    cited = tuple(run for run in publication.cited if run not in known.cited)
    heads = tuple(head for head in publication.heads if head not in known.heads)
    if cited or heads or publication.revisions != known.revisions:
        entry = _Entry(
            format=FORMAT,
            pull_request=link,
            number=entries[-1].number + 1 if entries else 1,
            written=datetime.now(UTC),
            pull=pull
            and structs.replace(pull, reviews=(), checks=(), notes=()),  # they name people
            cited=cited,
            heads=heads,
            revisions=publication.revisions,
        )
        folder = workspace.patches / series / PUBLISHED
        tracked.keep_in_git(
            workspace, tracked.write(workspace, folder, f"{entry.number:04}", entry)
        )


def _joined(local: Publication, entries: list[_Entry]) -> Publication:
    records = [*entries, local]
    pulls = [record.pull for record in records if record.pull]
    revisions = (record.revisions for record in (*reversed(entries), local))
    return Publication(
        format=FORMAT,
        pull=max(reversed(pulls), key=lambda pull: pull.at, default=None),
        cited=tuple(dict.fromkeys(run for record in records for run in record.cited)),
        heads=tuple(dict.fromkeys(head for record in records for head in record.heads)),
        revisions=next(filter(None, revisions), ()),
    )


def _entries(workspace: Workspace, series: str) -> list[_Entry]:
    """Oldest first. Those of another pull request, as in a copied folder, do not count."""
    entries = []
    for entry in tracked.listing(workspace.patches / series / PUBLISHED):
        try:
            entries.append(msgspec.convert(entry.read(workspace), _Entry))
        except (msgspec.DecodeError, ValueError) as error:
            hint = "Restore it, as with `git checkout`."
            raise IntegrityError(
                f"{workspace.label(entry.path)} is damaged: {error}", hint
            ) from None
    link = _linked_pull(workspace, series) if entries else None
    own = (entry for entry in entries if entry.pull_request == link)
    return sorted(own, key=lambda entry: (entry.number, entry.written))


def _linked_pull(workspace: Workspace, series: str) -> int | None:
    exists = workspace.series_file(series).exists()
    link = parse_pull_link(load_settings(workspace, series).pull_request) if exists else None
    return link.number if link else None


def _read_local(workspace: Workspace, series: str) -> Publication:
    path = file(workspace, series)
    try:
        return jsontext.decode_record(path.read_bytes(), Publication, workspace.label(path))
    except FileNotFoundError:
        return Publication(format=FORMAT)
    except msgspec.DecodeError as error:
        hint = f"Restore it; or delete it and run `upstreamer publish {series}`."
        raise IntegrityError(f"{workspace.label(path)} is damaged: {error}", hint) from None


def write(workspace: Workspace, series: str, publication: Publication) -> None:
    """On this machine alone."""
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
