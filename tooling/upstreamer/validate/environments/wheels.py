"""Wheels that were fetched ahead. Unlike an environment, they can be copied to another machine."""

import platform
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from upstreamer.base import files
from upstreamer.base.errors import UnavailableError
from upstreamer.base.process import Finished
from upstreamer.harness.shared.credentials import without_credentials
from upstreamer.upstream import pip
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.environments.leaving_out import LeftOut, PipError, all_that_work
from upstreamer.validate.environments.wanted import Wanted
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs


def fetch(
    cache: Cache, needs: Needs, wanted: Wanted, python: Interpreter, torch: str | None = None
) -> list[Path]:
    """`torch` is its requirement, if it is to be fetched too.

    Source archives are built now, while their build tools can be downloaded.
    """
    own = [torch] if torch else []
    if not own and not wanted.requirements:
        return []
    folder = _folder(cache, needs)
    machine = python.version.split(".")[:2], platform.machine()
    target = files.short_hash(*machine, own, *wanted.listed, *wanted.constraints)
    listing = folder / f"{_key(needs)}-{target}.txt"
    with cache.lock(f"wheels-{folder.name}", "the wheels"):
        names = listing.read_text(errors="replace").split() if listing.exists() else []
        if not names or not all(_is_sound(folder / name) for name in names):
            _remove_damaged_in(folder)  # or pip would find them there
            folder.mkdir(parents=True, exist_ok=True)
            with files.scratch(cache.scratch) as scratch:
                lacking = _download(cache, needs, wanted, python, own, scratch)
                downloaded = list(scratch.glob("wheels/*.whl"))
                names = sorted(wheel.replace(folder / wheel.name).name for wheel in downloaded)
            if wanted.listed:
                files.write_atomic(
                    _left_out_file(cache, needs, wanted), msgspec.json.encode(lacking)
                )
            files.write_atomic(listing, "".join(f"{name}\n" for name in names).encode())
    return [folder / name for name in names]


def were_fetched(cache: Cache, needs: Needs) -> bool:
    return any(_folder(cache, needs).glob(f"{_key(needs)}-*.txt"))


def torch_builds(cache: Cache, needs: Needs) -> list[Version]:
    """Those that were fetched from the same index, for any series."""
    fetched = _folder(cache, needs).glob("torch-*.whl")
    return [parse_wheel_filename(wheel.name)[1] for wheel in fetched]


def left_out(cache: Cache, needs: Needs, wanted: Wanted) -> LeftOut:
    """What `fetch` could not get. Offline, asking the index again would end the installation."""
    try:
        return msgspec.json.decode(_left_out_file(cache, needs, wanted).read_bytes(), type=LeftOut)
    except (FileNotFoundError, ValueError):
        return {}


def _left_out_file(cache: Cache, needs: Needs, wanted: Wanted) -> Path:
    name = files.short_hash(_key(needs), wanted.listed, wanted.constraints)
    return _folder(cache, needs) / f"{name}.left-out.json"


def install(cache: Cache, needs: Needs, target: Interpreter, *args: str) -> Finished:
    """`pip install`: from the wheels alone if they were fetched for these needs, and suffice."""
    folder, python = _folder(cache, needs), Path(target.executable)
    if were_fetched(cache, needs):
        result = pip.pip("install", "--no-index", "--find-links", folder, *args, python=python)
        if result.code == 0:
            return result
        cache.say(f"the fetched wheels do not serve, so trying the index: {pip.complaint(result)}")
    return pip.pip("install", *args, python=python)


def remove_damaged(cache: Cache) -> list[Path]:
    """Returns the wheels that were removed."""
    removed = []
    for folder in sorted(cache.wheels.glob("*")):
        with cache.lock(f"wheels-{folder.name}", "the wheels"):
            removed += _remove_damaged_in(folder)
    return removed


def _remove_damaged_in(folder: Path) -> list[Path]:
    damaged = [wheel for wheel in sorted(folder.glob("*.whl")) if not _is_sound(wheel)]
    for wheel in damaged:
        wheel.unlink()
    return damaged


def _is_sound(wheel: Path) -> bool:
    """A zip file has a checksum for each of its members."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            return archive.testzip() is None
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False


def _download(
    cache: Cache, needs: Needs, wanted: Wanted, python: Interpreter, own: list[str], scratch: Path
) -> LeftOut:
    # A requirement that depends on torch must get one that the series can run with.
    local = python.torch and f"torch=={python.torch.partition('+')[0]}"
    constraint, output = scratch / "constraints.txt", scratch / "wheels"
    torch = local if local and not needs.torch else needs.torch_requirement
    constraint.write_text("\n".join([torch, *wanted.constraints, ""]))
    options = [
        "--progress-bar=off",
        f"--wheel-dir={output}",
        f"--constraint={constraint}",
        f"--find-links={_folder(cache, needs)}",
    ]
    if needs.extra_index:
        options.append(f"--extra-index-url={needs.extra_index}")
    cache.say(f"fetching wheels: {without_credentials(' '.join([*own, *wanted.requirements]))}")

    def run_pip(arguments: Sequence[str]) -> Finished:
        return pip.pip("wheel", *options, *arguments, python=Path(python.executable))

    try:
        if needs.dependencies is not False:
            return all_that_work(run_pip, replace(wanted, required=(*own, *wanted.required)))
        all_that_work(run_pip, Wanted(tuple(own)))
        return all_that_work(lambda texts: run_pip(["--no-deps", *texts]), wanted)
    except PipError as error:
        raise UnavailableError(
            f"cannot fetch the series' wheels: {pip.complaint(error.result)}",
            "Check the network, pip's settings, and torch and requirements in series.toml.",
        ) from None


def _folder(cache: Cache, needs: Needs) -> Path:
    """One for each extra index, since that is what tells the builds of one torch apart."""
    return cache.wheels / files.short_hash(needs.extra_index)


def _key(needs: Needs) -> str:
    return files.short_hash(needs.torch, needs.requirements, needs.dependencies)
