"""Turns what the harness reported into the sides of a run's evidence."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upstreamer.adapters.launch.local import RankReport, SideReport
from upstreamer.base import files
from upstreamer.harness.protocol import Events, Job, SideJob
from upstreamer.model.blame import find_cause
from upstreamer.model.evidence import Cause, Hashed, Rank, Side

_LOG_END_BYTES = 1 << 20  # of a longer log, this much of the head and of the tail is kept


@dataclass(frozen=True)
class Observed:
    """What the ranks of one side reported while they ran."""

    job: Job
    side: SideJob

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [
            {**event, "rank": rank}
            for rank in range(self.job["ranks"])
            for event in Events(self.side["folder"], rank).read(kind)
        ]

    def backends(self) -> set[str]:
        return {name for event in self.events("finished") for name in event["backends"]}

    def workspace_files(self) -> set[tuple[str, str]]:
        return {(event["path"], event["sha256"]) for event in self.events("file")}


def unusable(kind: str, message: str, tree: str | None = None) -> Side:
    return Side(status="error", cause=Cause(kind, (), message), tree=tree)


def read_side(
    report: SideReport, observed: Observed, tree: str, absent: Collection[str], logs: Path
) -> Side:
    """`absent` are the packages that only the other side has. The logs are copied to `logs`."""
    ranks = tuple(_read_rank(rank, report.side, logs) for rank in report.ranks)
    cause = find_cause(ranks, report.hang)
    problem = _problem(observed, absent, cause)
    return Side(
        status="error" if problem else "failed" if cause else "passed",
        seconds=report.seconds,
        cause=problem or cause,
        tree=tree,
        ranks=ranks,
        imported={event["package"]: event["origin"] for event in observed.events("import")},
    )


def _problem(observed: Observed, absent: Collection[str], cause: Cause | None) -> Cause | None:
    """Why this side says nothing about its tree, if that is so."""
    ending = f" ({cause.message})" if cause else ""
    started = {event["rank"] for event in observed.events("started")}
    if unstarted := tuple(rank for rank in range(observed.job["ranks"]) if rank not in started):
        return Cause("launch", unstarted, f"a rank ended before its script began{ending}")

    imports = observed.events("import")
    if foreign := [event for event in imports if not event["own"]]:
        package, origin = foreign[0]["package"], foreign[0]["origin"]
        message = f"{package} was imported from {origin}, not from this side's own tree"
        return Cause("import", tuple(sorted({event["rank"] for event in foreign})), message)
    sought_new = any(event["package"] in absent for event in observed.events("missing"))
    if not (sought_new or observed.events("tree")):
        advice = "; is import_path right in upstream.toml?" if observed.events("missing") else ""
        message = f"the script imported nothing from this side's tree{ending}{advice}"
        return Cause("import", (), message)

    if len(observed.events("no-test")) == observed.job["ranks"]:
        return Cause("no-test", (), "unittest skipped every test, or found none")
    device = observed.job["device"]
    used = {"cpu", *(name for event in observed.events("finished") for name in event["devices"])}
    if cause is None and device not in used:
        return Cause("device", (), f"the device is {device}, but no rank used one")
    return None


def _read_rank(report: RankReport, side: str, logs: Path) -> Rank:
    log = logs / side / f"rank-{report.rank}.log"
    files.write_atomic(log, b"".join(_bounded(Path(part)) for part in report.logs))
    return Rank(
        rank=report.rank,
        exit_code=report.exit_code,
        seconds=report.seconds,
        error=report.error,
        log=Hashed(log.relative_to(logs).as_posix(), files.sha256_of(log)),
    )


def _bounded(path: Path) -> bytes:
    excess = path.stat().st_size - 2 * _LOG_END_BYTES
    with path.open("rb") as file:
        if excess <= 0:
            return file.read()
        head = file.read(_LOG_END_BYTES)
        file.seek(excess, os.SEEK_CUR)
        return b"%s\n[upstreamer cut %d bytes here]\n%s" % (head, excess, file.read(_LOG_END_BYTES))
