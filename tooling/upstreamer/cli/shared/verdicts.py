"""One validation's verdict, as JSON fields and as terminal lines."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path

import click
import msgspec

from upstreamer.cli.shared.session import Fields
from upstreamer.cli.shared.terminal import printable, short_path, table
from upstreamer.evidence import cases
from upstreamer.evidence.run import SIDES, Cause, Run
from upstreamer.evidence.store import local_folder
from upstreamer.evidence.verdicts import Judgement, Tally
from upstreamer.evidence.wording import POSITION_HEADINGS, counted, name_suspects, position_rows

_GOOD = ("proven", "fixed", "holds")
_OPEN = ("unproven", "skipped", "not run", "stale", "not validated")
_MOST_TESTS = 10


def is_bad(verdict: str) -> bool:
    return verdict not in (*_GOOD, *_OPEN)


def coloured(verdict: str, text: str | None = None) -> str:
    """The verdict, or another text, in the verdict's colour."""
    colour = "green" if verdict in _GOOD else "yellow" if verdict in _OPEN else "red"
    return click.style(text or verdict, fg=colour)


def fields(judgement: Judgement, evidence: Path) -> Fields:
    validation, control = judgement.validation, judgement.control
    return {
        "name": validation.name,
        "role": validation.role,
        "device": validation.device,
        "ranks": validation.ranks,
        "verdict": judgement.verdict,
        "reason": judgement.reason,
        "runs": [run.id for run in judgement.runs],
        "launchers": sorted({run.launcher for run in judgement.runs if run.launcher}),
        "overrides": judgement.runs[-1].overrides,
        "torch": judgement.runs[-1].versions.get("torch"),
        "deviations": judgement.deviations,
        "notes": judgement.notes,
        "p_value": judgement.p_value,
        "repeats_needed": judgement.repeats_needed,
        "pairs": [
            {"seed": pair.seed, "before": pair.before.status, "after": pair.after.status}
            for run in judgement.runs
            for pair in run.pairs
        ],
        "test_summary": cases.summary(judgement.tests) if judgement.tests else None,
        "tests": [
            {
                "name": test.name,
                "before": test.before and test.before.outcome,
                "after": test.after and test.after.outcome,
                "change": test.change,
            }
            for test in judgement.tests
        ],
        "deleted_tests": judgement.deleted_tests,
        "figures": [asdict(figure) for figure in judgement.figures],
        **{
            name: _side_fields(judgement.tally(name), judgement.failures(name), evidence)
            for name in SIDES
        },
        "control": control and _side_fields(control, cases.groups(control.side.tests), evidence),
    }


def _side_fields(tally: Tally, failures: list[cases.FailureGroup], evidence: Path) -> Fields:
    side, folder = tally.side, local_folder(evidence, tally.run.id)
    return {
        "status": side.status,
        "seconds": side.seconds,
        "cause": side.cause,
        "failed": tally.failed,
        "total": tally.total,
        "seed": tally.seed,
        "failures": msgspec.to_builtins(failures),
        "logs": [folder / log.name for log in side.logs] if folder else [],
    }


def lines(judgements: Sequence[Judgement], evidence: Path, runs: Sequence[Run] = ()) -> list[str]:
    """Each verdict, with its details below it. `runs` are those that the command just made."""
    rows = []
    for judgement, run in zip_longest(judgements, runs):
        details = _details(judgement)
        if judgement.environment_fault:  # the sides say nothing, and the reason says what to do
            details = [*judgement.reason.splitlines()[1:], *judgement.notes]
        if run and run.skipped and judgement.verdict != "skipped":
            details.append(f"from earlier runs; not run this time: {run.skipped}")
        if is_bad(judgement.verdict):
            quoted_runs = dict.fromkeys(judgement.tally(side).run.id for side in SIDES)
            folders = filter(None, (local_folder(evidence, run_id) for run_id in quoted_runs))
            details += [f"logs: {short_path(folder)}" for folder in folders]
        reason = printable(judgement.reason.partition("\n")[0])
        rows.append((judgement.validation.name, f"{coloured(judgement.verdict)}: {reason}"))
        rows += [("", f"  {printable(detail)}") for detail in details]
    return table(rows, indent="  ")


def _details(judgement: Judgement) -> list[str]:
    details = []
    for name in SIDES:
        details += _side_lines(name, judgement.tally(name), judgement.failures(name))
    if control := judgement.control:
        details += _side_lines("control", control, [])[:1]
    if judgement.counts:
        details.append(f"failed: {judgement.counts}")
    if judgement.tests:
        details += _test_lines(judgement)
    for figure in judgement.figures:
        text = f"{figure.status} ({figure.demand}): {figure.detail}"
        if figure.status == "shown":
            text = f"{figure.before or 'none'} before, {figure.after or 'none'} after"
        details.append(f"{figure.name}: {text}")
    return [*details, *judgement.deviations, *judgement.notes]


def _test_lines(judgement: Judgement) -> list[str]:
    listed = [f"tests:  {cases.summary(judgement.tests)}"]
    tests = cases.worst_first(judgement.tests)
    worse = [test for test in tests if test.change in ("regressed", "hidden", "dropped")]
    for test in worse[:_MOST_TESTS]:
        is_deleted = test.name in judgement.deleted_tests
        after = "deleted by the patches" if is_deleted else f"{cases.outcome(test.after)} after"
        listed.append(f"  {test.name}: {cases.outcome(test.before)} before, {after}")
    if rest := worse[_MOST_TESTS:]:
        listed.append(f"  and {len(rest)} more, which --json lists")
    return listed


def _side_lines(name: str, tally: Tally, failures: list[cases.FailureGroup]) -> list[str]:
    side, cause = tally.side, tally.side.cause
    if side.status in ("skipped", "error"):
        return []
    line = f"{name + ':':7} {side.status} in {side.seconds:.1f} s"
    if tally.total > 1:
        count = tally.failed or tally.total
        line = f"{name + ':':7} {side.status} in {count} of {tally.total} runs with these inputs"
    if cause is None:
        return [line]
    details = _more_of(cause) if cause.table else cause.detail.splitlines()
    if side.matched is not None:
        details.append(f"fails_with found: {_first_line(side.matched)}")
    if cause.table:
        details += table([POSITION_HEADINGS, *position_rows(cause.table)])
    for group in failures[:_MOST_TESTS] if len(failures) > 1 else ():
        count_of_tests = f"{len(group.tests)} tests, such as " if group.tests[1:] else ""
        details.append(f"{count_of_tests}{group.tests[0]}: {_headline(group.cause)}")
    if rest := failures[_MOST_TESTS:]:
        details.append(f"and {counted(len(rest), 'more cause')}")
    if tally.failed < tally.total and tally.seed is not None:
        details.append(f"to replay it: --seed {tally.seed}")
    return [f"{line}; {_headline(cause)}", *(f"  {detail}" for detail in details)]


def cause_lines(cause: Cause) -> list[str]:
    positions = table([POSITION_HEADINGS, *position_rows(cause.table)]) if cause.table else []
    return [_headline(cause), *_more_of(cause), *positions]


def _more_of(cause: Cause) -> list[str]:
    return [*cause.message.splitlines()[1:3], *cause.detail.splitlines()]


def _headline(cause: Cause) -> str:
    return ": ".join(filter(None, [name_suspects(cause), _first_line(cause.message)]))


def _first_line(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return f"{line[:200]}..." if len(line) > 200 else line
