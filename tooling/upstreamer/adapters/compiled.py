"""Gives a bare tree its compiled parts: by building it, or from the installed package."""

import filecmp
import json
import os
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.launch.tokens import without_tokens
from upstreamer.adapters.store.cache import Cache
from upstreamer.base import files, process
from upstreamer.harness.protocol import BOOT
from upstreamer.model.errors import UnavailableError
from upstreamer.model.series import Command


class BuildError(Exception):
    pass


def as_text(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def build(
    cache: Cache,
    root: Path,
    tree: str,
    command: Command,
    python: Interpreter,
    env: Mapping[str, str],
) -> None:
    """Replace `root`, which holds `tree`, by a copy of that tree as the command leaves it."""
    content = (python.prefix, python.version, sorted(python.installed.items()))
    name = files.short_hash(tree, command, sorted(env.items()), *content)
    # Built where it stays, since a library may find another by its absolute path.
    built, ready = cache.builds / name / "tree", cache.builds / name / "ready"
    with cache.lock(f"build-{name}", "the build"):
        if not ready.exists():
            cache.say(f"building into the cache, once for this tree: {as_text(command)}")
            files.remove(built.parent)
            shutil.copytree(root, built, symlinks=True)
            try:
                _run(command, built, python, env)
            except BaseException:
                files.remove(built.parent)
                raise
            ready.touch()
    files.remove(root)
    shutil.copytree(built, root, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))


def _run(command: Command, folder: Path, python: Interpreter, more: Mapping[str, str]) -> None:
    env = without_tokens({**os.environ, "PATH": python.search_path, **more})
    shell = process.guarded(["/bin/sh", "-c", as_text(command)])
    finished = process.run(shell, env=env, cwd=folder)
    if finished.code != 0:
        lines = (finished.stdout + finished.stderr).decode(errors="replace").strip().splitlines()
        telling = [line for line in lines if "error" in line.lower()][:3] or lines[-3:]
        said = "; ".join(line.strip()[:300] for line in telling)
        raise BuildError(f"the build failed with exit code {finished.code}: {said}")


def installed(python: Interpreter, packages: Sequence[str]) -> list[Path]:
    """The folders or files of those packages, with the libraries that their wheels bundle."""
    finished = process.run([python.executable, BOOT, "locate", *packages], cwd=Path("/"))
    found = [Path(each) for each in json.loads(finished.stdout.splitlines()[-1])]
    if not found:
        raise UnavailableError(
            f"overlay needs {' or '.join(packages)} installed, and {python.executable} has none",
            "Add it to requirements, or choose an interpreter that has it with --python.",
        )
    bundled = (each.with_name(f"{each.name}.libs") for each in found)
    return [*found, *filter(Path.is_dir, bundled)]


def overlay(
    sources: Sequence[Path], root: Path, import_path: Sequence[str], patched: Collection[str]
) -> list[str]:
    """Copy installed files into a tree, but not over patched ones. Returns those that differed."""
    differing = []
    for source in sources:
        homes = [root / each for each in import_path]
        home = next((each for each in homes if (each / source.name).exists()), homes[0])
        inside = source.rglob("*") if source.is_dir() else [source]
        for file in (
            each for each in inside if each.is_file() and each.parent.name != "__pycache__"
        ):
            target = home / file.relative_to(source.parent)
            path = target.relative_to(root).as_posix()
            if path in patched or not target.parent.resolve().is_relative_to(root.resolve()):
                continue
            if target.is_file() and not filecmp.cmp(file, target, shallow=False):
                differing.append(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy2(file, target)
    return sorted(differing)
