"""What a validation needs installed."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, structs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from upstreamer.base.names import check_argument, check_relative, checking

_LISTED_FILE = re.compile(r"(?:-r|--requirement[ =])\s*(.+)")
_PATH = re.compile(r"([^\[\]:;@<>=!~]+?)(?:\[([\w\s,.-]*)\]|:([\w.-]+))?")
NIGHTLY = "nightly"  # as torch's version: the newest pre-release on the index
_TORCH_NIGHTLY = re.compile(rf"\s*torch\s*==\s*{NIGHTLY}\s*", re.I)
METADATA_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def version_range(text: str) -> SpecifierSet:
    """A range such as `>=2.6,<3`. A bare version means exactly that one, in any build."""
    try:
        return SpecifierSet(f"=={text}" if text[:1].isdigit() else text, prereleases=True)
    except InvalidSpecifier:
        raise ValueError(f"{text!r} is neither a version nor a range such as '>=2.6'") from None


def is_nightly(requirement: str) -> bool:
    """Whether it is `torch==nightly`, which pip would not understand."""
    return _TORCH_NIGHTLY.fullmatch(requirement) is not None


def package_name(requirement: str) -> str:
    return "torch" if is_nightly(requirement) else canonicalize_name(Requirement(requirement).name)


class Reference(NamedTuple):
    """An entry of `requirements` that stands for what a file in the upstream's tree lists."""

    kind: Literal["list", "project", "group"]
    path: str  # of a requirements file, of a metadata file, or of a project's folder
    names: tuple[str, ...] = ()  # a project's extras, or one dependency group


def as_reference(text: str) -> Reference | None:
    """None for a package. `requirements.txt` is also a valid name, so the ending decides."""
    if listed := _LISTED_FILE.fullmatch(text.strip()):
        return Reference("list", posixpath.normpath(listed[1]))
    if not (match := _PATH.fullmatch(text.strip())):
        return None
    written, extras, group = match.groups()
    path = posixpath.normpath(written)
    if group:
        return Reference("group", path, (group,)) if path.endswith(".toml") else None
    if extras is None and path.endswith((".txt", ".in")):
        return Reference("list", path)
    if path in (".", *METADATA_FILES) or "/" in written:
        return Reference("project", path, tuple((extras or "").replace(",", " ").split()))
    return None


def _check_requirement(text: str) -> None:
    if reference := as_reference(text):
        check_argument(reference.path, "path")
        check_relative(reference.path)
        return
    check_argument(text, "requirement")
    try:
        name = package_name(text)
    except InvalidRequirement:
        raise ValueError(
            f"{text!r} is not a requirement such as 'numpy==2.4', 'requirements.txt' or '.[test]'"
        ) from None
    if name == "torch":
        raise ValueError(f"set torch's version with the key torch, not as {text!r}")


class Needs(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The keys that a series sets, and that a version range or a validation can override."""

    torch: str | None = None
    requirements: tuple[str, ...] | None = None
    dependencies: bool | None = None
    extra_index: str | None = None
    environment: Literal["managed", "as-is"] | None = None

    def __post_init__(self) -> None:
        with checking("torch"):
            if self.torch != NIGHTLY:
                version_range(self.torch or "")
        with checking("extra_index"):
            if self.extra_index is not None:
                check_argument(self.extra_index, "index URL")
        with checking("requirements"):
            for text in self.requirements or ():
                _check_requirement(text)

    def overridden_by(self, other: "Needs") -> "Needs":
        values = {
            key: getattr(self if getattr(other, key) is None else other, key)
            for key in Needs.__struct_fields__
        }
        return Needs(**values)

    def normalised(self) -> "Needs":
        """The same needs with defaults unset, so that equal needs compare equal."""
        return structs.replace(
            self,
            requirements=tuple(sorted(self.requirements or ())) or None,
            dependencies=False if self.dependencies is False else None,
            environment="as-is" if self.environment == "as-is" else None,
        )

    def with_packages(self, requirements: Iterable[str]) -> "Needs":
        """With each of these in place of the requirement of the same name."""
        needs = self
        for text in requirements:
            if (name := package_name(text)) == "torch":
                torch = NIGHTLY if is_nightly(text) else str(Requirement(text).specifier)
                needs = structs.replace(needs, torch=torch or None)
            else:
                named = zip(needs.packages, needs.distributions, strict=True)
                others = [requirement for requirement, own in named if own != name]
                needs = structs.replace(needs, requirements=(*needs.references, *others, text))
        return needs.normalised()

    def expanded(self, recorded: Sequence[str]) -> "Needs":
        """With packages in place of the tree's files. `recorded` are those that a run installed."""
        return structs.replace(self, requirements=tuple(recorded or self.packages) or None)

    def accepts_torch(self, version: str) -> bool:
        """No version is known to be the nightly until the index was asked."""
        if self.torch == NIGHTLY:
            return False
        return self.torch is None or version_range(self.torch).contains(version)

    @property
    def installs_torch(self) -> bool:
        """Whether an interpreter that has no torch will do."""
        return self.torch is not None and self.environment != "as-is"

    @property
    def torch_requirement(self) -> str:
        if self.torch == NIGHTLY:
            return "torch>=0.dev0"  # pip's --pre, for this package alone
        return f"torch{version_range(self.torch or '')}"

    @property
    def packages(self) -> list[str]:
        """The requirements that name a package."""
        return [text for text in self.requirements or () if not as_reference(text)]

    @property
    def references(self) -> dict[str, Reference]:
        """The requirements that name a file of the upstream's tree, by how they are written."""
        parsed = {text: as_reference(text) for text in self.requirements or ()}
        return {text: reference for text, reference in parsed.items() if reference}

    @property
    def distributions(self) -> list[str]:
        return list(map(package_name, self.packages))

    @property
    def exact_versions(self) -> dict[str, str]:
        """Of the requirements that allow only one."""
        return {
            canonicalize_name(requirement.name): specifier.version
            for requirement in map(Requirement, self.packages)
            for specifier in requirement.specifier
            if specifier.operator == "=="
        }

    def deviations(self, installed: Mapping[str, str]) -> tuple[str, ...]:
        """How what an interpreter has differs from these needs."""
        differences = []
        torch = [self.torch_requirement] if self.torch not in (None, NIGHTLY) else []
        for wanted in map(Requirement, [*torch, *self.packages]):
            version = installed.get(canonicalize_name(wanted.name))
            if version is None and not wanted.marker:  # pip may rightly have left that one out
                differences.append(f"ran with no {wanted.name}, where the series names {wanted}")
            elif version is not None and not wanted.specifier.contains(version, prereleases=True):
                differences.append(
                    f"ran with {wanted.name} {version}, where the series names {wanted}"
                )
        return tuple(differences)
