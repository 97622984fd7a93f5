"""From a series' `requirements` to the packages to install, for one torch and one pair of trees."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from upstreamer.base.errors import InputError, NoEnvironmentError
from upstreamer.git.repository import Repository
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.environments.metadata import Listing
from upstreamer.validate.environments.profiles import profile_for
from upstreamer.validate.environments.tree_files import TreeFiles
from upstreamer.workspace.load import StoredSeries
from upstreamer.workspace.needs import Needs

# Linters, type checkers, and tools for docs and releases. Lists for development are full of them.
_TOOLS = frozenset(
    """
    autoflake autopep8 bandit black build clang-format codespell docformatter flake8 furo isort
    lintrunner lintrunner-adapters mkdocs mypy myst-parser nox pre-commit prek pycodestyle
    pydoclint pydocstyle pylint pyre-check pyrefly pyright pyupgrade ruff sphinx tox twine ty ufmt
    usort yapf
    """.split()  # noqa: SIM905
)
_TOOL_PLUGINS = ("flake8-", "mkdocs-", "sphinx-", "sphinxcontrib-", "types-")


@dataclass(frozen=True)
class Source:
    """The trees whose files `requirements` may name. Where they differ, the first one counts."""

    repository: Repository
    trees: Sequence[str]
    names: Collection[str]  # that the library itself goes by

    @classmethod
    def of(cls, series: StoredSeries, repository: Repository, *trees: str) -> "Source":
        upstream = series.upstream
        names = filter(None, [series.upstream_name, upstream.pypi, *upstream.packages])
        return cls(repository, trees, list(names))


@dataclass(frozen=True)
class Wanted:
    required: tuple[str, ...] = ()  # the series names these itself, so they must be installed
    listed: tuple[str, ...] = ()  # by the tree or the profile; any may have to be left out
    constraints: tuple[str, ...] = ()
    library: tuple[str, ...] = ()  # the tree's own distributions
    notes: tuple[str, ...] = ()

    @property
    def requirements(self) -> tuple[str, ...]:
        return (*self.required, *self.listed)


def name_of(requirement: str | Requirement) -> str:
    parsed = Requirement(requirement) if isinstance(requirement, str) else requirement
    return canonicalize_name(parsed.name)


def wanted_for(needs: Needs, source: Source | None, python: Interpreter) -> Wanted:
    """`python` has the torch that the packages must fit."""
    if source is None or not needs.references:
        return Wanted(tuple(needs.packages))
    try:
        listings = _read(needs, source)
    except InputError as error:
        raise NoEnvironmentError(error.message, error.hint) from None
    own = {*map(canonicalize_name, source.names), *(n for one in listings for n in one.projects)}
    profile = profile_for(own)
    builds = profile.builds_for(python.torch, cuda=python.cuda) if python.torch else {}
    # Naming either build of a compiled package takes the place of both.
    named = {*needs.distributions}
    named |= {b.replaces for b in profile.build if named & {name_of(b.cpu), name_of(b.cuda)}}
    # So does a build that the interpreter has, which is likely to be the one for its torch.
    named |= {name for name in builds if any(has.startswith(name) for has in python.installed)}
    needed_to_run = {name for listing in listings for name in listing.needed_to_run}

    def apply_here(requirements: Iterable[Requirement]) -> list[Requirement]:
        return [r for r in requirements if name_of(r) not in own | named and python.selects(r)]

    listed = apply_here(_merged([listing.requirements for listing in listings]))
    notes = [
        f"the upstream asks for torch{r.specifier}, and this is torch {python.torch}"
        for r in listed
        if name_of(r) == "torch"
        and python.torch
        and not r.specifier.contains(python.torch, prereleases=True)
    ]
    if ignored := dict.fromkeys(listings[0].ignored):
        notes.append(f"these name no package or file to install from: {', '.join(ignored)}")
    listed = [r for r in listed if name_of(r) in needed_to_run or not _is_tool(name_of(r))]
    listed = [Requirement(builds[name_of(r)]) if name_of(r) in builds else r for r in listed]
    present = {*map(name_of, listed)}
    listed += [r for r in apply_here(map(Requirement, profile.adds)) if name_of(r) not in present]
    constraints = apply_here(_merged([listing.constraints for listing in listings]))
    # A limit of the profile's is for ranges that the tree leaves open, and yields to a newer tree.
    constraints += [
        limit
        for limit in apply_here(map(Requirement, profile.constraints))
        if not any(name_of(r) == name_of(limit) and _starts_above(r, limit) for r in listed)
    ]
    return Wanted(
        required=tuple(needs.packages),
        listed=_as_texts(listed),
        # pip refuses a constraint with extras, which pip-compile writes.
        constraints=_as_texts(
            Requirement(f"{r.name}{r.specifier}") for r in constraints if name_of(r) not in builds
        ),
        library=tuple(sorted(own - named)),
        notes=tuple(dict.fromkeys(notes)),
    )


def _read(needs: Needs, source: Source) -> list[Listing]:
    with source.repository.batch():
        listings = [Listing(TreeFiles(source.repository, tree)) for tree in source.trees]
        for text, reference in needs.references.items():
            found = [listing.add(reference) for listing in listings]
            if not any(found):
                raise InputError(
                    f"requirements names {text!r}, which the upstream's tree does not have",
                    "Give a path from the top of the upstream's tree, in series.toml.",
                )
    return listings


def _merged(lists: Sequence[list[Requirement]]) -> list[Requirement]:
    """The first list, and from each later one the packages that no earlier one names."""
    merged: list[Requirement] = []
    for requirements in lists:
        earlier = {*map(name_of, merged)}
        merged += [r for r in requirements if name_of(r) not in earlier]
    return merged


def _is_tool(name: str) -> bool:
    return name in _TOOLS or name.startswith(_TOOL_PLUGINS)


def _starts_above(requirement: Requirement, limit: Requirement) -> bool:
    lowest = (s.version for s in requirement.specifier if s.operator in ("==", ">=", ">", "~="))
    return any(not limit.specifier.contains(v.removesuffix(".*"), prereleases=True) for v in lowest)


def _as_texts(requirements: Iterable[Requirement]) -> tuple[str, ...]:
    """In one spelling, so that trees which list the same share an environment. Never torch."""
    texts = []
    for requirement in requirements:
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        which = f" @ {requirement.url}" if requirement.url else requirement.specifier
        if name_of(requirement) != "torch":
            texts.append(f"{name_of(requirement)}{extras}{which}")
    return tuple(dict.fromkeys(texts))
