"""What a description or a report may say of one validation, drawn from its evidence alone.

The fields are template variables. Every text that comes from a run is redacted here.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from upstreamer.describe.escaping import shortened
from upstreamer.evidence import cases, wording
from upstreamer.evidence.figures import Measured
from upstreamer.evidence.run import SIDES, Cause, Hashed, Run, Side, SideName
from upstreamer.evidence.verdicts import Judgement, Tally, Verdict
from upstreamer.harness.shared.devices import DEVICES, Device, count_models
from upstreamer.redaction.cleaner import Cleaner
from upstreamer.redaction.redactor import Redactor
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.settings import Validation

ReadLog = Callable[[Run, Hashed], str]
Redact = Callable[[str], str]
_QUOTED_FRAMES = 4
_MESSAGE_LIMIT, _NAME_LIMIT = 2000, 300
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


@dataclass(frozen=True)
class SideFacts:
    name: SideName
    status: str
    summary: str
    logs: list[RankLog]
    failures: list[FailedTests]
    seed: int | None
    # The rest describes the cause, if the side failed.
    kind: str | None = None
    ranks: str = ""
    quote: str = ""
    undecided: bool = False
    waiting: str = ""
    collateral: str = ""
    detail: str = ""
    table: Sequence[tuple[str, ...]] = ()


@dataclass(frozen=True)
class ValidationFacts:
    validation: Validation
    verdict: Verdict
    reason: str
    shows: str
    runs: int
    sides: list[SideFacts]
    ran_on: str
    machines: list[str]
    deviations: list[str]
    install: list[str]
    command: str
    device: Device
    notes: list[str]
    fails_otherwise: bool  # with the patches, in current runs with other overrides
    counts: str | None
    test_summary: str | None
    tests: list[TestFacts]
    figures: Sequence[Measured]
    spans_nodes: bool
    control: str  # how the before side did when it ran again, if it did
    lent_tests: list[str]
    deleted_tests: list[str]
    resolved: list[str]  # the versions that ran, where a requirement allows several
    variables: list[str]  # inherited ones that torch reads, as NAME=VALUE


def gather(
    series: StoredSeries, judgement: Judgement, read_log: ReadLog, redactor: Redactor
) -> ValidationFacts:
    validation, redact = judgement.validation, redactor.printed
    overrides = judgement.runs[-1].overrides
    needs = series.settings.needs(validation).with_packages(overrides.get("with", ()))
    needs = needs.expanded(judgement.runs[-1].requirements)
    # An override may be a path or a host of the machine that ran it, which may be another.
    redact_command: Redact = redact if {"env", "with"} & overrides.keys() else str
    # A run in which a side did not count must not be credited with ranks or hardware.
    runs = [
        run
        for run in judgement.runs
        if any("error" not in (pair.before.status, pair.after.status) for pair in run.pairs)
    ]
    inherited = sorted({variable for run in runs for variable in run.variables.items()})
    return ValidationFacts(
        validation=validation,
        verdict=judgement.verdict,
        reason=shortened(redact(judgement.reason), _MESSAGE_LIMIT),
        shows=" ".join(validation.shows.split()),
        runs=max(judgement.before.total, judgement.after.total),
        sides=[_side(name, judgement, read_log, redact) for name in SIDES],
        ran_on=_ran_on(validation, runs) if runs else "",
        machines=list(dict.fromkeys(map(_machine, runs))),
        deviations=list(map(redact, judgement.deviations)),
        install=list(map(redact_command, _install_commands(needs, validation))),
        command=redact_command(_command(validation, series.upstream.import_path)),
        device=DEVICES[validation.device],
        notes=list(map(redact, judgement.notes)),
        fails_otherwise=any(
            other in ("regressed", "still-failing") for _, other in judgement.others
        ),
        counts=judgement.counts,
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
        lent_tests=judgement.lent_tests,
        deleted_tests=[redact(name)[:_NAME_LIMIT] for name in judgement.deleted_tests],
        resolved=_resolved_versions(needs, validation, runs),
        variables=[redact(f"{name}={value}")[:_NAME_LIMIT] for name, value in inherited],
    )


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
        if (log := rank.log)
    ]
    failures = [
        FailedTests(
            [redact(test)[:_NAME_LIMIT] for test in failure.tests],
            wording.name_suspects(failure.cause),
            redact(failure.cause.message).strip().partition("\n")[0][:200],
        )
        for failure in judgement.failures(name)
    ]
    side = SideFacts(name, tally.side.status, _summary(tally), logs, failures, tally.seed)
    if (cause := tally.side.cause) is None:
        return side
    return replace(
        side,
        kind=cause.kind,
        ranks=wording.name_ranks(cause.ranks) if cause.ranks else "",
        quote=_quote(tally.side, cause, redact),
        undecided=cause.undecided,
        waiting=wording.name_ranks(cause.waiting) if cause.waiting else "",
        collateral=wording.name_ranks(cause.collateral) if cause.collateral else "",
        detail=shortened(redact(cause.detail), _MESSAGE_LIMIT),
        table=[tuple(map(redact, row)) for row in wording.position_rows(cause.table)],
    )


def _summary(tally: Tally) -> str:
    side = tally.side
    if side.status in ("skipped", "error"):
        return "not run" if side.status == "skipped" else "does not count"
    if tally.total == 1:
        fails = _FAILS_AS.get(side.cause.kind if side.cause else "", "fails")
        return f"{fails if tally.failed else 'passes'} ({side.seconds:.1f} s)"
    if tally.failed:
        return f"fails in {tally.failed} of {tally.total} runs"
    return f"passes in {tally.total} of {tally.total} runs"


def _quote(side: Side, cause: Cause, redact: Redact) -> str:
    """The error at the cause, under the last frames that led to it."""
    errors = (rank.error for rank in side.ranks if rank.error and rank.rank in cause.ranks)
    traceback = next((e.traceback for e in errors if cause.message.startswith(e.text)), "")
    quote = (
        redact(f"{side.matched}\n") if side.matched and side.matched not in cause.message else ""
    )
    if frames := re.split(r"^(?=  File )", redact(traceback or cause.stack), flags=re.M)[1:]:
        heading = "Stack" if cause.table and not traceback else "Traceback"
        quote += f"{heading} (most recent call last):\n"
        quote += "  ...\n" if len(frames) > _QUOTED_FRAMES else ""
        quote += "".join(frames[-_QUOTED_FRAMES:])
    return quote + shortened(redact(cause.message), _MESSAGE_LIMIT)


def _ran_on(validation: Validation, runs: Sequence[Run]) -> str:
    device = DEVICES[validation.device]
    if not validation.once:
        text = f"{wording.counted(validation.ranks, 'rank')} on {device.label}"
    else:  # how many ranks it starts is up to the program
        text = f"its own ranks on {device.label}"
        text += f", with {validation.ranks} to use" if device.is_accelerator else ""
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


def _install_commands(needs: Needs, validation: Validation) -> list[str]:
    if needs.environment == "as-is":
        return []
    wanted = [[needs.torch_requirement]] if needs.torch else []
    if needs.requirements:
        wanted.append(
            [*(["--no-deps"] if needs.dependencies is False else []), *needs.requirements]
        )
    if validation.program == "pytest" and "pytest" not in needs.distributions:
        wanted.append(["pytest"])
    index = ["--extra-index-url", needs.extra_index] if needs.extra_index else []
    return [shlex.join(["pip", "install", *index, *arguments]) for arguments in wanted]


def _command(validation: Validation, import_path: tuple[str, ...]) -> str:
    """What a reviewer can run without upstreamer."""
    torchrun = f"-m torch.distributed.run --standalone --nproc-per-node={validation.ranks}"
    words = ["python"] if validation.once else ["python", *torchrun.split()]
    if validation.program == "command":
        words = [] if validation.once else [*words, "--no-python"]
    elif validation.program == "pytest":
        words += ["-m", "pytest"]
    python_path = ":".join(filter(None, [*import_path, validation.env.get("PYTHONPATH")]))
    cleaner, env = Cleaner(), {**validation.env, "PYTHONPATH": python_path}
    settings = [f"{name}={shlex.quote(cleaner.variable(name, env[name]))}" for name in env]
    return " ".join([*settings, shlex.join(cleaner.arguments([*words, *validation.arguments]))])
