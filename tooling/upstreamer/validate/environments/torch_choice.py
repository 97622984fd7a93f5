"""Which torch to ask pip for, where its own choice would be wrong.

pip takes no nightly unasked, and to pip `2.13.0+cpu` is as good as any other `2.13.0`.
"""

import functools
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from upstreamer.base.errors import NoEnvironmentError
from upstreamer.upstream import pip
from upstreamer.validate.environments import wheels
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import NIGHTLY, Needs

GPU_HINT = (
    "Point pip's settings or extra_index at an index of CUDA or ROCm builds, "
    "or choose an interpreter that has one with --python."
)


def offered(cache: Cache, needs: Needs, python: Interpreter) -> list[Version]:
    """Every build of torch that the index has for this interpreter, oldest first."""
    return list(_ask_index(cache, python.executable, needs.extra_index))


@functools.cache  # each command has a `Cache` of its own, and so one nightly for all its runs
def _ask_index(_cache: Cache, python: str, extra_index: str | None) -> tuple[Version, ...]:
    index = [f"--extra-index-url={extra_index}"] if extra_index else []
    result = pip.pip("index", "versions", "-vv", "--pre", *index, "torch", python=Path(python))
    # With one index out of order, the others' list could pass an old version off as the newest.
    if pip.failed_outside(result):
        raise NoEnvironmentError(
            f"cannot list the versions of torch: {pip.complaint(result)}",
            "Check the network, pip's settings (`pip config list`), and extra_index.",
        )
    return tuple(pip.listed_versions(result))


def with_nightly_resolved(cache: Cache, needs: Needs, python: Interpreter, *, gpu: bool) -> Needs:
    """The same needs, with the newest pre-release in place of `nightly`."""
    if needs.torch != NIGHTLY:
        return needs

    def newest(builds: Iterable[Version]) -> Version | None:
        usable = (build for build in builds if not gpu or _may_be_for_gpus(build))
        return max((build for build in usable if build.is_prerelease), default=None)

    fetched = newest(wheels.torch_builds(cache, needs))
    try:
        if (version := newest(offered(cache, needs, python))) is None:
            raise NoEnvironmentError(
                f"pip's index has no pre-release of torch{' for GPUs' if gpu else ''} "
                f"for Python {python.version}",
                "Name the index of PyTorch's nightly builds in extra_index, or in pip's settings.",
            )
    except NoEnvironmentError as error:
        if (version := fetched) is None:
            raise
        cache.say(f"taking the fetched torch {version} for the nightly: {error.message}")
    return structs.replace(needs, torch=version.public)


def requirement(cache: Cache, needs: Needs, python: Interpreter, *, gpu: bool) -> str:
    """For `gpu`, it rules out each build whose label says that it is not for GPUs."""
    if not gpu:
        return needs.torch_requirement
    builds = [v for v in wheels.torch_builds(cache, needs) if needs.accepts_torch(str(v))]
    if not (wheels.were_fetched(cache, needs) and any(map(_may_be_for_gpus, builds))):
        with suppress(NoEnvironmentError):  # installing says what is wrong with the index
            builds += [v for v in offered(cache, needs, python) if needs.accepts_torch(str(v))]
    others = sorted({build for build in builds if not _may_be_for_gpus(build)})
    if builds and {*builds} == {*others}:
        raise NoEnvironmentError(
            f"a cuda validation needs a GPU build of {needs.torch_requirement}, "
            f"and pip finds only {', '.join(map(str, others[-3:]))}",
            GPU_HINT,
        )
    return ",".join([needs.torch_requirement, *(f"!={build}" for build in others)])


def _may_be_for_gpus(build: Version) -> bool:
    """A build with no label, or with a private one, shows what it is only once it is installed."""
    return not (build.local or "").startswith(("cpu", "xpu"))
