"""Fill the cache with what a series' validations need, so that a copy of it serves offline."""

from dataclasses import dataclass
from pathlib import Path

from msgspec import structs
from packaging.requirements import Requirement

from upstreamer.upstream import trees
from upstreamer.validate.environments import interpreters, wheels
from upstreamer.workspace.context import Context
from upstreamer.workspace.load import load_series
from upstreamer.workspace.needs import Needs
from upstreamer.workspace.pin import Pin


@dataclass(frozen=True)
class Fetched:
    pin: Pin
    wheels: list[Path]
    notes: list[str]


def fetch(context: Context, name: str, python: str | None, *, torch: bool) -> Fetched:
    context.workspace.require_series(name)
    with context.working():
        series, chosen = load_series(context.workspace, name), interpreters.inspect(python)
        clone = trees.build(context, series).repository.path
        context.cache.alias_clone(clone, series.upstream_name, series.upstream.git)
        fetched: set[Path] = set()
        notes = []
        for validation in series.settings.validation:
            needs = series.settings.needs(validation)
            if needs.environment == "as-is":
                notes.append(f"{validation.name} installs nothing: it runs in an interpreter as is")
                continue
            if needs.torch is None:
                notes.append(f"{validation.name} names no torch: the interpreter must have one")
            notes += [
                f"{requirement.name} is required by its URL, which pip will ask for again"
                for requirement in map(Requirement, needs.packages)
                if requirement.url
            ]
            if validation.build_command(series.upstream):
                notes.append(f"what the build of {validation.name} downloads itself is not fetched")
            fetched.update(wheels.fetch(context.cache, needs, chosen, torch=torch))
            if validation.program == "pytest" and "pytest" not in needs.distributions:
                fetched.update(wheels.fetch(context.cache, _pytest(needs), chosen, torch=False))
    return Fetched(series.settings.pin, sorted(fetched), list(dict.fromkeys(notes)))


def _pytest(needs: Needs) -> Needs:
    """The layer that a run adds where the interpreter has no pytest."""
    return structs.replace(needs, requirements=("pytest",), dependencies=None)
