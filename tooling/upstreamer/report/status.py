"""All that is known of one series. It comes from the workspace's files alone."""

from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from upstreamer.base.names import STOPPED_REBASE
from upstreamer.base.pull_links import parse_pull_link
from upstreamer.evidence import published, rebases
from upstreamer.evidence.current import (
    Standing,
    current_headline,
    current_result,
    setbacks,
    standings,
    still_holds,
)
from upstreamer.evidence.jobs import JobStore, PendingJob
from upstreamer.evidence.published import SyncedPull
from upstreamer.evidence.rebase_report import RebaseCheck
from upstreamer.evidence.revisions import Revision
from upstreamer.evidence.run import Run
from upstreamer.evidence.store import EvidenceStore
from upstreamer.evidence.verdicts import Result, Verdict
from upstreamer.workspace.backports import BackportLink, link_of
from upstreamer.workspace.load import StoredSeries, load_series
from upstreamer.workspace.paths import Workspace


@dataclass(frozen=True)
class SeriesStatus:
    series: StoredSeries
    runs: list[Run]  # oldest first
    standings: list[Standing]
    checkout: Path | None
    check: RebaseCheck | None  # the last `rebase --check`, unless the series has changed since
    setbacks: tuple[Verdict, ...]  # that check's bad verdicts, where its finding is good
    rebasing: bool
    pull: SyncedPull | None  # as `publish` or `status --sync` last saw it
    jobs: list[PendingJob]  # on a cluster, and not collected yet
    link: BackportLink | None
    is_ahead_of_pull: bool  # its pin or patches are not those that were published last

    @property
    def is_taken_back(self) -> bool:
        return bool(self.check and self.check.report.taken_back_in)

    @property
    def released_in(self) -> str | None:
        checked = self.check.report.released_in if self.check else None
        return self.series.settings.released_in or checked

    @property
    def result(self) -> Result | None:
        return current_result(self.standings)

    @property
    def headline(self) -> str | None:
        return current_headline(self.standings)

    @property
    def is_stale(self) -> bool:
        return any(standing.changed for standing in self.standings)


def series_status(workspace: Workspace, name: str) -> SeriesStatus:
    """Takes no lock: every file that it reads is written whole, so it need not wait."""
    series, runs = load_series(workspace, name), EvidenceStore(workspace, name).runs()
    checkout, check = workspace.checkouts / name, rebases.last_check(workspace, series)
    if check and check.basis and not still_holds(workspace, series, check.basis):
        check = structs.replace(check, finding=None, reason=None)
    bad = setbacks(series, runs, check) if check else []
    if check and bad:
        listed = ", ".join(f"{judged.validation.name} is {judged.verdict}" for judged in bad)
        check = structs.replace(check, reason=f"{check.reason}; but {listed}")
    record = published.read(workspace, name)
    return SeriesStatus(
        series=series,
        runs=runs,
        standings=standings(workspace, series, runs),
        checkout=checkout if checkout.is_dir() else None,
        check=check,
        setbacks=tuple(judged.verdict for judged in bad),
        rebasing=(checkout / STOPPED_REBASE).exists(),
        pull=_pull(series, record.pull),
        jobs=JobStore(workspace).pending(name),
        link=link_of(workspace, series),
        is_ahead_of_pull=any(_differs(series, sent) for sent in record.revisions[-1:]),
    )


def _differs(series: StoredSeries, sent: Revision) -> bool:
    patches, below = series.patches.values(), series.below.values()
    return sent != Revision.of(series.settings.pin.label, patches, below, sent.verdicts)


def _pull(series: StoredSeries, seen: SyncedPull | None) -> SyncedPull | None:
    """None once series.toml names another, as after a `git pull`."""
    named = parse_pull_link(series.settings.pull_request)
    return None if seen and named and named.number != seen.number else seen
