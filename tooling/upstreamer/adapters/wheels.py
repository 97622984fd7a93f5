"""Wheels that were fetched ahead. Unlike an environment, they can be copied to another machine."""

import platform
from pathlib import Path

from upstreamer.adapters import pip
from upstreamer.adapters.interpreters import Interpreter
from upstreamer.adapters.store.cache import Cache
from upstreamer.base import files
from upstreamer.base.process import Finished
from upstreamer.model.environment import Needs
from upstreamer.model.errors import UnavailableError
from upstreamer.model.names import without_credentials


def fetch(cache: Cache, needs: Needs, python: Interpreter, *, torch: bool) -> list[Path]:
    """Source archives are built now, while their build tools can be downloaded."""
    own = [needs.torch_requirement] * (torch and needs.torch is not None)
    if not own and not needs.requirements:
        return []
    folder = _folder(cache, needs)
    target = files.short_hash(python.version.split(".")[:2], platform.machine(), own)
    listing = folder / f"{_key(needs)}-{target}.txt"
    with cache.lock(f"wheels-{folder.name}", "the wheels"):
        names = listing.read_text().split() if listing.exists() else []
        if not listing.exists() or not all((folder / name).is_file() for name in names):
            folder.mkdir(parents=True, exist_ok=True)
            with files.scratch(cache.scratch) as scratch:
                made = _download(cache, needs, python, own, scratch)
                names = sorted(each.replace(folder / each.name).name for each in made)
            files.write_atomic(listing, "".join(f"{name}\n" for name in names).encode())
    return [folder / name for name in names]


def install(cache: Cache, needs: Needs, target: Interpreter, *args: str) -> Finished:
    """`pip install`: from the wheels alone if they were fetched for these needs, and suffice."""
    folder, python = _folder(cache, needs), Path(target.executable)
    if any(folder.glob(f"{_key(needs)}-*.txt")):
        result = pip.pip("install", "--no-index", "--find-links", folder, *args, python=python)
        if result.code == 0:
            return result
        cache.say(f"the fetched wheels do not serve, so trying the index: {pip.complaint(result)}")
    return pip.pip("install", *args, python=python)


def _download(
    cache: Cache, needs: Needs, python: Interpreter, own: list[str], scratch: Path
) -> list[Path]:
    # A requirement that depends on torch must get one that the series can run with.
    local = python.torch and f"torch=={python.torch.partition('+')[0]}"
    constraint, made = scratch / "constraints.txt", scratch / "wheels"
    constraint.write_text(f"{local if local and not needs.torch else needs.torch_requirement}\n")
    options = [
        "--progress-bar=off",
        f"--wheel-dir={made}",
        f"--constraint={constraint}",
        f"--find-links={_folder(cache, needs)}",
        *[f"--extra-index-url={needs.extra_index}"] * bool(needs.extra_index),
    ]
    wanted = list(needs.requirements or ())
    cache.say(f"fetching wheels: {without_credentials(' '.join([*own, *wanted]))}")
    apart = needs.dependencies is False and wanted
    for step in filter(None, [own, ["--no-deps", *wanted]] if apart else [own + wanted]):
        result = pip.pip("wheel", *options, *step, python=Path(python.executable))
        if result.code != 0:
            raise UnavailableError(
                f"cannot fetch the series' wheels: {pip.complaint(result)}",
                "Check the network, pip's settings, and torch and requirements in series.toml.",
            )
    return list(made.glob("*.whl"))


def _folder(cache: Cache, needs: Needs) -> Path:
    """One for each extra index, since that is what tells the builds of one torch apart."""
    return cache.wheels / files.short_hash(needs.extra_index)


def _key(needs: Needs) -> str:
    return files.short_hash(needs.torch, needs.requirements, needs.dependencies)
