"""Builds each side's tree, or lays it over the installed package, where the upstream needs that."""

from collections.abc import Collection, Iterable
from pathlib import Path

from upstreamer.adapters import compiled
from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.launch.job import Prepared
from upstreamer.adapters.store.cache import Cache
from upstreamer.adapters.store.series import StoredSeries
from upstreamer.model.series import Validation
from upstreamer.model.wording import DIFFERS, counted

_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs")


def build(
    cache: Cache,
    series: StoredSeries,
    validation: Validation,
    prepared: Prepared,
    python: Interpreter,
) -> list[str]:
    """Returns what a reader must know of that, as `overlay` does. Raises BuildError."""
    if not (command := validation.build_command(series.upstream)):
        return []
    for side in prepared.job["sides"]:
        try:
            tree = prepared.trees[side["name"]]
            compiled.build(cache, Path(side["tree"]), tree, command, python, validation.env)
        except compiled.BuildError as error:
            raise compiled.BuildError(f"on the {side['name']} side, {error}") from None
    return [f"each side's tree was first built with: {compiled.as_text(command)}"]


def overlay(
    series: StoredSeries, prepared: Prepared, python: Interpreter, patched: Collection[str]
) -> list[str]:
    sources = compiled.installed(python, prepared.job["packages"])
    differing = {
        path
        for side in prepared.job["sides"]
        for path in compiled.overlay(
            sources, Path(side["tree"]), series.upstream.import_path, patched
        )
    }
    notes = ["each side is a copy of the installed package, with the patched files laid over it"]
    if differing:
        notes.append(f"{DIFFERS} {_some(differing)}")
    if unbuilt := [path for path in patched if path.endswith(_COMPILED)]:
        notes.append(
            f"nothing was compiled, so this says nothing of the change to {_some(unbuilt)}"
        )
    return notes


def _some(paths: Iterable[str]) -> str:
    first, *rest = sorted(paths)
    return f"{first} and {counted(len(rest), 'other file')}" if rest else first
