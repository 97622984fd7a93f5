"""Marks a run whose environment is at fault, so that it is not taken for a fault of the code."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from upstreamer.base import files
from upstreamer.evidence import cases, expected_failure
from upstreamer.evidence.run import ENVIRONMENT, Cause, Hashed, Pair, Run, Side
from upstreamer.harness.shared.job import Job
from upstreamer.validate.environments.imports import FailedImport, Unmet, is_own, unmet_imports
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.workspace.settings import Validation

LOG = "environment.log"
_QUOTED = 1200  # characters from the end of the log
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_DURING_IMPORT = re.compile(r"ImportError|ModuleNotFoundError|-packages/.* in <module>")


def not_installed(run: Run, message: str, log: str, logs: Path) -> Run:
    """The record of a run that could not begin. `logs` is its folder."""
    side = _at_fault(Side(status="error"), message, log, logs)
    return replace(run, pairs=(Pair(side, side),))


def with_unmet_imports(
    run: Run,
    validation: Validation,
    requirements: Sequence[str] | None,
    job: Job,
    python: Interpreter,
    logs: Path,
) -> Run:
    """If the patched code failed to import another package, name every such import.

    The sides then do not count, unless something passed, the unpatched code failed in another way,
    or that failure was the declared one.
    """
    if not run.pairs:
        return run
    before, after = run.pairs[-1].before, run.pairs[-1].after
    # A proof's before side alone may fail on an import because that is the bug.
    if not after.ranks and (after.status == "error" or validation.role == "guard"):
        after = before
    if after.cause is None:
        return run
    if not _DURING_IMPORT.search(_output(after, logs)):
        return run
    roots = _roots(job)
    failures = [*unmet_by(job, python).failures]
    failures += [  # such as those inside a function
        FailedImport(f"import {found[1]}", found[0], found[1])
        for found in _NO_MODULE.finditer(_errors(after))
        if not is_own(found[1], roots)
    ]

    def met_one(side: Side) -> bool:
        output = _output(side, logs)
        return any(failure.error in output for failure in failures)

    # A script may put stand-ins in place of modules, so the ranks must have met one of these.
    if not met_one(after):
        return run
    unmet = Unmet(failures)
    message = unmet.explain(requirements)
    declared = validation.fails_with and expected_failure.as_declared(validation, after)
    only_with_patches = before.status == "failed" and not met_one(before)
    if declared or only_with_patches or any(map(_passed_any, run.sides)):
        return replace(run, notes=(*run.notes, f"in its environment, {' '.join(message.split())}"))

    def excused(side: Side) -> Side:
        return side if side.status == "skipped" else _at_fault(side, message, unmet.log, logs)

    pairs = [replace(p, before=excused(p.before), after=excused(p.after)) for p in run.pairs]
    return replace(run, pairs=tuple(pairs))


def unmet_by(job: Job, python: Interpreter) -> Unmet:
    """The imports of other packages that the job's program cannot avoid, and that fail."""
    return unmet_imports(python, _programs(job), _roots(job), job.env)


def _at_fault(side: Side, message: str, log: str, logs: Path) -> Side:
    (logs / LOG).write_text(log or f"{message}\n", errors="replace")
    end = log if len(log) <= _QUOTED else log[-_QUOTED:].partition("\n")[2]
    cause = Cause(ENVIRONMENT, (), message, detail=end.strip())
    return replace(side, status="error", cause=cause, log=Hashed(LOG, files.sha256_of(logs / LOG)))


def _errors(side: Side) -> str:
    causes = filter(None, [side.cause, *(case.cause for case in side.tests)])
    return "\n".join(cause.message for cause in causes)


def _output(side: Side, logs: Path) -> str:
    printed = (logs / rank.log.name for rank in side.ranks[:8] if rank.log)
    return "\n".join([_errors(side), *(path.read_text(errors="replace") for path in printed)])


def _passed_any(side: Side) -> bool:
    return side.status == "passed" or any(case.outcome in cases.PASSES for case in side.tests)


def _roots(job: Job) -> list[Path]:
    """Where the program's own modules are. One that the patches delete is no package either."""
    declared = [path for path in job.env.get("PYTHONPATH", "").split(":") if path]
    script = [str(Path(job.argv[0]).parent)] if job.program == "script" else []
    return [
        Path(side.tree, path)
        for side in reversed(job.sides)
        for path in (*side.import_path, ".", *declared, *script)
    ]


def _programs(job: Job) -> Iterator[Path]:
    """The Python files that the job names, with those that pytest loads for them."""
    tree = Path(job.sides[-1].tree)
    for earlier, argument in zip(["", *job.argv], job.argv, strict=False):
        path = tree / argument.partition("::")[0]
        if job.program == "command" and earlier == "-m":
            module = argument.replace(".", "/")
            folders = job.sides[-1].import_path
            yield from (Path(f, module + end) for f in folders for end in (".py", "/__main__.py"))
        elif path.suffix == ".py" and os.path.isfile(path):
            yield path
        elif job.program == "pytest" and os.path.isdir(path) and not earlier.startswith("--ignore"):
            yield from sorted(path.rglob("test_*.py"))
        else:
            continue
        for folder in (path, *path.parents) if job.program == "pytest" else ():
            if folder.is_relative_to(tree):
                yield from (folder / "conftest.py", folder / "__init__.py")
