"""What a description or a report may say of one validation, drawn from its evidence alone.

The fields are template variables. Every text that comes from a run is redacted here.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from upstreamer.base.text import shortened
from upstreamer.describe import commands
from upstreamer.describe.escaping import code
from upstreamer.evidence import cases, wording
from upstreamer.evidence.figures import Measured
from upstreamer.evidence.run import SIDES, Cause, Hashed, Run, Side, SideName
from upstreamer.evidence.verdicts import Judgement, Tally, Verdict
from upstreamer.evidence.withheld import as_shown
from upstreamer.harness.shared.devices import DEVICES, Device, count_models
from upstreamer.redaction.cleaner import Cleaner
from upstreamer.redaction.redactor import Redactor
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.settings import Validation

ReadLog = Callable[[Run, Hashed], str]
Redact = Callable[[str], str]
_QUOTED_FRAMES = 4
_MESSAGE_LIMIT, _NAME_LIMIT, _LABEL_LIMIT = 2000, 300, 80
_ERROR_LINES, _ERROR_LIMIT = 6, 600  # of the error that a description leads with
_FAILS_AS = {"hang": "hangs", "timeout": "runs out of time"}


@dataclass(frozen=True)
class RankLog:
    rank: int
    ending: str
    text: str


@dataclass(frozen=True)
class FailedTests:
    """Tests that failed for one reason."""

    tests: list[str]
    ranks: str
    message: str


@dataclass(frozen=True)
class TestFacts:
    name: str
    before: str
    after: str
    change: cases.TestChange

    @property
    def is_unremarkable(self) -> bool:
        return self.before == self.after == "passed"


@dataclass(frozen=True)
class SideFacts:
    name: SideName
    status: str
    summary: str
    outcome: str  # the summary with no time, and with counts only if they vary
    logs: list[RankLog]
    failures: list[FailedTests]
    seed: int | None
    # The rest describes the cause, if the side failed.
    kind: str | None = None
    test: str = ""  # the one that failed so, by its short name
    ranks: str = ""
    quote: str = ""
    error: str = ""  # the start of the message, under the line of the upstream that led to it
    telling_logs: Sequence[RankLog] = ()  # those of `logs` that add something to the quote
    undecided: bool = False
    waiting: str = ""
    collateral: str = ""
    detail: str = ""
    table: Sequence[tuple[str, ...]] = ()


@dataclass(frozen=True)
class ValidationFacts:
    validation: Validation
    label: str  # what to call it, in Markdown: its tests, script or command
    verdict: Verdict
    reason: str
    shows: str
    runs: int
    sides: list[SideFacts]
    ran_on: str
    device_labels: str  # such as `CUDA`, or `CUDA and ROCm`
    is_distributed: bool  # it had more than one rank
    machines: list[str]
    deviations: list[str]
    needs: str  # such as `2 CUDA devices`
    torch: str | None  # the release that `install` names
    install: list[str]
    command: str
    device: Device
    notes: list[str]
    fails_otherwise: bool  # with the patches, in current runs with other overrides
    counts: str | None
    varies: bool  # a side failed in some runs and passed in others
    test_summary: str | None
    tests: list[TestFacts]
    figures: Sequence[Measured]
    spans_nodes: bool
    control: str  # how the before side did when it ran again, if it did
    test_files: list[str]  # those that its `pytest` names
    lent_tests: list[str]
    deleted_tests: list[str]
    deselected: list[str]  # the tests that its arguments leave out by name
    resolved: list[str]  # the versions that ran, where a requirement allows several
    variables: list[str]  # inherited ones that torch reads, as NAME=VALUE


def gather(
    series: StoredSeries,
    judgement: Judgement,
    read_log: ReadLog,
    redactor: Redactor,
    siblings: Sequence[Run] = (),
) -> ValidationFacts:
    """`siblings` are runs of other validations. One that never ran may take its versions there."""
    validation, redact = judgement.validation, redactor.printed
    overrides = judgement.runs[-1].overrides
    needs = series.settings.needs(validation).with_packages(as_shown(overrides.get("with", ())))
    # An override may be a path or a host of the machine that ran it, which may be another.
    redact_command: Redact = redact if {"env", "with"} & overrides.keys() else str
    # A run in which a side did not count must not be credited with ranks or hardware.
    runs = [
        run
        for run in judgement.runs
        if any("error" not in (pair.before.status, pair.after.status) for pair in run.pairs)
    ]
    ran = {test.name for test in judgement.tests}
    inherited = sorted({variable for run in runs for variable in run.variables.items()})
    latest, device = judgement.runs[-1], DEVICES[validation.device]
    alike = [run for run in siblings if run.inputs.requirements == latest.inputs.requirements]
    candidates = [*(run for run in alike if not run.overrides), *judgement.runs]
    installed = [run for run in candidates if "torch" in run.versions] or [latest]
    install = commands.install(needs, validation, installed[-1])
    return ValidationFacts(
        validation=validation,
        label=_label(judgement, redact),
        verdict=judgement.verdict,
        reason=shortened(redact(judgement.reason), _MESSAGE_LIMIT),
        shows=" ".join(validation.shows.split()),
        runs=max(judgement.before.total, judgement.after.total),
        sides=[_side(name, judgement, read_log, redact) for name in SIDES],
        ran_on=_ran_on(validation, runs) if runs else "",
        device_labels=_device_labels(validation, runs),
        is_distributed=_most_ranks(validation, runs) > 1,
        machines=list(dict.fromkeys(map(_machine, runs))),
        deviations=list(map(redact, judgement.deviations)),
        needs=wording.counted(validation.ranks, device.unit),
        torch=install.torch,
        install=list(map(redact_command, install.commands)),
        command=redact_command(commands.in_checkout(validation, series.upstream.import_path)),
        device=device,
        notes=list(map(redact, judgement.notes)),
        fails_otherwise=any(
            other in ("regressed", "still-failing") for _, other in judgement.others
        ),
        counts=judgement.counts,
        varies=judgement.varies,
        test_summary=cases.summary(judgement.tests) if judgement.tests else None,
        tests=[
            TestFacts(
                redact(test.name),
                cases.outcome(test.before),
                cases.outcome(test.after),
                test.change,
            )
            for test in cases.worst_first(judgement.tests)
        ],
        figures=[_figure(figure, redact) for figure in judgement.figures],
        spans_nodes=any(run.nodes > 1 for run in runs),
        control=_summary(judgement.control) if judgement.control else "",
        test_files=sorted({word.partition("::")[0] for word in _named_tests(validation)}),
        lent_tests=judgement.lent_tests,
        deleted_tests=[redact(name)[:_NAME_LIMIT] for name in judgement.deleted_tests],
        deselected=[
            redact(name)[:_NAME_LIMIT] for name in _deselected(validation) if name not in ran
        ],
        resolved=_resolved_versions(needs.expanded(latest.requirements), validation, runs),
        variables=[redact(f"{name}={value}")[:_NAME_LIMIT] for name, value in inherited],
    )


def _label(judgement: Judgement, redact: Redact) -> str:
    """What it runs, since its name means nothing to a reviewer."""
    validation = judgement.validation
    if validation.pytest is None:
        program, *arguments = Cleaner().arguments(validation.arguments)
        line = redact(shlex.join([posixpath.basename(program), *arguments]))
        return code(line if len(line) <= _LABEL_LIMIT else f"{line[:_LABEL_LIMIT]} ...")
    every = [test for test in judgement.tests if not test.stands_in]
    ran = [test for test in every if test.after and test.after.outcome != "skipped"]
    tests = [test.name for test in ran or every]
    named = _named_tests(validation)
    if not tests and all("::" in word for word in named):
        tests = named
    if len(tests) == 1:
        return code(redact(_short_name(tests[0])))
    files = sorted({name.partition("::")[0] for name in tests or named})
    which = f"{len(tests)} tests" if tests else "the tests"
    if not 0 < len(files) <= 2:
        return f"{which} in {len(files)} files" if files else which
    return f"{which} in {' and '.join(code(redact(posixpath.basename(file))) for file in files)}"


def _named_tests(validation: Validation) -> list[str]:
    """The files and tests among pytest's arguments."""
    named = (word for word in validation.pytest or () if re.fullmatch(r"[^-].*\.py(::.+)?", word))
    deselected = set(_deselected(validation))
    return [word for word in named if word not in deselected]


def _deselected(validation: Validation) -> list[str]:
    words = [part for word in validation.arguments for part in re.split(r"(?<=^--deselect)=", word)]
    return [value for option, value in pairwise(words) if option == "--deselect"]


def _short_name(test: str) -> str:
    """Without its file and class. Its parameters may hold `::` too."""
    path, bracket, parameters = test.partition("[")
    return f"{path.rpartition('::')[2]}{bracket}{parameters}"[:_NAME_LIMIT]


def _resolved_versions(needs: Needs, validation: Validation, runs: Sequence[Run]) -> list[str]:
    names = [*needs.distributions, *(["pytest"] if validation.program == "pytest" else [])]
    used = dict.fromkeys((name, run.versions.get(name)) for name in names for run in runs)
    exact = needs.exact_versions
    return [f"{name} {version}" for name, version in used if version and version != exact.get(name)]


def _figure(figure: Measured, redact: Redact) -> Measured:
    """A figure's own pattern can capture any text of a log."""
    before, after = (text and redact(text) for text in (figure.before, figure.after))
    return replace(figure, before=before, after=after, detail=redact(figure.detail))


def _side(name: SideName, judgement: Judgement, read_log: ReadLog, redact: Redact) -> SideFacts:
    tally = judgement.tally(name)
    logs = [
        RankLog(rank.rank, wording.describe_exit(rank.exit_code), redact(read_log(tally.run, log)))
        for rank in tally.side.ranks
        if (log := rank.log) and tally.run.has_text_of(log)
    ]
    failures = [
        FailedTests(
            [redact(test)[:_NAME_LIMIT] for test in failure.tests],
            wording.name_suspects(failure.cause),
            redact(failure.cause.message).strip().partition("\n")[0][:200],
        )
        for failure in judgement.failures(name)
    ]
    outcome = _summary(tally) if judgement.varies else _outcome(tally.side)
    side = SideFacts(name, tally.side.status, _summary(tally), outcome, logs, failures, tally.seed)
    if (cause := tally.side.cause) is None:
        return side
    frames = _frames(tally.side, cause, redact)
    quote = _quote(tally.side, cause, frames, redact)
    return replace(
        side,
        kind=cause.kind,
        test=next((redact(_short_name(c.name)) for c in tally.side.tests if c.cause == cause), ""),
        ranks=wording.name_ranks(cause.ranks) if cause.ranks else "",
        quote=quote,
        error=_error(tally.side, cause, frames, redact),
        telling_logs=_telling(logs, cause, quote),
        undecided=cause.undecided,
        waiting=wording.name_ranks(cause.waiting) if cause.waiting else "",
        collateral=wording.name_ranks(cause.collateral) if cause.collateral else "",
        detail=shortened(redact(cause.detail), _MESSAGE_LIMIT),
        table=[tuple(map(redact, row)) for row in wording.position_rows(cause.table)],
    )


def _outcome(side: Side) -> str:
    if side.status == "failed":
        return _FAILS_AS.get(side.cause.kind if side.cause else "", "fails")
    return {"passed": "passes", "skipped": "not run", "error": "does not count"}[side.status]


def _summary(tally: Tally) -> str:
    side = tally.side
    if side.status in ("skipped", "error"):
        return _outcome(side)
    if tally.total == 1:
        return f"{_outcome(side)} ({side.seconds:.1f} s)"
    if tally.failed:
        return f"fails in {tally.failed} of {tally.total} runs"
    return f"passes in {tally.total} of {tally.total} runs"


def _traceback(side: Side, cause: Cause) -> str:
    errors = (rank.error for rank in side.ranks if rank.error and rank.rank in cause.ranks)
    return next((error.traceback for error in errors if cause.message.startswith(error.text)), "")


def _frames(side: Side, cause: Cause, redact: Redact) -> list[str]:
    return wording.frames_of(redact(_traceback(side, cause) or cause.stack))


def _matched(side: Side, cause: Cause) -> str:
    return f"{side.matched}\n" if side.matched and side.matched not in cause.message else ""


def _quote(side: Side, cause: Cause, frames: list[str], redact: Redact) -> str:
    """The error at the cause, under the last frames that led to it."""
    quote = redact(_matched(side, cause))
    if frames:
        heading = "Stack" if cause.table and not _traceback(side, cause) else "Traceback"
        quote += f"{heading} (most recent call last):\n"
        quote += "  ...\n" if len(frames) > _QUOTED_FRAMES else ""
        quote += "".join(frames[-_QUOTED_FRAMES:])
    return quote + shortened(redact(cause.message), _MESSAGE_LIMIT)


def _error(side: Side, cause: Cause, frames: list[str], redact: Redact) -> str:
    own = [frame for frame in frames if wording.is_own_frame(frame)] or frames
    place = [line[2:] for frame in own[-1:] for line in frame.splitlines()[:2]]
    lines = list(filter(str.strip, redact(_matched(side, cause) + cause.message).splitlines()))
    start = "\n".join(lines[:_ERROR_LINES])[:_ERROR_LIMIT]
    return "\n".join([*place, start if start == "\n".join(lines) else f"{start} ..."])


def _telling(logs: list[RankLog], cause: Cause, quote: str) -> list[RankLog]:
    """The logs of the ranks at fault, unless they only repeat the quote or each other."""
    suspects = [log for log in logs if log.rank in cause.ranks] or logs
    telling: dict[str, RankLog] = {}
    for log in suspects:
        lines = (re.sub(r"^\[rank\d+]: ?", "", line) for line in log.text.splitlines())
        # A traceback's frames are indented, and the quote has the last of them.
        if news := [line for line in lines if line[:1].strip() and line not in quote]:
            telling.setdefault("\n".join(news), log)
    return list(telling.values())


def _most_ranks(validation: Validation, runs: Sequence[Run]) -> int:
    """Those that were launched, or those that the program started itself."""
    started = (side.world_size or 0 for run in runs for side in run.sides)
    return max([0 if validation.once else validation.ranks, *started])


def _device_labels(validation: Validation, runs: Sequence[Run]) -> str:
    device = DEVICES[validation.device]
    return " and ".join(dict.fromkeys(device.label_with(run.versions) for run in runs))


def _ran_on(validation: Validation, runs: Sequence[Run]) -> str:
    device = DEVICES[validation.device]
    if ranks := _most_ranks(validation, runs):
        # Each test that starts its own ranks chooses how many.
        tests = (test for run in runs for side in run.sides for test in side.tests)
        sizes = {test.world_size or 1 for test in tests if test.outcome != "skipped"}
        is_most = len(sizes) > 1 if validation.once else ranks > validation.ranks
        labels = _device_labels(validation, runs)
        text = f"{'up to ' if is_most else ''}{wording.counted(ranks, 'rank')} on {labels}"
    else:  # no process group was seen
        text = wording.counted(validation.ranks, device.unit) if device.is_accelerator else "CPU"
    text += f" ({', '.join(runs[-1].backends)})" if runs[-1].backends else ""
    nodes = sorted({run.nodes for run in runs})
    if len(nodes) > 1:
        return f"{text}, in runs on {' and on '.join(map(str, nodes))} nodes"
    return f"{text}, across {nodes[0]} nodes" if nodes[0] > 1 else text


def _machine(run: Run) -> str:
    hardware = run.hardware
    machine = f"{count_models(hardware.accelerators) or 'CPU only'}; "
    machine += f"{hardware.cpu}, {hardware.cores} cores, {hardware.system}"
    machine += f" ({run.nodes} nodes together)" if run.nodes > 1 else ""
    libraries = [name for device in DEVICES.values() for name in device.libraries]
    known = (
        name for name in ("Python", "torch", *libraries, "driver") if name.lower() in run.versions
    )
    versions = ", ".join(f"{name} {run.versions[name.lower()]}" for name in known)
    return f"{machine}; {versions}" if versions else machine
