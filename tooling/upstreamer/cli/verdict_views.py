"""One validation's verdict, as JSON fields and as terminal lines."""

from dataclasses import asdict
from pathlib import Path

import msgspec

from upstreamer.cli.session import Fields
from upstreamer.model import cases
from upstreamer.model.evidence import SIDES, Cause, SideName
from upstreamer.model.verdicts import Judgement, Tally
from upstreamer.model.wording import POSITION_HEADINGS, counted, name_suspects, position_rows

_MOST_TESTS = 10


def fields(judgement: Judgement, evidence: Path) -> Fields:
    validation = judgement.validation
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
                "name": each.name,
                "before": each.before and each.before.outcome,
                "after": each.after and each.after.outcome,
                "change": each.change,
            }
            for each in judgement.tests
        ],
        "figures": [asdict(each) for each in judgement.figures],
        **{name: _side_fields(judgement, name, evidence) for name in SIDES},
    }


def _side_fields(judgement: Judgement, name: SideName, evidence: Path) -> Fields:
    tally = judgement.tally(name)
    side = tally.side
    return {
        "status": side.status,
        "seconds": side.seconds,
        "cause": msgspec.to_builtins(side.cause),
        "failed": tally.failed,
        "total": tally.total,
        "seed": tally.seed,
        "failures": msgspec.to_builtins(judgement.failures(name)),
        "logs": [evidence / tally.run.id / rank.log.name for rank in side.ranks if rank.log],
    }


def details(judgement: Judgement) -> list[str]:
    lines = []
    for name in SIDES:
        lines += _side_lines(name, judgement.tally(name), judgement.failures(name))
    if judgement.counts:
        lines.append(f"failed: {judgement.counts}")
    if judgement.tests:
        lines.append(f"tests:  {cases.summary(judgement.tests)}")
    tests = cases.worst_first(judgement.tests)
    bad = [each for each in tests if each.change in ("regressed", "hidden", "dropped")]
    lines += [
        f"  {each.name}: {cases.outcome(each.before)} before, {cases.outcome(each.after)} after"
        for each in bad[:_MOST_TESTS]
    ]
    if rest := bad[_MOST_TESTS:]:
        lines.append(f"  and {len(rest)} more, which --json lists")
    for each in judgement.figures:
        values = f"{each.before or 'none'} before, {each.after or 'none'} after"
        shown = (
            values if each.status == "shown" else f"{each.status} ({each.demand}): {each.detail}"
        )
        lines.append(f"{each.name}: {shown}")
    return [*lines, *judgement.deviations, *judgement.notes]


def _side_lines(name: str, tally: Tally, failures: list[cases.Group]) -> list[str]:
    side, cause = tally.side, tally.side.cause
    if side.status in ("skipped", "error"):
        return []
    line = f"{name + ':':7} {side.status} in {side.seconds:.1f} s"
    if tally.total > 1:
        count = tally.failed or tally.total
        line = f"{name + ':':7} {side.status} in {count} of {tally.total} runs with these inputs"
    if cause is None:
        return [line]
    more = [*cause.message.splitlines()[1:3], *cause.detail.splitlines()] if cause.table else []
    if side.matched is not None:
        more.append(f"fails_with found: {_short(side.matched)}")
    if cause.table:
        rows = [POSITION_HEADINGS, *position_rows(cause.table)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        more += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(failures) > 1:
        more += [f"{_some(each.tests)}: {_headline(each.cause)}" for each in failures[:_MOST_TESTS]]
    if rest := failures[_MOST_TESTS:]:
        more.append(f"and {counted(len(rest), 'more cause')}")
    if tally.failed < tally.total and tally.seed is not None:
        more.append(f"to replay it: --seed {tally.seed}")
    return [f"{line}; {_headline(cause)}", *(f"  {each}" for each in more)]


def _some(tests: list[str]) -> str:
    return f"{len(tests)} tests, such as {tests[0]}" if tests[1:] else tests[0]


def _headline(cause: Cause) -> str:
    return ": ".join(filter(None, [name_suspects(cause), _short(cause.message)]))


def _short(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line[:200] + "..." * (len(line) > 200)
