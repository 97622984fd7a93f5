"""What a description may say of one validation, drawn from its evidence alone."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from upstreamer.adapters.hardware import counted
from upstreamer.adapters.launch.tokens import without_tokens
from upstreamer.adapters.render.markdown import shortened
from upstreamer.adapters.render.redact import public
from upstreamer.model import cases, wording
from upstreamer.model.environment import Needs
from upstreamer.model.evidence import SIDES, Hashed, Run, SideName
from upstreamer.model.figures import Measured
from upstreamer.model.overrides import SECRET
from upstreamer.model.series import Validation
from upstreamer.model.verdicts import Judgement, Tally, Verdict
from upstreamer.model.wording import describe_exit, name_ranks, name_suspects, position_rows

ReadLog = Callable[[Run, Hashed], str]
_QUOTED_FRAMES = 4
_MESSAGE_LIMIT = 2000
_NAME_LIMIT = 300


@dataclass(frozen=True)
class Log:
    rank: int
    ending: str
    text: str


@dataclass(frozen=True)
class Failure:
    """Tests that failed for one reason."""

    tests: list[str]
    ranks: str
    message: str


@dataclass(frozen=True)
class TestFacts:
    name: str
    before: str
    after: str
    change: cases.Change


@dataclass(frozen=True)
class SideFacts:
    name: SideName
    status: str
    summary: str
    kind: str | None  # of the cause
    ranks: str
    quote: str
    logs: list[Log]
    undecided: bool
    waiting: str
    collateral: str
    detail: str
    table: list[tuple[str, ...]]
    failures: list[Failure]
    seed: int | None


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
    notes: list[str]
    fails_otherwise: bool  # with the patches, in current runs with other overrides
    counts: str | None
    test_summary: str | None
    tests: list[TestFacts]
    figures: Sequence[Measured]
    spans_nodes: bool


def gather(
    judgement: Judgement,
    needs: Needs,
    import_path: tuple[str, ...],
    read_log: ReadLog,
    places: Mapping[str, str],
) -> ValidationFacts:
    validation = judgement.validation
    # A run in which a side did not count must not be credited with ranks or hardware.
    ran = [
        run
        for run in judgement.runs
        if any("error" not in (pair.before.status, pair.after.status) for pair in run.pairs)
    ]
    return ValidationFacts(
        validation=validation,
        verdict=judgement.verdict,
        reason=shortened(public(judgement.reason, places), _MESSAGE_LIMIT),
        shows=" ".join(validation.shows.split()),
        runs=max(judgement.before.total, judgement.after.total),
        sides=[_side(name, judgement, read_log, places) for name in SIDES],
        ran_on=_ran_on(validation, ran[-1]) + _nodes(ran) if ran else "",
        machines=list(dict.fromkeys(map(_machine, ran))),
        deviations=[public(each, places) for each in judgement.deviations],
        install=_install(needs, validation),
        command=_command(validation, import_path),
        notes=[public(each, places) for each in judgement.notes],
        fails_otherwise=any(each in ("regressed", "still-failing") for _, each in judgement.others),
        counts=judgement.counts,
        test_summary=cases.summary(judgement.tests) if judgement.tests else None,
        tests=[
            TestFacts(
                public(each.name, places),
                cases.outcome(each.before),
                cases.outcome(each.after),
                each.change,
            )
            for each in cases.worst_first(judgement.tests)
        ],
        figures=[_figure(each, places) for each in judgement.figures],
        spans_nodes=any(run.nodes > 1 for run in ran),
    )


def _figure(figure: Measured, places: Mapping[str, str]) -> Measured:
    """A figure's own pattern can capture any text of a log."""
    before, after = (each and public(each, places) for each in (figure.before, figure.after))
    return replace(figure, before=before, after=after, detail=public(figure.detail, places))


def _side(
    name: SideName, judgement: Judgement, read_log: ReadLog, places: Mapping[str, str]
) -> SideFacts:
    tally = judgement.tally(name)
    side, cause = tally.side, tally.side.cause
    logs = [
        Log(rank.rank, describe_exit(rank.exit_code), public(read_log(tally.run, rank.log), places))
        for rank in side.ranks
        if rank.log
    ]
    return SideFacts(
        name=name,
        status=side.status,
        summary=_summary(tally),
        kind=cause.kind if cause else None,
        ranks=name_ranks(cause.ranks) if cause and cause.ranks else "",
        quote=_quote(tally, places),
        logs=logs,
        undecided=bool(cause and cause.undecided),
        waiting=name_ranks(cause.waiting) if cause and cause.waiting else "",
        collateral=name_ranks(cause.collateral) if cause and cause.collateral else "",
        detail=shortened(public(cause.detail, places), _MESSAGE_LIMIT) if cause else "",
        table=[
            tuple(public(cell, places) for cell in row)
            for row in position_rows(cause.table if cause else ())
        ],
        failures=[
            Failure(
                [public(name, places)[:_NAME_LIMIT] for name in each.tests],
                name_suspects(each.cause),
                public(each.cause.message, places).strip().partition("\n")[0][:200],
            )
            for each in judgement.failures(name)
        ],
        seed=tally.seed,
    )


def _summary(tally: Tally) -> str:
    side = tally.side
    if side.status in ("skipped", "error"):
        return "not run" if side.status == "skipped" else "does not count"
    word = "hangs" if side.cause and side.cause.kind == "hang" else "fails"
    if tally.total == 1:
        return f"{word if tally.failed else 'passes'} ({side.seconds:.1f} s)"
    if tally.failed:
        return f"fails in {tally.failed} of {tally.total} runs"
    return f"passes in {tally.total} of {tally.total} runs"


def _quote(tally: Tally, places: Mapping[str, str]) -> str:
    """The error at the cause, under the last frames that led to it."""
    cause = tally.side.cause
    if cause is None:
        return ""
    errors = (rank.error for rank in tally.side.ranks if rank.rank in cause.ranks)
    stack = next(
        (error.traceback for error in errors if error and cause.message.startswith(error.text)), ""
    )
    frames = re.split(r"^(?=  File )", public(stack or cause.stack, places), flags=re.M)[1:]
    heading = f"{'Stack' if cause.table and not stack else 'Traceback'} (most recent call last):\n"
    heading += "  ...\n" * (len(frames) > _QUOTED_FRAMES)
    shown = heading + "".join(frames[-_QUOTED_FRAMES:]) if frames else ""
    matched = tally.side.matched
    said = f"{matched}\n" if matched and matched not in cause.message else ""
    return public(said, places) + shown + shortened(public(cause.message, places), _MESSAGE_LIMIT)


def _ran_on(validation: Validation, run: Run) -> str:
    ranks = wording.counted(validation.ranks, "rank")
    backends = f" ({', '.join(run.backends)})" if run.backends else ""
    device = validation.device.upper().replace("NEURON", "Neuron")
    if validation.once:  # how many it starts is up to the program
        given = f", with {validation.ranks} to use" if validation.device != "cpu" else ""
        return f"its own ranks on {device}{given}{backends}"
    return f"{ranks} on {device}{backends}"


def _nodes(runs: Sequence[Run]) -> str:
    counts = sorted({run.nodes for run in runs})
    if counts[1:]:
        return f", in runs on {' and on '.join(map(str, counts))} nodes"
    return f", across {counts[0]} nodes" if counts[0] > 1 else ""


def _machine(run: Run) -> str:
    hardware = run.hardware
    devices = counted(hardware.accelerators) or "CPU only"
    versions = [
        f"{label} {run.versions[key]}"
        for label in ("Python", "torch", "CUDA", "NCCL", "driver")
        if (key := label.lower()) in run.versions
    ]
    machine = f"{devices}; {hardware.cpu}, {hardware.cores} cores, {hardware.system}"
    machine += f" ({run.nodes} nodes together)" * (run.nodes > 1)
    return "; ".join(filter(None, [machine, ", ".join(versions)]))


def _install(needs: Needs, validation: Validation) -> list[str]:
    if needs.environment == "as-is":
        return []
    start = [
        "pip",
        "install",
        *(["--extra-index-url", needs.extra_index] if needs.extra_index else []),
    ]
    lines = [[*start, needs.torch_requirement]] if needs.torch else []
    if needs.requirements:
        lines.append([*start, *["--no-deps"] * (needs.dependencies is False), *needs.requirements])
    if validation.program == "pytest" and "pytest" not in needs.distributions:
        lines.append([*start, "pytest"])
    return [shlex.join(line) for line in lines]


def _command(validation: Validation, import_path: tuple[str, ...]) -> str:
    inherited = validation.env.get("PYTHONPATH")
    env = {**validation.env, "PYTHONPATH": ":".join(filter(None, [*import_path, inherited]))}
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        f"--nproc-per-node={validation.ranks}",
    ]
    launch = ["python"] if validation.once else ["python", *torchrun]
    if validation.program == "command":
        launch = [] if validation.once else [*launch, "--no-python"]
    launch += [*["-m", "pytest"] * (validation.program == "pytest"), *validation.arguments]
    env.update(
        {key: "<withheld>" for key in env if SECRET.search(key) or key not in without_tokens(env)}
    )
    settings = " ".join(f"{key}={shlex.quote(value)}" for key, value in env.items())
    return f"{settings} {shlex.join(launch)}"
