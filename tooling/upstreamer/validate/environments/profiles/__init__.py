"""What a library's own metadata cannot say. Each TOML file here is the profile of one library."""

from collections.abc import Collection
from importlib import resources

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from upstreamer.workspace.needs import version_range


class Build(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The release of a compiled package that was built for some versions of torch."""

    replaces: str
    torch: str
    cpu: str
    cuda: str


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    names: tuple[str, ...] = ()  # of the library, its project and its packages
    adds: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    build: tuple[Build, ...] = ()

    def builds_for(self, torch: str, *, cuda: bool) -> dict[str, str]:
        """The requirement to install in place of each name. The first build that fits counts."""
        return {
            build.replaces: build.cuda if cuda else build.cpu
            for build in reversed(self.build)
            if version_range(build.torch).contains(torch)
        }


def shipped_profiles() -> list[Profile]:
    paths = sorted(resources.files(__name__).iterdir(), key=lambda path: path.name)
    texts = (path.read_bytes() for path in paths if path.name.endswith(".toml"))
    return [msgspec.toml.decode(text, type=Profile) for text in texts]


def profile_for(names: Collection[str]) -> Profile:
    """An empty one if none is shipped for any of these names."""
    known = set(map(canonicalize_name, names))
    return next((p for p in shipped_profiles() if known.intersection(p.names)), Profile())


def other_build(requirement: str, *, cuda: bool) -> str:
    """The same version of a compiled package, in its CUDA or CPU build. Any other is unchanged."""
    written = Requirement(requirement)
    for build in (build for profile in shipped_profiles() for build in profile.build):
        old, new = (build.cpu, build.cuda) if cuda else (build.cuda, build.cpu)
        is_it = canonicalize_name(Requirement(old).name) == canonicalize_name(written.name)
        if is_it and not written.url:
            return requirement.replace(written.name, canonicalize_name(Requirement(new).name), 1)
    return requirement
