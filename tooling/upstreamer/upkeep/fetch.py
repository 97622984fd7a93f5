"""Fill the cache with what a series' validations need, so that a copy of it serves offline."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from upstreamer.base.errors import ConflictError, NoEnvironmentError
from upstreamer.upstream import trees
from upstreamer.upstream.side_trees import side_trees
from upstreamer.upstream.whole_trees import build_repository, whole_tree
from upstreamer.validate.environments import interpreters, layers, torch_choice, wheels
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.environments.wanted import Source, Wanted, wanted_for
from upstreamer.workspace.cache import Cache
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
        series = load_series(context.workspace, name)
        cache, built = context.cache, trees.build(context, series)
        cache.alias_clone(built.repository.path, series.upstream_name, series.upstream.git)
        fetched: set[Path] = set()
        notes = []
        for validation in series.settings.validation:
            with suppress(ConflictError):  # `validate` says which setup patch does not fit
                for tree in side_trees(series, built, validation):
                    whole_tree(context, series, tree)
            if validation.build_command(series.upstream):
                build_repository(context, series)
            needs = series.settings.needs(validation)
            chosen = interpreters.choose(python, needs, context.say)
            if needs.environment == "as-is":
                notes.append(f"{validation.name} installs nothing: it runs in an interpreter as is")
                continue
            if needs.torch is None:
                notes.append(f"{validation.name} names no torch: the interpreter must have one")
            gpu, own_torch = validation.device == "cuda", None
            try:
                needs = torch_choice.with_nightly_resolved(cache, needs, chosen, gpu=gpu)
                if torch and needs.torch:
                    own_torch = torch_choice.requirement(cache, needs, chosen, gpu=gpu)
            except NoEnvironmentError as error:
                if not gpu:
                    raise
                notes.append(f"nothing was fetched for {validation.name}: {error.message}")
                continue
            wanted = Wanted(tuple(needs.packages))
            if needs.references:
                before, after = side_trees(series, built, validation)
                source = Source.of(series, built.repository, after, before)
                there = _as_it_will_run(cache, needs, chosen, own_torch, gpu)
                wanted = wanted_for(needs, source, there)
            notes += [
                f"{requirement.name} is required by its URL, which pip will ask for again"
                for requirement in map(Requirement, wanted.requirements)
                if requirement.url
            ]
            if validation.build_command(series.upstream):
                notes.append(f"what the build of {validation.name} downloads itself is not fetched")
            fetched.update(wheels.fetch(cache, needs, wanted, chosen, own_torch))
            lacking = wheels.left_out(cache, needs, wanted)
            notes += [f"{text} could not be fetched: {why}" for text, why in lacking.items()]
            if validation.program == "pytest" and "pytest" not in needs.distributions:
                layer = layers.only_pytest(needs), Wanted(("pytest",))
                fetched.update(wheels.fetch(cache, *layer, chosen))
    return Fetched(series.settings.pin, sorted(fetched), list(dict.fromkeys(notes)))


def _as_it_will_run(
    cache: Cache, needs: Needs, chosen: Interpreter, torch: str | None, gpu: bool
) -> Interpreter:
    """With the torch that the other machine will have, which decides a profile's builds.

    It has no packages, since the other machine may lack those that are installed here.
    """
    bare = structs.replace(chosen, installed={})
    if layers.fits(chosen, needs, gpu=gpu):
        return bare
    only_torch = Needs(torch=needs.torch, extra_index=needs.extra_index)
    fetched = wheels.fetch(cache, only_torch, Wanted(), chosen, torch)
    versions = {str(n): str(v) for n, v, *_ in (parse_wheel_filename(w.name) for w in fetched)}
    named = needs.torch if needs.torch and needs.torch[0].isdigit() else None
    cuda = any(name.startswith("nvidia-") for name in versions) if versions else chosen.cuda or gpu
    return structs.replace(bare, torch=versions.get("torch", named), cuda=cuda)
