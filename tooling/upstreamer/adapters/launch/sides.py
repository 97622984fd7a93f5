"""Turns what the harness reported of one side into evidence."""

import dataclasses
import shutil
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from upstreamer.adapters.launch.attribution import Attribution
from upstreamer.adapters.launch.reports import SideReport, Starting
from upstreamer.base import files
from upstreamer.harness import waits
from upstreamer.harness.logs import MOST_VALUES
from upstreamer.harness.records import Activity
from upstreamer.model import declared
from upstreamer.model.evidence import Case, Cause, Hashed, Rank, Side
from upstreamer.model.series import Validation

_STORED_OPERATIONS = 8
_PYTEST_EXITS = {
    "SystemExit: 4": "pytest refused its arguments, its settings or a conftest.py: see the log",
    "SystemExit: 5": "",
}


def unusable(kind: str, message: str, tree: str | None = None) -> Side:
    return Side(status="error", cause=Cause(kind, (), message), tree=tree)


def read_side(
    report: SideReport, validation: Validation, tree: str, absent: Collection[str], logs: Path
) -> Side:
    """`absent` are the packages that only the other side has. The logs are copied to `logs`."""
    launches = [Attribution(each, validation) for each in report.launches]
    tests: dict[str, Case] = {}
    causes: list[tuple[Cause, Attribution]] = []
    for launch in launches:
        own = launch.tests()
        tests.update({case.name: case for case in own})
        failures = [case.cause for case in own if case.cause]
        # Only pytest ranks are kept in step. Other ranks' later failures may follow from the first.
        chosen = failures if validation.program == "pytest" else []
        causes += [(each, launch) for each in chosen or filter(None, [launch.cause()])]
    as_declared = [each for each in causes if declared.matches(validation, each[0])]
    cause, telling = next(iter(as_declared or causes), (None, launches[-1]))
    problem = _problem(report, validation, absent, cause)
    if validation.program == "pytest" or report.of_kind("suite"):
        problem = problem or _no_test(report, tests.values(), cause)
    folder = _log_folder(report)
    return Side(
        status="error" if problem else "failed" if cause else "passed",
        seconds=round(sum(each.seconds for each in report.launches), 3),
        cause=problem or cause,
        tree=tree,
        ranks=tuple(_stored(rank, report.logs[rank.rank], logs, folder) for rank in telling.ranks),
        imported={event["package"]: event["origin"] for event in report.of_kind("import")},
        tests=tuple(tests.values()),
        figures={
            each.name: {n: own[each.name] for n, own in enumerate(report.figures) if own[each.name]}
            for each in validation.figure
        },
        matched=_matched(report, cause) if cause else None,
    )


def cut_short(side: Starting, logs: Path) -> tuple[Rank, ...]:
    """The ranks of a side that never ended, with what they had printed."""
    found: list[Rank] = []
    while (source := Path(side.logs, f"rank-{len(found)}.log")).exists():
        rank = Rank(rank=len(found), exit_code=None, seconds=0)
        found.append(_stored(rank, str(source), logs, _log_folder(side)))
    return tuple(found)


def _log_folder(report: SideReport | Starting) -> str:
    return report.side if report.pair == 0 else f"{report.side}-{report.pair + 1}"


def _problem(
    report: SideReport, validation: Validation, absent: Collection[str], cause: Cause | None
) -> Cause | None:
    """Why this side says nothing about its tree, if that is so."""
    ending = f" ({cause.message})" if cause else ""
    if unlaunched := report.of_kind("unlaunched"):
        return Cause("launch", (), unlaunched[0]["why"])
    started = {event["rank"] for event in report.launches[0].of_kind("started")}
    if unstarted := tuple(rank for rank in range(len(report.logs)) if rank not in started):
        return Cause("launch", unstarted, f"a rank ended before its script began{ending}")

    if foreign := [event for event in report.of_kind("import") if not event["own"]]:
        package, origin = foreign[0]["package"], foreign[0]["origin"]
        message = f"{package} was imported from {origin}, not from this side's own tree"
        return Cause("import", tuple(sorted({event["rank"] for event in foreign})), message)
    missing = report.of_kind("missing")
    sought_new = any(event["package"] in absent for event in missing)
    # A command may use the tree in ways that we cannot see, and pytest's fault is found later.
    if not (sought_new or report.of_kind("tree")) and (missing or _must_import(report, validation)):
        advice = "; is import_path right in upstream.toml?" if missing else ""
        message = f"the {validation.program} imported nothing from this side's tree{ending}{advice}"
        return Cause("import", (), message.replace("the pytest", "the tests"))

    if report.overflowed:
        name = report.overflowed[0]
        return Cause("figure", (), f"the pattern of {name} matches over {MOST_VALUES} values")
    if cause is None and validation.device != "cpu" and not report.of_kind("device"):
        return Cause("device", (), f"the device is {validation.device}, but no rank used one")
    return None


def _must_import(report: SideReport, validation: Validation) -> bool:
    if validation.program == "pytest":
        return any(event["outcome"] != "skipped" for event in report.of_kind("test"))
    return validation.program == "script"


def _no_test(report: SideReport, tests: Collection[Case], cause: Cause | None) -> Cause | None:
    uncollected = {event["test"] for event in report.of_kind("uncollected")}
    outcomes = [case.outcome for case in tests if case.name not in uncollected]
    if any(each not in ("skipped", "not-run") for each in outcomes):
        return None
    if "skipped" in outcomes:
        return Cause("no-test", (), "every test was skipped")
    why = cause.message.partition("\n")[0] if cause else ""
    why = _PYTEST_EXITS.get(why, why)
    why = why and f" ({why})"
    return Cause("no-test", (), f"no test {'ran' if outcomes else 'was collected'}{why}")


def _matched(report: SideReport, cause: Cause) -> str | None:
    """Of the ranks whose output has it, one at fault is the best to quote."""
    ranks = sorted(report.matched, key=lambda rank: rank not in cause.ranks)
    return report.matched[ranks[0]] if ranks else None


def _stored(rank: Rank, source: str, logs: Path, folder: str) -> Rank:
    name = f"{folder}/rank-{rank.rank}.log"
    (logs / folder).mkdir(exist_ok=True)
    shutil.copyfile(source, logs / name)
    log = Hashed(name, files.sha256_of(logs / name))
    return replace(rank, log=log, activity=rank.activity and _shortened(rank.activity))


def _shortened(activity: Activity) -> Activity:
    kept = {
        *waits.unfinished(activity)[:_STORED_OPERATIONS],
        *activity.operations[-_STORED_OPERATIONS:],
    }
    groups = {each.group for each in kept}
    return dataclasses.replace(
        activity,
        operations=tuple(each for each in activity.operations if each in kept),
        groups={name: members for name, members in activity.groups.items() if name in groups},
    )
