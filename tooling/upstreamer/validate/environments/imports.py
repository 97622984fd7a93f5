"""Finds all the imports of a program that an environment cannot satisfy, and not only the first.

The program's own modules are read, not run, so that one failure hides no other. Their imports of
other packages are then tried for real. Nothing is installed on the strength of a module's name.
"""

import ast
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from upstreamer.base import process
from upstreamer.harness.shared.job import BOOT
from upstreamer.harness.shared.variables import inheritable
from upstreamer.validate.environments.interpreters import Interpreter

# For the suggestion alone: common modules whose package has another name.
_PACKAGE_OF = {
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "fla": "flash-linear-attention",
    "git": "GitPython",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "sklearn": "scikit-learn",
    "yaml": "PyYAML",
}


class FailedImport(msgspec.Struct, frozen=True):
    statement: str
    error: str  # its type, and the first line of its message
    absent: str | None = None  # the top-level module that is not installed, if that is why
    traceback: str = ""
    line: str = ""  # the source that raised it
    read_world_size: bool = False  # so it might not fail beside other ranks


class Collected(msgspec.Struct, frozen=True):
    tests: int
    failures: list[FailedImport]  # each `statement` is a test file


@dataclass(frozen=True)
class Unmet:
    failures: Sequence[FailedImport]

    @property
    def missing(self) -> list[str]:
        return sorted({failure.absent for failure in self.failures if failure.absent})

    @property
    def log(self) -> str:
        by_error = {failure.error: failure for failure in reversed(self.failures)}
        return "\n".join(f">>> {f.statement}\n{f.traceback or f.error}" for f in by_error.values())

    def explain(self, requirements: Sequence[str] | None) -> str:
        """What is wrong, in one line, and what to add to `requirements`, if those are in use."""
        broken = {f.error: f.statement for f in reversed(self.failures) if not f.absent}
        faults = [f"`{statement}` fails with {error}" for error, statement in broken.items()]
        if not (missing := self.missing):
            return "; ".join(faults)
        lack = f"the module{'s' if missing[1:] else ''} {', '.join(missing)}"
        summary = "; ".join([f"it lacks {lack}", *faults])
        if requirements is None:
            return summary
        packages = [_PACKAGE_OF.get(name, name.replace("_", "-")) for name in missing]
        return (
            f"{summary}\n"
            "Check that these are the right packages, and put this line in series.toml:\n"
            f"requirements = {json.dumps(list(dict.fromkeys([*requirements, *packages])))}"
        )


def unmet_imports(
    python: Interpreter,
    files: Iterable[Path],
    roots: Sequence[Path],
    env: Mapping[str, str] | None = None,
) -> Unmet:
    """`files` are the tests or scripts, and `roots` the folders that their own modules are in."""
    failures = try_imports(python, _outside_imports(files, roots), env)
    # Another package may import the library itself, which the ranks take from its tree.
    return Unmet([f for f in failures if not (f.absent and is_own(f.absent, roots))])


def try_imports(
    python: Interpreter,
    statements: list[str],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> list[FailedImport]:
    failures: list[FailedImport] = []
    while statements:
        finished = _probe(python, "try_imports", statements, env, cwd)
        results = [
            msgspec.json.decode(line, type=FailedImport | None) for line in _results(finished)
        ]
        failures += filter(None, results)
        if statements := statements[len(results) :]:  # one has ended the process
            ending = f"exit code {finished.code}"
            failures.append(FailedImport(statements.pop(0), ending, None, finished.complaint))
    return failures


def collect_tests(
    python: Interpreter, arguments: list[str], env: Mapping[str, str], cwd: Path
) -> Collected:
    finished = _probe(python, "collect_tests", arguments, env, cwd)
    if lines := _results(finished):
        return msgspec.json.decode(lines[0], type=Collected)
    ending = f"exit code {finished.code}: {finished.complaint.splitlines()[-1]}"
    return Collected(0, [FailedImport("its tests", ending, None, finished.complaint)])


def _probe(
    python: Interpreter,
    function: str,
    arguments: list[str],
    env: Mapping[str, str] | None,
    cwd: Path | None,
) -> process.Finished:
    command = [python.executable, BOOT, f"shared.probe:{function}", *arguments]
    return process.run(process.guarded(command), env={**inheritable(), **(env or {})}, cwd=cwd)


def _results(finished: process.Finished) -> list[bytes]:
    """A `sitecustomize` may print before the probe takes standard output for itself."""
    lines = finished.stdout.splitlines()
    return [line for line in lines if line.startswith((b"null", b'{"statement"', b'{"tests"'))]


def is_own(module: str, roots: Sequence[Path]) -> bool:
    top = module.partition(".")[0]
    return any((root / f"{top}.py").is_file() or any((root / top).rglob("*.py")) for root in roots)


def _outside_imports(files: Iterable[Path], roots: Sequence[Path]) -> list[str]:
    """The import statements for other packages that running these files cannot avoid."""
    waiting = list(files)
    # Python and pytest both look beside the file that they run, unless that is in a package.
    beside = [file.parent for file in waiting if not (file.parent / "__init__.py").exists()]
    roots, seen, statements = list(dict.fromkeys([*roots, *beside])), set(), []
    is_ours: dict[str, bool] = {}
    while waiting:
        if (file := waiting.pop(0)) in seen or not os.path.isfile(file):
            continue
        seen.add(file)
        for node, module, names in _imports(file):
            top = module.partition(".")[0]
            if level := getattr(node, "level", 0):
                waiting += _files_of(module, names, file.parents[level - 1 : level])
                continue
            if top not in is_ours:
                is_ours[top] = is_own(top, roots)
            if is_ours[top]:
                waiting += _files_of(module, names, roots)
            elif top not in sys.stdlib_module_names:
                statements.append(ast.unparse(node))
    return list(dict.fromkeys(statements))


def _imports(file: Path) -> Iterator[tuple[ast.stmt, str, list[str]]]:
    """Those at the top level. One in a function, an `if` or a `try` may never be needed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError):
        return
    for node in body:
        if isinstance(node, ast.Import):
            yield from ((ast.Import([ast.alias(a.name)]), a.name, []) for a in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node, node.module or "", [alias.name for alias in node.names]


def _files_of(module: str, names: Sequence[str], roots: Sequence[Path]) -> list[Path]:
    """Where the module, the packages above it, and those of `names` that are modules may be."""
    parts = module.split(".") if module else []
    paths = ["/".join(parts[: count + 1]) for count in range(len(parts))]
    paths += ["/".join([*parts, name]) for name in names]
    return [
        root / f"{path}{end}" for root in roots for path in paths for end in (".py", "/__init__.py")
    ]
