"""Runs one side for the user to watch, and judges it by the same rules as `validate`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from upstreamer.base.errors import ConflictError, InputError
from upstreamer.editloop.side import Choice, ReadySide, made_ready
from upstreamer.evidence import expected_failure
from upstreamer.evidence.run import Cause, Pair, Side
from upstreamer.harness.shared import messages, reports
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.harness.shared.job import count_of, count_up
from upstreamer.validate import local
from upstreamer.validate.native_parts import BuildError
from upstreamer.validate.runner import RunOptions
from upstreamer.validate.sides import read_side, unusable
from upstreamer.workspace.context import Context


class Console(Protocol):
    @property
    def wants_colour(self) -> bool: ...

    def show(self, rank: int | None, output: bytes) -> None:
        """`rank` is None where only one process was launched."""

    def flush(self) -> None:
        """Show the lines that the ranks have begun and not ended."""

    def ask(self, rank: int | None, prompt: str) -> str | None:
        """A line from the user, or None at the end of the input."""


@dataclass(frozen=True)
class Tried:
    side: Side
    seed: int | None = None
    as_declared: bool | None = None  # whether a failure is the one that `fails_with` declares


class _FailedError(Exception):
    """Ends the job, so that the failure is the last thing on the screen."""


def try_side(
    context: Context,
    choice: Choice,
    options: RunOptions,
    arguments: Sequence[str],
    debug_rank: int | None,
    console: Console,
) -> Tried:
    validation, given = choice.validation, options.overrides
    ranks, device = given.ranks or validation.ranks, DEVICES[validation.device]
    if not (choice.series.settings.validation or arguments):
        raise InputError(
            f"{choice.series.name} has no validation",
            "Add a [[validation]] table to its series.toml, or name tests for pytest after `--`.",
        )
    if debug_rank is not None and debug_rank >= ranks and not validation.once:
        raise InputError(f"there is no rank {debug_rank}: the last one is {ranks - 1}")
    accelerators, shortage = device.take(ranks, {**validation.env, **given.env})
    if shortage:
        return _skipped(shortage)
    try:
        with made_ready(context, choice, options, arguments, debug_rank) as ready:
            device.bind(ready.prepared.job, accelerators)
            if validation.program == "pytest" and console.wants_colour:
                # Highlighting would put escape codes into the message of a failed assertion.
                ready.prepared.job.argv[:0] = ["--color=yes", "--code-highlight=no"]
            return _Run(context, choice, ready, console).launch()
    except ConflictError as error:
        return Tried(unusable("setup", error.message))
    except BuildError as error:
        return Tried(unusable("build", str(error)))


def _skipped(shortage: str) -> Tried:
    return Tried(Side(status="skipped", cause=Cause("device", (), shortage)))


class _Run:
    def __init__(self, context: Context, choice: Choice, ready: ReadySide, console: Console):
        self._say, self._name, self._ready = context.say, choice.side, ready
        self._job, self._console = ready.prepared.job, console
        self._results: list[Tried] = []
        self._skipped: Tried | None = None
        # A traceback should name the file to edit, and not its copy.
        is_copy = choice.source and choice.side == "after"
        self._copy = bytes(ready.kept.root)
        self._original = bytes(choice.source) if choice.source and is_copy else self._copy

    def launch(self) -> Tried:
        failure = ""
        try:
            with suppress(_FailedError):
                failure = local.launch(self._job, self._ready.python, self._on_report)
        finally:
            self._console.flush()
        if failure and len(self._results) < len(self._job.seeds):
            return self._skipped or Tried(unusable("launch", failure))
        return self._results[-1]

    def _on_report(self, report: reports.Report) -> None:
        job, console = self._job, self._console
        if isinstance(report, reports.Printed):
            output = report.text.encode("latin-1").replace(self._copy, self._original)
            console.show(report.rank if job.processes[1:] else None, output)
            return
        console.flush()
        if isinstance(report, reports.Prompt):
            is_alone = not (job.once or job.processes[1:])
            answer = console.ask(None if is_alone else report.rank, report.text)
            messages.store(report.answer_file, answer)
        elif isinstance(report, reports.HostReport):
            device, needed, usable = DEVICES[job.device], sum(job.layout), len(report.accelerators)
            if device.torch_decides and usable < needed:
                finder = f"torch {report.versions['torch']} can use"
                self._skipped = _skipped(device.shortage(needed, usable, finder))
        elif isinstance(report, reports.Starting):
            if job.seeds[1:]:
                self._say(f"run {report.pair + 1} of {len(job.seeds)}")
            if count_of(job.go_ahead):
                self._ready.kept.tidy(saves_new=False)
                self._ready.update()
            count_up(job.go_ahead)
        elif isinstance(report, reports.ForkAbandoned):
            self._say(f"starting again with torchrun, since {report.why}")
        elif isinstance(report, reports.SideReport):
            self._results.append(tried := self._judge(report))
            if tried.side.status != "passed" and len(self._results) < len(job.seeds):
                raise _FailedError

    def _judge(self, report: reports.SideReport) -> Tried:
        validation, prepared, name = self._ready.validation, self._ready.prepared, self._name
        logs = Path(self._job.folder)
        side = read_side(
            report, validation, prepared.trees[name], prepared.absent[name], logs, (), None
        )
        if side.cause and name == "after":
            side = self._with_unmet_imports(side, logs)
        is_declared = side.status == "failed" and validation.fails_with is not None
        as_declared = expected_failure.as_declared(validation, side) if is_declared else None
        return Tried(side, self._job.seeds[report.pair], as_declared)

    def _with_unmet_imports(self, side: Side, logs: Path) -> Side:
        """Where the environment is at fault, the cause names all that it lacks."""
        ready = self._ready
        run = replace(ready.recorder.begin(), pairs=(Pair(Side(status="skipped"), side),))
        run = ready.recorder.with_unmet_imports(
            run, ready.validation, self._job, ready.python, logs
        )
        for note in run.notes:
            self._say(f"note: {note}")
        return run.pairs[0].after
