"""Judges a recording as a validation is judged, and compares that with the known answers."""

import dataclasses
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from upstreamer.base.names import FORMAT
from upstreamer.evidence.jobs import StagedRun
from upstreamer.evidence.run import RULES, SIDES, Cause, Inputs, Pair, Run
from upstreamer.evidence.verdicts import Verdict, judge
from upstreamer.upkeep.selftest.faults import FAULTS, Fault
from upstreamer.upkeep.selftest.recording import Recording
from upstreamer.validate.collector import Collector
from upstreamer.workspace.pin import Pin
from upstreamer.workspace.settings import Validation


@dataclass(frozen=True)
class Answer:
    """What was said of one fault."""

    name: str
    fault: Fault
    culprit: int
    pair: Pair
    objection: str | None


@dataclass(frozen=True)
class Assessment:
    answers: list[Answer]  # a launcher that ended early leaves faults out
    verdict: Verdict  # of all pairs together, which must be `fixed`
    reason: str

    @property
    def is_right(self) -> bool:
        return self.verdict == "fixed" and not any(answer.objection for answer in self.answers)


def assess(recording: Recording) -> Assessment:
    staged = _as_a_validation(recording)
    with tempfile.TemporaryDirectory(prefix="upstreamer-") as folder:
        collector = Collector(staged, Path(folder))
        logs = [Path(folder, f"{rank}.log") for rank in range(recording.ranks)]
        for side in recording.sides:
            for path, text in zip(logs, side.logs, strict=True):
                path.write_text(text, encoding="utf-8")
            collector.add(dataclasses.replace(side, logs=list(map(str, logs))))
    pairs = collector.pairs(Cause("launch", (), recording.failure))
    answers = []
    for seed, (name, pair) in enumerate(zip(recording.faults, pairs, strict=False)):
        fault, culprit = FAULTS[recording.device][name], recording.culprit(seed)
        objection = _objection(fault, pair, culprit, recording.ranks)
        answers.append(Answer(name, fault, culprit, pair, objection))
    judgement = judge(staged.validation, [replace(staged.run, pairs=tuple(pairs))])
    return Assessment(answers, judgement.verdict, judgement.reason)


def _objection(fault: Fault, pair: Pair, culprit: int, ranks: int) -> str | None:
    for name, side in zip(SIDES, pair.sides, strict=True):
        if side.cause and side.status == "error":
            return f"its {name} side does not count: {side.cause.message}"
    if pair.after.cause:
        return f"the ranks fail without the fault too: {pair.after.cause.message}"
    if pair.before.cause is None:
        return "the ranks passed in spite of the fault"
    return fault.objection(pair.before.cause, culprit, ranks)


def _as_a_validation(recording: Recording) -> StagedRun:
    """A proof that may fail in any way, with one pair for each fault."""
    name, now = "self-test", datetime.now(UTC)
    validation = Validation(
        name=name,
        script="faults.py",
        ranks=recording.ranks,
        device=recording.device,
        fails_with=".",
    )
    inputs = Inputs(
        pin=Pin(commit="0" * 40),
        diffs=(),
        setup=(),
        settings={},
        requirements={},
        imports={},
        files={},
    )
    run = Run(
        format=FORMAT,
        rules=RULES,
        id=name,
        series=name,
        validation=name,
        started=now,
        finished=now,
        inputs=inputs,
        hardware=recording.hardware,
    )
    return StagedRun(
        run=run,
        validation=validation,
        trees={side: side for side in SIDES},
        absent={side: set() for side in SIDES},
        seeds=tuple(range(len(recording.faults))),
    )
