"""Works out how a program begins, and where the patches could first change what it imports.

Until a patched line runs, both sides do the same. The dependencies that they load until then can
be loaded once, in the warm parents. `harness/rank/scout.py` finds which those are.
"""

import ast
import os
import posixpath
import warnings
from collections.abc import Iterator
from pathlib import Path

from upstreamer.base import files
from upstreamer.git.repository import Repository, is_folder
from upstreamer.harness.shared.job import BOOT, Job, Opening
from upstreamer.patches import file_kinds
from upstreamer.validate import program_start
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.workspace.cache import Cache

_SCOUT = Path(BOOT).with_name("rank") / "scout.py"
SET_BY_SHELLS = ("PWD", "OLDPWD", "SHLVL", "_")


def opening_of(
    job: Job, repository: Repository, trees: dict[str, str], python: Interpreter, cache: Cache
) -> Opening | None:
    """None where a parent can import nothing more, or would gain nothing by it."""
    if job.launcher != "fork" or job.program == "command" or len(trees) != 2:
        return None
    (statements, folders), (others, _) = (_first_imports(job, Path(s.tree)) for s in job.sides)
    if statements != others:  # a guard runs each side's own tests
        return None
    before, after = trees.values()
    with repository.batch():
        patched = sorted(set(_patched_places(repository, before, after)))
    roots = (os.path.relpath(path, job.sides[0].tree) for path in job.sides[0].import_path)
    everywhere = {"", *(f"{root}/" for root in (*roots, *folders))}
    if not statements or everywhere.intersection(patched):
        return None
    inherited = {name: os.environ[name] for name in sorted(os.environ.keys() - SET_BY_SHELLS)}
    program = statements, folders, job.preload, job.packages, job.env, sorted(everywhere)
    interpreter = python.prefix, python.version, sorted(python.installed.items()), inherited
    name = files.short_hash(before, program, interpreter, files.sha256_of(_SCOUT))
    return Opening(statements, folders, patched, str(cache.imports / f"{name}.json"))


def _first_imports(job: Job, tree: Path) -> tuple[list[str], list[str]]:
    """The statements, and the tree's folders that pytest puts on the import path for them."""
    if job.program == "script":
        return program_start.of_script(Path(job.argv[0])).imports, []
    named = (word.partition("::")[0] for word in job.argv)
    tests = [Path(path) for path in named if path.endswith(".py")]
    if len(tests) != 1 or tests[0].is_absolute() or ".." in tests[0].parts:
        return [], []
    if any(word.startswith(("-p", "-c", "--conf", "--noconf", "--ignore")) for word in job.argv):
        return [], []  # such an option changes what pytest imports
    statements, folders = [], []
    for file in [*(folder / "conftest.py" for folder in reversed(tests[0].parents)), tests[0]]:
        if (tree / file).is_file():
            outside = (f for f in file.parents if not (tree / f / "__init__.py").exists())
            folders.append(str(top := next(outside, Path())))
            packages = file.parent.relative_to(top).parts
            start = program_start.of_script(tree / file, ".".join(packages))
            statements += [f"import {'.'.join(packages)}"] * bool(packages) + start.imports
            if start.prepares_imports:
                break
    return statements, folders


def _patched_places(repository: Repository, before: str, after: str) -> Iterator[str]:
    """How the places begin in which the sides differ, as `ImportStep` writes them."""
    for path, (old, new) in repository.changes(before, after).items():
        if not path.endswith(".py"):
            # Compiled code, or whatever is made from the file, can change anything.
            yield "" if file_kinds.affects_library(path) else f"{path}:"
        elif old and new:
            was, now = (_parts(repository.content(entry)) for entry in (old, new))
            differing = {name for name, _ in was.items() ^ now.items()}
            yield from (f"{path}:{name}" for name in differing)
        else:  # any code beside it may look for it
            folder = posixpath.dirname(path)
            while folder and not all(
                is_folder(repository.entry(tree, folder)) for tree in (before, after)
            ):
                folder = posixpath.dirname(folder)
            yield folder and f"{folder}/"


def _parts(source: bytes) -> dict[str, str]:
    """The bodies of a module's functions by name, and under "" all that runs on its import."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (SyntaxError, ValueError):
        return {"": repr(source)}
    parts: dict[str, str] = {}
    for node in ast.walk(module):  # which comes to a function before what is in it
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            parts[node.name] = parts.get(node.name, "") + ast.dump(node)
            node.body = []
    return {**parts, "": ast.dump(module)}
