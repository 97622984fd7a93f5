"""Checks all of a validation that needs no device. It launches no rank and stores nothing.

`check_job` is for a job that is about to be queued, and `preflight` is `validate --preflight`.
A check fails only if the run is sure to fail too. Whatever is in doubt is listed as unchecked.
"""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from msgspec import structs

from upstreamer.base import files
from upstreamer.base.errors import CheckError, UnavailableError
from upstreamer.evidence.wording import counted
from upstreamer.harness.shared import variables
from upstreamer.harness.shared.devices import DEVICES
from upstreamer.harness.shared.job import LOOPBACK, Job, SideJob
from upstreamer.redaction.cleaner import Cleaner
from upstreamer.redaction.known_secrets import known_secrets
from upstreamer.validate import program_start
from upstreamer.validate.environments import failures, imports, profiles
from upstreamer.validate.environments.imports import FailedImport
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.program_start import ProgramStart
from upstreamer.validate.runner import Recorder, RunOptions
from upstreamer.validate.validate import Source, choose_validations, load_for_running
from upstreamer.workspace.context import Context
from upstreamer.workspace.settings import Validation

Outcome = Literal["passed", "failed", "skipped"]
# No type of error says that a device or its driver is missing. These words only ever turn a failure
# into something unchecked, and only where the device is absent.
_NAMES_A_DEVICE = re.compile(r"cuda|cudnn|cublas|gpu|nvidia|nvml|nccl|rocm|amdhip|neuron|nrt", re.I)
_FOLDERS = re.compile(r"/[^'\"(),:]*/")
_ALONE = {
    **dict.fromkeys(("RANK", "LOCAL_RANK", "MASTER_PORT"), "0"),
    **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), "1"),
    "MASTER_ADDR": LOOPBACK,
}


@dataclass
class Preflight:
    """What the checks of one validation found, in sentences for the user."""

    validation: Validation
    torch: str | None = None
    checked: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None  # why a run would be

    @property
    def outcome(self) -> Outcome:
        return "failed" if self.failures else "skipped" if self.skipped else "passed"

    def raise_if_failed(self) -> None:
        if self.failures:
            name = self.validation.name
            raise CheckError(
                f"the preflight of {name} failed: " + "\n".join(self.failures),
                f"Nothing was queued. Check again with `validate --preflight --validation {name}`.",
            )


def check_job(
    recorder: Recorder, job: Job, python: Interpreter, *, may_differ: bool = False
) -> Preflight:
    """Try the imports and pytest's collection of a staged job, on this machine.

        staged, ready = recorder.stage(run, plan, folder)  # builds the environment, checks `needs`
        if ready:
            check_job(recorder, *ready).raise_if_failed()

    The job and its folder are left as they are. It costs one Python process for each side, and the
    before side imports only the upstream's own modules again, unless pytest runs there.

    `may_differ` says that the ranks will have what this machine lacks, as in a container or after
    a profile's `setup`. A failure that could come from that is then listed as unchecked.
    """
    found = Preflight(recorder.validation, python.torch)
    with files.scratch(recorder.context.cache.scratch) as scratch:
        _SideChecks(recorder, job, python, found, scratch, may_differ).run()
    if job.device == "cuda" and not python.for_gpus:
        found.notes.append(f"torch {python.torch} is a CPU build, with which a run is skipped")
    return _without_secrets(found, recorder)


def preflight(
    context: Context,
    name: str,
    options: RunOptions,
    use: Source | None = None,
    only: Collection[str] = (),
) -> list[Preflight]:
    context.workspace.require_series(name)
    with context.working():
        *_, series, built = load_for_running(context, name, use, only)
        return [
            _without_secrets(_check_here(recorder), recorder)
            for validation in choose_validations(series, only)
            for chosen in options.for_each_python(series.settings.needs(validation))
            for recorder in [Recorder(context, series, built, validation, chosen)]
        ]


def _check_here(recorder: Recorder) -> Preflight:
    validation, planned = recorder.validation, recorder.plan().validation
    recorder.context.say(f"{recorder.series.name}: {validation.name}: preflight")
    found = Preflight(validation)
    given, shortage = DEVICES[planned.device].take(planned.ranks, planned.env)
    has_no_device = bool(shortage) and not given
    # An interpreter that is used as it is belongs to the machine with the device.
    may_differ = has_no_device and recorder.needs.environment == "as-is"
    if shortage:
        found.unchecked.append(f"all that takes a device: it {shortage}")
    if has_no_device and not may_differ:
        recorder = _with_cpu_builds(recorder, found)

    with files.scratch(recorder.context.cache.scratch) as folder:
        if ready := _stage(recorder, folder, found, may_differ):
            job, python = replace(ready[0], device=planned.device), ready[1]
            with files.scratch(recorder.context.cache.scratch) as scratch:
                _SideChecks(recorder, job, python, found, scratch, may_differ).run()
            if planned.device == "cuda" and not python.for_gpus:
                if has_no_device:
                    found.unchecked.append(f"a GPU build of torch: this used {python.torch}")
                else:
                    found.skipped = found.skipped or f"torch {python.torch} is a CPU build"
        else:
            found.unchecked.append("the program's imports and tests")
    return found


def _with_cpu_builds(recorder: Recorder, found: Preflight) -> Recorder:
    """A machine with no GPU is spared the download, and could not load some of them."""
    asked = recorder.series.settings.needs(recorder.validation)
    swaps = {text: profiles.other_build(text, cuda=False) for text in asked.packages}
    found.unchecked += [f"{old}: this used {new}" for old, new in swaps.items() if new != old]
    requirements = tuple(swaps.get(text, text) for text in asked.requirements or ())
    validation = structs.replace(recorder.validation, device="cpu", requirements=requirements)
    return replace(recorder, validation=validation)


def _stage(
    recorder: Recorder, folder: Path, found: Preflight, may_differ: bool
) -> tuple[Job, Interpreter] | None:
    """A path that is missing keeps nothing else from being checked."""
    try:
        staged, ready = recorder.stage(recorder.begin(), recorder.plan(), folder)
    except UnavailableError as error:
        if may_differ:
            found.unchecked.append(f"the environment, which is used as it is: {error.message}")
        else:
            found.failures.append("\n".join(filter(None, [error.message, error.hint])))
        return None
    if staged.run.skipped:
        found.skipped = staged.run.skipped
        rest = structs.replace(recorder.validation, needed_paths=())
        return _stage(replace(recorder, validation=rest), folder, found, may_differ)
    if recorder.validation.needed_paths and ready:
        found.checked.append(f"it has {', '.join(recorder.validation.needed_paths)}")
    if ready:
        found.torch = ready[1].torch
        found.checked.append(f"the environment, with torch {found.torch}")
        found.notes += [*staged.run.deviations, *staged.run.notes]
    elif cause := staged.run.pairs[0].after.cause:
        lacks_tools = may_differ or _is_for_want_of_a_device(found.validation, cause.message)
        is_in_doubt = cause.kind == "build" and lacks_tools
        (found.unchecked if is_in_doubt else found.failures).append(cause.message)
    return ready


def _lacks_device(validation: Validation) -> bool:
    return bool(DEVICES[validation.device].take(validation.ranks, validation.env)[1])


def _is_for_want_of_a_device(validation: Validation, text: str) -> bool:
    return bool(_NAMES_A_DEVICE.search(_FOLDERS.sub("", text))) and _lacks_device(validation)


@dataclass(frozen=True)
class _SideChecks:
    """Starts the program on each side as one process, in a copy of that side's tree."""

    recorder: Recorder
    job: Job
    python: Interpreter
    found: Preflight
    scratch: Path
    may_differ: bool
    imported: set[str] = field(default_factory=set)  # the statements that were tried on any side

    def run(self) -> None:
        (self.scratch / "pytest.ini").write_text("[pytest]\n")  # where pytest stops looking upward
        for side in reversed(self.job.sides):
            self._check(side)
        self.found.unchecked[:] = dict.fromkeys(self.found.unchecked)

    def _check(self, side: SideJob) -> None:
        job, tree = self.job, self.scratch / side.name
        shutil.copytree(side.tree, tree, symlinks=True)
        env = self._variables(tree)
        roots = [tree / os.path.relpath(path, side.tree) for path in side.import_path]
        declared = [tree / path for path in env.get("PYTHONPATH", "").split(":") if path]
        if job.program == "script":
            start = program_start.of_script(Path(job.argv[0]))
        elif job.program == "command":
            start = program_start.of_command(job.argv, tree, [*roots, *declared], env["PATH"])
        else:
            start = ProgramStart(pytest=job.argv)
        roots += filter(None, [start.folder, *declared])
        env["PYTHONPATH"] = ":".join(map(str, roots))

        if start.missing:
            self._fail(side.name, f"{start.missing} is not there", self._doubt(None))
        elif start.pytest is not None:
            self._collect(side.name, start.pytest, env, tree)
        elif start.imports or start.later_imports:
            self._import(side.name, start, roots, env, tree)
        self.found.unchecked += filter(None, [start.unread])

    def _variables(self, tree: Path) -> dict[str, str]:
        job, device = self.job, DEVICES[self.job.device]
        (temporary := tree.with_suffix(".tmp")).mkdir()
        inherited = {**variables.from_command(), "PATH": self.python.search_path}
        return {
            **variables.before_torch(replace(job, scratch=str(temporary)), inherited),
            **({} if job.once else _ALONE),
            **({} if device.is_accelerator else {device.variable: ""}),
            "PYTHONDONTWRITEBYTECODE": "1",
            "TMPDIR": str(temporary),
            **variables.git_confined_to(str(tree)),
            "UPSTREAMER_SEED": str(job.seeds[0]),
        }

    def _import(
        self, side: str, start: ProgramStart, roots: Sequence[Path], env: dict[str, str], tree: Path
    ) -> None:
        # Other packages are the same on both sides, and torch takes seconds to import.
        statements = [
            statement
            for statement in dict.fromkeys([*start.imports, *start.later_imports])
            if statement not in self.imported or imports.is_own(statement.split()[1], roots)
        ]
        self.imported.update(statements)
        failed = imports.try_imports(self.python, statements, env, tree)
        for failure in _distinct(failed):
            doubt = self._doubt(failure)
            if failure.statement not in start.imports:
                doubt = "the program may prepare that import, or never reach it"
            what = f"`{failure.statement}`" if _is_an_import(failure) else "starting it"
            self._fail(side, f"{what} fails with {failure.error}", doubt)
        self._name_missing_modules(side, failed)
        if not failed and not start.unread:
            self.found.checked.append(f"{side}: the imports work")

    def _collect(self, side: str, arguments: list[str], env: dict[str, str], tree: Path) -> None:
        in_job, in_scratch = f"cache_dir={self.job.folder}/", f"cache_dir={self.scratch}/"
        arguments = [argument.replace(in_job, in_scratch) for argument in arguments]
        collected = imports.collect_tests(self.python, arguments, env, tree)
        for failure in _distinct(collected.failures):
            text = f"pytest cannot collect {failure.statement}: {failure.error}"
            self._fail(side, text, self._doubt(failure))
        self._name_missing_modules(side, collected.failures)
        if collected.tests:
            self.found.checked.append(f"{side}: pytest collects {counted(collected.tests, 'test')}")
        elif not collected.failures:
            doubt = self._doubt(None)
            if _lacks_device(self.found.validation):
                doubt = "which tests there are may depend on the device"
            self._fail(side, "pytest collects no test", doubt)

    def _doubt(self, failure: FailedImport | None) -> str | None:
        """Why the real run might not fail in this way."""
        if failure and failure.error.startswith(("SyntaxError", "IndentationError", "TabError")):
            return None
        if self.may_differ:
            return "the ranks' environment may differ from this one"
        if failure is None or failure.absent:
            return None
        if _is_for_want_of_a_device(self.found.validation, f"{failure.error}\n{failure.line}"):
            return "that may be for want of a device"
        if failure.read_world_size and len(self.job.processes) > 1:
            return "that may be because it ran without the other ranks"
        return None

    def _fail(self, side: str, text: str, doubt: str | None) -> None:
        found, text = self.found, text.replace(f"{self.scratch / side}/", "")
        if any(text in earlier for earlier in (*found.failures, *found.unchecked)):
            return  # the other side has it too
        if doubt:
            found.unchecked.append(f"{side}: {text}; {doubt}")
        elif side == "before" and found.validation.role == "proof":
            found.notes.append(f"before: {text}; that may be the bug, or a name that is new")
        else:
            found.failures.append(f"{side}: {text}")

    def _name_missing_modules(self, side: str, failed: Sequence[FailedImport]) -> None:
        """The first module that is missing hides the others from Python."""
        if side == "after" and self.found.failures and any(failure.absent for failure in failed):
            unmet = failures.unmet_by(self.job, self.python)
            if absent := [failure for failure in unmet.failures if failure.absent]:
                advice = imports.Unmet(absent).explain(self.recorder.own_requirements)
                self.found.failures.append(f"the environment cannot run: {advice}")


def _is_an_import(failure: FailedImport) -> bool:
    return failure.statement.startswith(("import ", "from ")) and "\n" not in failure.statement


def _distinct(failed: Sequence[FailedImport]) -> list[FailedImport]:
    """The first failure with each error."""
    first: dict[str, FailedImport] = {}
    for failure in failed:
        first.setdefault(failure.error, failure)
    return list(first.values())


def _without_secrets(found: Preflight, recorder: Recorder) -> Preflight:
    settings = [recorder.validation, recorder.options.overrides]
    cleaner = Cleaner(known_secrets(recorder.context.workspace.root, settings))
    for texts in (found.failures, found.unchecked, found.notes):
        texts[:] = map(cleaner.printed, texts)
    return found
