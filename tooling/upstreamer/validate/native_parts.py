"""Gives each side's tree the compiled parts that a bare checkout lacks.

`build` runs the upstream's build command, and `overlay` copies them from the installed package.
"""

import filecmp
import json
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from upstreamer.base import files, process, seals
from upstreamer.base.errors import UnavailableError
from upstreamer.evidence.wording import DIFFERS, counted
from upstreamer.git.build_repository import BuildRepository
from upstreamer.harness.shared import variables
from upstreamer.harness.shared.inotify import Inotify
from upstreamer.validate.environments.interpreters import Interpreter, inspect
from upstreamer.validate.job import PreparedJob
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.settings import Command, as_shell


class BuildError(Exception):
    pass


def build(
    cache: Cache,
    command: Command,
    env: Mapping[str, str],
    prepared: PreparedJob,
    python: Interpreter,
    history: BuildRepository | None,
) -> list[str]:
    """Returns the changed files that the after side's build read. Raises BuildError."""
    # A build copies Python files, which says nothing of them.
    changed = [path for path in prepared.job.changed if not path.endswith(".py")]
    read = {}
    for side in prepared.job.sides:
        try:
            root, tree = Path(side.tree), prepared.trees[side.name]
            read[side.name] = _build_side(cache, root, tree, command, python, env, changed, history)
        except BuildError as error:
            raise BuildError(f"on the {side.name} side, {error}") from None
    return read.get("after", [])


def _build_side(
    cache: Cache,
    root: Path,
    tree: str,
    command: Command,
    python: Interpreter,
    env: Mapping[str, str],
    watched: Sequence[str],
    history: BuildRepository | None,
) -> list[str]:
    """Replace `root`, which holds `tree`, by a copy of that tree as the command leaves it.

    Returns those of the `watched` files that the command read.
    """
    content = (python.prefix, python.version, sorted(python.installed.items()))
    version = history and (history.pin, history.tags)
    name = files.short_hash(tree, version, command, sorted(env.items()), watched, *content)
    # Built where it stays, since a library may find another by its absolute path.
    built, read_list = cache.builds / name / "tree", cache.builds / name / "read.json"
    with cache.lock(f"build-{name}", "the build"):
        if not seals.is_whole(built.parent, cache.say):
            cache.say(f"building into the cache, once for this tree: {as_shell(command)}")
            files.remove(built.parent)
            shutil.copytree(root, built, symlinks=True)
            try:
                with in_repository(history, built, tree), closing(Inotify[str]()) as kernel:
                    for path in watched:
                        kernel.watch(str(built / path), path)
                    run_build(command, built, python, env)
                    read = {path for path, _, _ in kernel.events()}
            except BaseException:
                files.remove(built.parent)
                raise
            files.write_atomic(read_list, json.dumps(sorted(read)).encode())
            seals.seal(built.parent)
    files.remove(root)
    shutil.copytree(built, root, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    return list(json.loads(read_list.read_bytes()))


def in_repository(
    history: BuildRepository | None, folder: Path, tree: str
) -> AbstractContextManager[None]:
    return history.placed_in(folder, tree) if history else nullcontext()


def run_build(command: Command, folder: Path, python: Interpreter, more: Mapping[str, str]) -> None:
    confined = variables.git_confined_to(str(folder))
    env = {**variables.inheritable(), "PATH": python.search_path, **confined, **more}
    shell = process.guarded(["/bin/sh", "-c", as_shell(command)])
    finished = process.run(shell, env=env, cwd=folder)
    if finished.code != 0:
        lines = (finished.stdout + finished.stderr).decode(errors="replace").strip().splitlines()
        telling = [line for line in lines if "error" in line.lower()][:3] or lines[-3:]
        said = "; ".join(line.strip()[:300] for line in telling)
        raise BuildError(f"the build failed with exit code {finished.code}: {said}")


def overlay(
    prepared: PreparedJob, import_path: Sequence[str], python: Interpreter, patched: Collection[str]
) -> list[str]:
    """Returns notes for the reader of the evidence."""
    installed = _installed(python, prepared.job.packages)
    trees = [Path(side.tree) for side in prepared.job.sides]
    differing = {path for tree in trees for path in _copy_in(installed, tree, import_path, patched)}
    notes = ["each side is a copy of the installed package, with the patched files laid over it"]
    if differing:
        others = f" and {counted(len(differing) - 1, 'other file')}" if len(differing) > 1 else ""
        notes.append(f"{DIFFERS} {min(differing)}{others}")
    return notes


def _installed(python: Interpreter, packages: Sequence[str]) -> list[Path]:
    """The folders or files of those packages, with the libraries that their wheels bundle."""
    locations = list(map(Path, inspect(python.executable, packages).locations))
    if not locations:
        raise UnavailableError(
            f"overlay needs {' or '.join(packages)} installed, and {python.executable} has none",
            "Add it to requirements, or choose an interpreter that has it with --python.",
        )
    bundled = (location.with_name(f"{location.name}.libs") for location in locations)
    return [*locations, *filter(Path.is_dir, bundled)]


def _copy_in(
    sources: Sequence[Path], root: Path, import_path: Sequence[str], patched: Collection[str]
) -> list[str]:
    """Copy installed files into a tree, but not over patched ones. Returns those that differed."""
    differing = []
    for source in sources:
        homes = [root / folder for folder in import_path]
        home = next((home for home in homes if (home / source.name).exists()), homes[0])
        for file in source.rglob("*") if source.is_dir() else [source]:
            if not file.is_file() or file.parent.name == "__pycache__":
                continue
            target = home / file.relative_to(source.parent)
            path = target.relative_to(root).as_posix()
            if path in patched or not target.parent.resolve().is_relative_to(root.resolve()):
                continue
            if target.is_file() and not filecmp.cmp(file, target, shallow=False):
                differing.append(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy2(file, target)
    return differing
