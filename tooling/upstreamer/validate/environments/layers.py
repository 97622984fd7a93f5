"""Environments for the ranks, built in layers so that torch is installed at most once.

The base is the chosen interpreter if its torch fits, and otherwise a cached environment with only
torch. A series' requirements go in a thin environment that sees the base through a `.pth` file.
"""

import os
import re
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import structs
from packaging.requirements import Requirement

from upstreamer.base import files, process, seals
from upstreamer.base.errors import NoEnvironmentError
from upstreamer.base.process import Finished
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.upstream import pip
from upstreamer.validate.environments import reuse, torch_choice, wheels
from upstreamer.validate.environments.imports import try_imports
from upstreamer.validate.environments.interpreters import Interpreter, inspect
from upstreamer.validate.environments.leaving_out import LeftOut, PipError, all_that_work
from upstreamer.validate.environments.reuse import Contents
from upstreamer.validate.environments.wanted import Source, Wanted, name_of, wanted_for
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs

# pip cannot tell their CPU and CUDA builds apart. The wrong one also breaks the packages that use
# it only if it is there, such as transformers.
_BUILT_FOR_ONE_TORCH = ("torchaudio", "torchvision")
_AT_A_PRICE = "to have it installed, which takes several GB for a CUDA build"


@dataclass(frozen=True)
class Environment:
    python: Interpreter
    wanted: Wanted = field(default_factory=Wanted)
    left_out: LeftOut = field(default_factory=dict)

    @property
    def requirements(self) -> tuple[str, ...]:
        """What to give pip for the same packages: one requirement for each, within every limit."""
        merged: dict[str, Requirement] = {}
        limits = [
            text for text in self.wanted.constraints if name_of(text) in self.python.installed
        ]
        for text in (*self.wanted.listed, *limits):
            if text not in self.left_out:
                more = Requirement(text)
                both = merged.setdefault(name_of(more), more)
                both.extras |= more.extras
                if not both.url:
                    both.specifier &= more.specifier
        return (*self.wanted.required, *map(str, merged.values()))

    @property
    def notes(self) -> list[str]:
        lacking = (f"{text} could not be installed: {why}" for text, why in self.left_out.items())
        return [*self.wanted.notes, *lacking]


def prepare(
    cache: Cache,
    chosen: Interpreter,
    needs: Needs,
    source: Source | None = None,
    *,
    pytest: bool = False,
    gpu: bool = False,
) -> Environment:
    """An environment that meets `needs`. The chosen interpreter is never changed.

    For `gpu`, a torch that `needs` names must be a CUDA or ROCm build.
    """
    as_is = needs.environment == "as-is"
    if chosen.torch is None and not needs.installs_torch:
        raise NoEnvironmentError(
            f"{chosen.executable} has no torch",
            "Install it there, or choose an interpreter that has it with --python"
            + ("." if as_is else f'. Or set torch = "VERSION" in series.toml {_AT_A_PRICE}.'),
        )
    if as_is:
        return Environment(chosen)
    needs = torch_choice.with_nightly_resolved(cache, needs, chosen, gpu=gpu)
    base = chosen if fits(chosen, needs, gpu=gpu) else _with_torch(cache, chosen, needs, gpu)
    environment = _with_requirements(cache, base, needs, wanted_for(needs, source, base))
    if pytest and "pytest" not in environment.python.installed:
        # In a layer of its own, since the series' requirements may go without dependencies.
        top = _with_requirements(cache, environment.python, only_pytest(needs), Wanted(("pytest",)))
        return replace(environment, python=top.python)
    return environment


def fits(python: Interpreter, needs: Needs, *, gpu: bool) -> bool:
    """Whether its torch will do. Where none is named, any must, since none is downloaded."""
    is_right_build = python.for_gpus or not gpu or needs.torch is None
    return python.torch is not None and needs.accepts_torch(python.torch) and is_right_build


def only_pytest(needs: Needs) -> Needs:
    return structs.replace(needs, requirements=("pytest",), dependencies=None)


def _with_torch(cache: Cache, chosen: Interpreter, needs: Needs, gpu: bool) -> Interpreter:
    def fill(new: Interpreter, gpu: bool) -> None:
        requirement = torch_choice.requirement(cache, needs, chosen, gpu=gpu)
        has = f"has torch {chosen.torch}" if chosen.torch else "has no torch"
        cache.say(
            f"{chosen.executable} {has}; installing {'a GPU build of ' if gpu else ''}"
            f"{needs.torch_requirement} and its dependencies into the cache, once "
            "(a CUDA build takes several GB)"
        )
        _install(cache, new, needs, Wanted((requirement,)))
        if gpu and not (got := inspect(new.executable)).for_gpus:
            raise NoEnvironmentError(
                f"a cuda validation needs a GPU build of torch, and pip's {got.torch} is none",
                torch_choice.GPU_HINT,
            )

    content = (chosen.base_prefix, chosen.version, needs.torch_requirement, needs.extra_index)
    stem = f"torch-{files.short_hash(*content)}"
    names = {False: stem, True: f"{stem}-gpu"}

    def environment(gpu: bool) -> Interpreter:
        return _cached(cache, names[gpu], chosen, partial(fill, gpu=gpu))

    # A GPU build serves both kinds of validation, and is too large to install twice.
    has_own, has_other = (seals.is_sealed(cache.environments / names[k]) for k in (gpu, not gpu))
    if has_other and not has_own and (other := environment(not gpu)).for_gpus:
        return other
    return environment(gpu)


def _with_requirements(
    cache: Cache, base: Interpreter, needs: Needs, wanted: Wanted
) -> Environment:
    if not wanted.requirements:
        return Environment(base, wanted)
    # pip leaves out what the base has, so the base's packages are part of the content.
    content = (base.prefix, base.version, base.torch_file, sorted(base.installed.items()))
    family = files.short_hash(*content, needs.dependencies, needs.extra_index)
    asked = wanted.required, sorted(wanted.listed), sorted(wanted.constraints), wanted.library
    fill = partial(_fill, cache, base, needs, wanted, family)
    python = _cached(cache, f"requirements-{files.short_hash(family, asked)}", base, fill)
    return Environment(python, wanted, Contents.read(Path(python.prefix)).left_out)


def _fill(
    cache: Cache, base: Interpreter, needs: Needs, wanted: Wanted, family: str, new: Interpreter
) -> Path | None:
    folder = Path(new.prefix)
    donor, earlier = reuse.seed(cache, new, family, wanted) or (None, None)
    had = earlier.wanted.requirements if earlier else ()
    failed = earlier.left_out if earlier else {}
    added = [text for text in wanted.requirements if text not in had]
    listed = without_credentials(" ".join(added)) or "packages that it already has"
    cache.say(f"installing into the cache, once, on top of torch {base.torch}: {listed}")
    # addsitedir also follows the base's own .pth files, which a plain path would not.
    lines = "".join(f"import site; site.addsitedir({site!a})\n" for site in base.sites)
    Path(new.purelib, "upstreamer-base.pth").write_text(lines)
    # Without this, pip settles a conflict by installing a second torch in front of the base's.
    constraints = folder / "constraints.txt"
    constraints.write_text("\n".join([f"torch=={base.torch}", *wanted.constraints, ""]))
    options = ["--constraint", str(constraints)]
    options += ["--no-deps"] if needs.dependencies is False else []

    # What could not be had beside fewer packages cannot be had now.
    known = {
        **wheels.left_out(cache, needs, wanted),
        **(failed if {*had} <= {*wanted.requirements} else {}),
    }
    left_out = {text: known[text] for text in wanted.listed if text in known}
    to_try = replace(wanted, listed=tuple(text for text in wanted.listed if text not in known))
    left_out |= _install(cache, new, needs, to_try, options, doubtful=failed)
    if inspect(new.executable).torch_file != base.torch_file:
        raise NoEnvironmentError(f"installing {listed} would shadow torch {base.torch}")
    packages = reuse.packages_of(new, base, dependencies=needs.dependencies is not False)
    for name in packages.keys() & wanted.library:
        # Another package has brought in the library itself, and may ask for its version.
        paths = reuse.files_of(folder, packages[name])
        _remove(folder, [path for path in paths if not re.search(r"^bin/|\.dist-info/", path)])
    for name in _BUILT_FOR_ONE_TORCH if wanted.listed else ():
        is_ours = name in packages and packages[name].record and name not in needs.distributions
        if is_ours and (failures := try_imports(new, [f"import {name}"])):
            _remove(folder, reuse.files_of(folder, packages.pop(name)))
            asked = [text for text in wanted.listed if name_of(text) == name] or [name]
            left_out |= dict.fromkeys(asked, f"it does not load here: {failures[0].error}")
    Contents(family, wanted, left_out, packages).write(folder)
    return donor


def _remove(folder: Path, paths: Sequence[str]) -> None:
    for path in paths:
        with suppress(OSError):  # it is gone already, or its folder is not empty yet
            (folder / path).unlink()
            os.removedirs((folder / path).parent)


def _cached(
    cache: Cache, name: str, parent: Interpreter, fill: Callable[[Interpreter], Path | None]
) -> Interpreter:
    """`fill` returns the environment that the new one shares files with, if there is one."""
    # An environment cannot be moved, so it is built in place and sealed when it is whole.
    folder = cache.environments / name
    python = folder / "bin" / "python"
    with cache.lock(name, "the environment"):
        if not (seals.is_whole(folder, cache.say) and python.exists()):
            files.remove(folder)
            try:
                create(folder, parent)
                seals.seal(folder, shares_with=fill(inspect(str(python))))
            except BaseException:
                files.remove(folder)
                raise
    return inspect(str(python))


def create(folder: Path, parent: Interpreter) -> None:
    finished = process.run([parent.executable, "-I", "-m", "venv", "--without-pip", folder])
    if finished.code != 0:
        raise NoEnvironmentError(f"{parent.executable} cannot make a venv: {finished.complaint}")
    # pip also reads settings from the environment that it installs into.
    for settings in (Path(parent.prefix, "pip.conf"), Path(sys.prefix, "pip.conf")):
        if settings.is_file():
            (folder / "pip.conf").symlink_to(settings)
            break


def _install(
    cache: Cache,
    target: Interpreter,
    needs: Needs,
    wanted: Wanted,
    args: Sequence[str] = (),
    doubtful: Collection[str] = (),
) -> LeftOut:
    index = [f"--extra-index-url={needs.extra_index}"] if needs.extra_index else []
    options = ("--no-user", "--no-warn-script-location", "--progress-bar=off", *index)

    def run_pip(requirements: Sequence[str]) -> Finished:
        return wheels.install(cache, needs, target, *options, *args, *requirements)

    try:
        return all_that_work(run_pip, wanted, doubtful)
    except PipError as error:
        raise NoEnvironmentError(
            f"cannot install the series' environment: {pip.complaint(error.result)}",
            "Check the network, pip's settings, and torch and requirements in series.toml.",
            pip.output(error.result),
        ) from None
