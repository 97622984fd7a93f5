"""Environments for the ranks, built in layers so that torch is installed at most once.

The base is the chosen interpreter if its torch fits, and otherwise a cached environment with only
torch. A series' requirements go in a thin environment that sees the base through a `.pth` file.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from upstreamer.base import files, process, seals
from upstreamer.base.errors import UnavailableError
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.upstream import pip
from upstreamer.validate.environments import wheels
from upstreamer.validate.environments.interpreters import Interpreter, inspect
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs


def prepare(cache: Cache, chosen: Interpreter, needs: Needs) -> Interpreter:
    """An interpreter that meets `needs`. The chosen one is never changed."""
    as_is = needs.environment == "as-is"
    if chosen.torch is None and (as_is or needs.torch is None):
        raise UnavailableError(
            f"{chosen.executable} has no torch",
            "Choose another interpreter with --python"
            + ("." if as_is else ', or set torch = "VERSION" in series.toml to have it installed.'),
        )
    if as_is:
        return chosen
    fits = chosen.torch is not None and needs.accepts_torch(chosen.torch)
    base = chosen if fits else _with_torch(cache, chosen, needs)
    return _with_requirements(cache, base, needs) if needs.requirements else base


def _with_torch(cache: Cache, chosen: Interpreter, needs: Needs) -> Interpreter:
    def fill(new: Interpreter) -> None:
        has = f"has torch {chosen.torch}" if chosen.torch else "has no torch"
        cache.say(
            f"{chosen.executable} {has}; installing {needs.torch_requirement} and its "
            "dependencies into the cache, once (a CUDA build takes several GB)"
        )
        _install(cache, new, needs, needs.torch_requirement)

    content = (chosen.base_prefix, chosen.version, needs.torch_requirement, needs.extra_index)
    return _cached(cache, f"torch-{files.short_hash(*content)}", chosen, fill)


def _with_requirements(cache: Cache, base: Interpreter, needs: Needs) -> Interpreter:
    requirements = needs.requirements or ()

    def fill(new: Interpreter) -> None:
        listed = without_credentials(" ".join(requirements))
        cache.say(f"installing into the cache, once, on top of torch {base.torch}: {listed}")
        # addsitedir also follows the base's own .pth files, which a plain path would not.
        lines = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in base.sites)
        Path(new.purelib, "upstreamer-base.pth").write_text(lines)
        # Without this, pip settles a conflict by installing a second torch in front of the base's.
        constraint = Path(new.prefix, "constraints.txt")
        constraint.write_text(f"torch=={base.torch}\n")
        options = ["--no-deps"] if needs.dependencies is False else []
        _install(cache, new, needs, "--constraint", str(constraint), *options, *requirements)
        if inspect(new.executable).torch_file != base.torch_file:
            raise UnavailableError(f"installing {listed} would shadow torch {base.torch}")

    # pip leaves out what the base has, so the base's packages are part of the content.
    content = (base.prefix, base.version, base.torch_file, sorted(base.installed.items()))
    name = files.short_hash(*content, requirements, needs.dependencies, needs.extra_index)
    return _cached(cache, f"requirements-{name}", base, fill)


def _cached(
    cache: Cache, name: str, parent: Interpreter, fill: Callable[[Interpreter], None]
) -> Interpreter:
    # An environment cannot be moved, so it is built in place and sealed when it is whole.
    folder = cache.environments / name
    python = folder / "bin" / "python"
    with cache.lock(name, "the environment"):
        if not (seals.is_whole(folder, cache.say) and python.exists()):
            files.remove(folder)
            try:
                _create(folder, parent)
                fill(inspect(str(python)))
                seals.seal(folder)
            except BaseException:
                files.remove(folder)
                raise
    return inspect(str(python))


def _create(folder: Path, parent: Interpreter) -> None:
    finished = process.run([parent.executable, "-I", "-m", "venv", "--without-pip", folder])
    if finished.code != 0:
        raise UnavailableError(f"{parent.executable} cannot make a venv: {finished.complaint}")
    # pip also reads settings from the environment that it installs into.
    for settings in (Path(parent.prefix, "pip.conf"), Path(sys.prefix, "pip.conf")):
        if settings.is_file():
            (folder / "pip.conf").symlink_to(settings)
            break


def _install(cache: Cache, target: Interpreter, needs: Needs, *args: str) -> None:
    index = [f"--extra-index-url={needs.extra_index}"] if needs.extra_index else []
    options = ("--no-user", "--no-warn-script-location", "--progress-bar=off", *index)
    result = wheels.install(cache, needs, target, *options, *args)
    if result.code != 0:
        raise UnavailableError(
            f"cannot install the series' environment: {pip.complaint(result)}",
            "Check the network, pip's settings, and torch and requirements in series.toml.",
        )
