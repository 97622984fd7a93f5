"""Turns what the harness reported of one side into evidence."""

import dataclasses
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from upstreamer.base import files
from upstreamer.base.patterns import TooSlowError
from upstreamer.evidence import expected_failure
from upstreamer.evidence.run import Case, Cause, Hashed, Rank, Side
from upstreamer.harness.shared import events, waits
from upstreamer.harness.shared.activity import Activity
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.harness.shared.patterns import TOO_SLOW
from upstreamer.harness.shared.reports import MOST_VALUES, SideReport, Starting
from upstreamer.validate.blame.attribution import Attribution
from upstreamer.validate.new_names import NewNames
from upstreamer.validate.passing import hidden_failure
from upstreamer.workspace.settings import Validation

_STORED_OPERATIONS = 8
_PYTEST_EXITS = {
    "SystemExit: 4": "pytest refused its arguments, its settings or a conftest.py: see the log",
    "SystemExit: 5": "",
}


def unusable(kind: str, message: str, tree: str | None = None) -> Side:
    return Side(status="error", cause=Cause(kind, (), message), tree=tree)


def read_side(
    report: SideReport,
    validation: Validation,
    tree: str,
    absent: Collection[str],
    logs: Path,
    failed_imports_before: Collection[str],
    new_names: NewNames | None,
) -> Side:
    """`absent` are the packages that only the other side has. The logs are copied to `logs`."""
    launches = [Attribution(launch, validation, new_names) for launch in report.launches]
    tests: dict[str, Case] = {}
    causes: list[tuple[Cause, Sequence[Rank]]] = []
    for launch in launches:
        own = launch.tests()
        tests.update({case.name: case for case in own})
        failures = [case.cause for case in own if case.cause]
        # Only pytest ranks are kept in step. Other ranks' later failures may follow from the first.
        chosen = failures if validation.program == "pytest" else []
        chosen = chosen or list(filter(None, [launch.cause()])) or failures
        causes += [(cause, launch.ranks) for cause in chosen]
    causes.sort(key=lambda found: found[0].new_name is not None)  # a bug tells more
    cause, ranks = next(iter(causes), (None, launches[-1].ranks))
    problem = _problem(report, validation, absent, cause)
    try:
        declared = ((c, ranks) for c, ranks in causes if expected_failure.matches(validation, c))
        cause, ranks = next(declared, (cause, ranks))
        if cause is None and (hidden := hidden_failure(report, validation, failed_imports_before)):
            cause, problem = hidden.cause, problem or (None if hidden.counts else hidden.cause)
            cause = new_names.marked(cause, hidden.errors.values()) if new_names else cause
            ranks = [replace(rank, error=hidden.errors.get(rank.rank)) for rank in ranks]
            expected_failure.matches(validation, cause)  # a pattern that is too slow must show now
        is_expected = cause and (cause.new_name or expected_failure.is_asked_for(validation, cause))
    except TooSlowError as error:
        problem, is_expected = problem or Cause("pattern", (), error.message), False
    # A test file that cannot be imported may lack anything, unless its error is an expected one.
    if (validation.program == "pytest" or report.of(events.Suite)) and not (
        is_expected and report.of(events.Uncollected)
    ):
        problem = problem or _no_test(report, tests.values(), cause)
    folder = _log_folder(report)
    worlds = [joined.world for joined in report.of(events.Joined) if not joined.is_fake]
    return Side(
        status="error" if problem else "failed" if cause else "passed",
        seconds=round(sum(launch.seconds for launch in report.launches), 3),
        cause=problem or cause,
        tree=tree,
        ranks=tuple(_stored(rank, report.logs[rank.rank], logs, folder) for rank in ranks),
        imported={event.package: event.origin for event in report.of(events.Imported)},
        tests=tuple(tests.values()),
        figures={
            name: {rank: values[name] for rank, values in enumerate(report.figures) if values[name]}
            for name in (figure.name for figure in validation.figure)
        },
        matched=_matched(report, cause) if cause else None,
        world_size=max(worlds, default=None),
    )


def cut_short(side: Starting, logs: Path) -> tuple[Rank, ...]:
    """The ranks of a side that never ended, with what they had printed."""
    ranks: list[Rank] = []
    while (source := Path(side.logs, f"rank-{len(ranks)}.log")).exists():
        rank = Rank(rank=len(ranks), exit_code=None, seconds=0)
        ranks.append(_stored(rank, str(source), logs, _log_folder(side)))
    return tuple(ranks)


def _log_folder(report: SideReport | Starting) -> str:
    return report.side if report.pair == 0 else f"{report.side}-{report.pair + 1}"


def _problem(
    report: SideReport, validation: Validation, absent: Collection[str], cause: Cause | None
) -> Cause | None:
    """Why this side says nothing about its tree, if that is so."""
    ending = f" ({cause.message})" if cause else ""
    if unlaunched := report.of(events.Unlaunched):
        return Cause("launch", (), unlaunched[0].why)
    started = {event.rank for event in report.launches[0].of(events.Started)}
    if unstarted := tuple(rank for rank in range(len(report.logs)) if rank not in started):
        return Cause("launch", unstarted, f"a rank ended before its script began{ending}")

    if foreign := [event for event in report.of(events.Imported) if not event.own]:
        package, origin = foreign[0].package, foreign[0].origin
        message = f"{package} was imported from {origin}, not from this side's own tree"
        return Cause("import", tuple(sorted({event.rank for event in foreign})), message)
    missing = report.of(events.Missing)
    sought_new = any(event.package in absent for event in missing)
    # A command may use the tree in ways that we cannot see, and pytest's fault is found later.
    ran_the_tree = sought_new or report.of(events.RanTree)
    if not ran_the_tree and (missing or _must_import(report, validation)):
        advice = "; is import_path right in upstream.toml?" if missing else ""
        program = "tests" if validation.program == "pytest" else validation.program
        message = f"the {program} imported nothing from this side's tree{ending}{advice}"
        return Cause("import", (), message)

    if report.ran_unwatched_python and not report.opened_python_of_tree:
        message = "the command's Python ignored PYTHONPATH, and read none of this side's tree"
        return Cause("import", (), message + ending)
    may_hide_a_crash = report.printed_traceback and not (cause or validation.expects_crash)
    if report.ran_unwatched_python and may_hide_a_crash:
        message = (
            "the command printed a traceback and exited with 0, and its Python could not be "
            "watched; add to PYTHONPATH, and do not replace or ignore it"
        )
        return Cause("launch", (), message)

    if report.missed_accesses:
        message = (
            "files were opened faster than can be followed: raise fs.inotify.max_queued_events"
        )
        return Cause("launch", (), message)
    if report.slow_patterns:
        return Cause("pattern", (), f"{report.slow_patterns[0]} {TOO_SLOW}")
    if report.overflowed:
        name = report.overflowed[0]
        return Cause("figure", (), f"the pattern of {name} matches over {MOST_VALUES} values")
    needs_one = DEVICES[validation.device].is_accelerator
    if cause is None and needs_one and not report.of(events.UsedDevice):
        return Cause("device", (), f"the device is {validation.device}, but no rank used one")
    return None


def _must_import(report: SideReport, validation: Validation) -> bool:
    if validation.program == "pytest":
        return any(event.outcome != "skipped" for event in report.of(events.CaseRan))
    return validation.program == "script"


def _no_test(report: SideReport, tests: Collection[Case], cause: Cause | None) -> Cause | None:
    uncollected = {event.test for event in report.of(events.Uncollected)}
    outcomes = [case.outcome for case in tests if case.name not in uncollected]
    if set(outcomes) - {"skipped", "not-run"}:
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
    groups = {operation.group for operation in kept}
    return dataclasses.replace(
        activity,
        operations=tuple(operation for operation in activity.operations if operation in kept),
        groups={name: members for name, members in activity.groups.items() if name in groups},
    )
