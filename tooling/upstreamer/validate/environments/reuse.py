"""Starts a new environment with the packages that an earlier one already has, as hard links.

pip then installs only the rest. A package is taken only if the new requirements lead to it, and if
no limit that they lack has held its version back. So what was built earlier leaves no trace.
"""

import csv
import errno
import importlib.metadata
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from upstreamer.base import seals
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.environments.leaving_out import LeftOut
from upstreamer.validate.environments.wanted import Wanted, name_of
from upstreamer.workspace.cache import Cache

_CONTENTS = "upstreamer-contents.json"
_parsed = cache(Requirement)


class Package(msgspec.Struct, frozen=True):
    version: str
    requires: tuple[str, ...]
    record: str | None  # the path of its list of files; None if it is not ours to pass on


class Contents(msgspec.Struct, frozen=True):
    """What an environment was built for, and what it got."""

    family: str  # the same for environments that differ only in what is wanted
    wanted: Wanted
    left_out: LeftOut
    packages: dict[str, Package]

    @classmethod
    def read(cls, folder: Path) -> "Contents":
        return msgspec.json.decode((folder / _CONTENTS).read_bytes(), type=cls)

    def write(self, folder: Path) -> None:
        (folder / _CONTENTS).write_bytes(msgspec.json.encode(self))


def packages_of(
    python: Interpreter, base: Interpreter, *, dependencies: bool
) -> dict[str, Package]:
    """Those of the base too, since an extra of one of those may lead to one of ours."""
    packages = {}
    for site in (*reversed(base.sites), python.purelib):
        for folder in Path(site).glob("*.dist-info"):
            metadata = importlib.metadata.PathDistribution(folder).metadata
            if "Name" not in metadata or "Version" not in metadata:
                continue
            from_index = site == python.purelib and not (folder / "direct_url.json").exists()
            packages[str(canonicalize_name(metadata["Name"]))] = Package(
                metadata["Version"],
                tuple(metadata.get_all("Requires-Dist", [])) if dependencies else (),
                os.path.relpath(folder / "RECORD", python.prefix) if from_index else None,
            )
    return packages


def files_of(folder: Path, package: Package) -> list[str]:
    """By their paths in the environment."""
    if package.record is None:
        return []
    site = os.path.dirname(os.path.dirname(package.record))
    with (folder / package.record).open(newline="", errors="surrogateescape") as record:
        paths = [os.path.normpath(os.path.join(site, row[0])) for row in csv.reader(record) if row]
    return [path for path in paths if not path.startswith(("/", "../"))]


def seed(
    cache: Cache, new: Interpreter, family: str, wanted: Wanted
) -> tuple[Path, Contents] | None:
    """Fill `new` from the environment that has most to give, and return that one."""
    offers = []
    for folder in filter(seals.is_sealed, cache.environments.glob("requirements-*")):
        with suppress(OSError, msgspec.DecodeError):  # damaged, or being removed
            if (contents := Contents.read(folder)).family == family:
                offers.append((_reusable(contents, wanted, new), folder, contents))
    offers.sort(key=lambda offer: (len(offer[0]), len(offer[2].left_out), offer[1]), reverse=True)
    for packages, folder, contents in offers:
        if not packages and not contents.left_out:
            continue
        with cache.lock(folder.name, "the environment"):
            # It may have been made again since it was read.
            if seals.is_whole(folder, lambda _: None) and Contents.read(folder) == contents:
                paths = {path for package in packages for path in files_of(folder, package)}
                _link(paths, str(folder), new.prefix)
                return folder, contents
    return None


def _reusable(earlier: Contents, wanted: Wanted, python: Interpreter) -> list[Package]:
    was = _reached(earlier, earlier.wanted, python, ())
    unfit = {*earlier.wanted.library} - {*wanted.library}  # of which only the metadata is there
    while True:
        now = _reached(earlier, wanted, python, unfit)
        names = now.keys() & earlier.packages.keys() - unfit
        wrong = {
            name
            for name in names
            if not _is_what_pip_would_take(earlier.packages[name].version, was[name], now[name])
        }
        if not wrong:
            return [earlier.packages[name] for name in names if earlier.packages[name].record]
        unfit |= wrong


def _is_what_pip_would_take(version: str, was: list[Requirement], now: list[Requirement]) -> bool:
    if any(r.url or not r.specifier.contains(version, prereleases=True) for r in now):
        return False
    # A lower limit cannot have held a version back, but one may have let a pre-release in.
    limits_then, limits_now = (
        {s for r in asked for s in r.specifier if s.operator not in (">", ">=") or s.prereleases}
        for asked in (was, now)
    )
    is_pinned = any(s.operator == "==" and "*" not in s.version for s in limits_now)
    return is_pinned or limits_then <= limits_now


def _reached(
    contents: Contents, wanted: Wanted, python: Interpreter, unfit: Collection[str]
) -> dict[str, list[Requirement]]:
    """All that is asked of each package, by `wanted` and by the packages that it leads to."""
    asked: dict[str, list[Requirement]] = defaultdict(list)
    waiting = [r for r in map(_parsed, wanted.requirements) if python.selects(r)]
    followed = set()
    while waiting:
        requirement = waiting.pop()
        asked[name := name_of(requirement)].append(requirement)
        package = None if name in unfit else contents.packages.get(name)
        for extra in ("", *requirement.extras):
            if package and (name, extra) not in followed:
                followed.add((name, extra))
                waiting += [r for r in _valid(package.requires) if python.selects(r, extra)]
    for constraint in map(_parsed, wanted.constraints):
        asked.get(name_of(constraint), []).append(constraint)
    return asked


def _valid(texts: Iterable[str]) -> list[Requirement]:
    requirements = []
    for text in texts:
        with suppress(InvalidRequirement):  # older versions of pip install such packages
            requirements.append(_parsed(text))
    return requirements


def _link(paths: Collection[str], old: str, new: str) -> None:
    for folder in {os.path.dirname(path) for path in paths}:
        os.makedirs(f"{new}/{folder}", exist_ok=True)
    for path in paths:
        source, target = f"{old}/{path}", f"{new}/{path}"
        with suppress(FileNotFoundError):  # bytecode, or the library's own
            if path.startswith("bin/") and (script := _script(source, old, new)):
                Path(target).write_bytes(script)
                shutil.copymode(source, target)
                continue
            try:
                os.link(source, target)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK, errno.EXDEV):
                    raise
                shutil.copy2(source, target)  # some shared file systems have no hard links


def _script(path: str, old: str, new: str) -> bytes | None:
    """A script names its environment's interpreter. None for any other program."""
    with open(path, "rb") as file:
        if file.read(2) != b"#!":
            return None
        return b"#!" + file.read().replace(os.fsencode(old), os.fsencode(new))
