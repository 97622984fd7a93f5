"""The files of the combined wheel: a release wheel's with the patches, or else a real build's."""

import os
import posixpath
import re
import shlex
import stat
import sys
import sysconfig
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.base.wording import first_few
from upstreamer.combine.run import Combination
from upstreamer.git import archives
from upstreamer.git.repository import FILE, LINK, SUBMODULE, Changes
from upstreamer.harness.shared.variables import git_confined_to
from upstreamer.patches.file_kinds import affects_library, is_auxiliary, is_code
from upstreamer.rebase.destination import Destination
from upstreamer.upstream import pip, releases, unshipped
from upstreamer.upstream.whole_trees import build_repository, whole_tree
from upstreamer.validate.native_parts import in_repository
from upstreamer.workspace.load import StoredSeries

BUILD_TIME = 315532800  # the start of 1980, which is the earliest time that a zip file can hold
_BUILD_SETTINGS = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|CMakeLists\.txt|meson\.build|Cargo\.toml)$"
    r"|requirements[^/]*\.txt$|(^|/)requirements/|\.(in|cmake|proto|pxd)$"
)
_SUBMODULE = re.compile(rb"(?m)^[-+]Subproject commit [0-9a-f]+$")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_BUILD_FROM_GIT = "Build from git: give --onto the release's tag or commit, such as git:v1.2.0."
_COMPILED = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll)$")


@dataclass(frozen=True)
class File:
    data: bytes
    is_executable: bool = False


@dataclass(frozen=True)
class Contents:
    file_name: str  # of the wheel that these files came from
    files: dict[str, File]  # by their names in the wheel
    left_out: list[str]  # the changed files that the wheel does not hold


def contents_of(combination: Combination, commit: str) -> Contents:
    to = combination.to
    tips = (fitted.commits.tip for fitted in combination.included if fitted.commits)
    lacking = [
        file for tip in tips for file in unshipped.carried(to.repository, to.commit, tip).files
    ]
    submodules = [file.new_path for file in lacking if _SUBMODULE.search(file.text())]
    _refuse(
        to, [*submodules, *(file.new_path for file in lacking if _is_build_input(file.new_path))]
    )
    changes = to.repository.changes(to.commit, commit)
    if str(to.pin.file).endswith(".whl"):
        return _patched_release(to, changes)
    series = next(part.fitted.moved for part in combination.parts if part.fitted)
    return _built(to, series, commit, changes)


def _refuse(to: Destination, build_inputs: Iterable[str]) -> None:
    """A wheel would silently lack the effect of a change to these files."""
    if paths := sorted(set(filter(affects_library, build_inputs))):
        raise InputError(
            f"the patches change {first_few(paths)}, which only a build reads, and "
            f"{to.pin.file} cannot be built again with that change",
            _BUILD_FROM_GIT,
        )


def _is_build_input(path: str) -> bool:
    return _is_native_source(path) or _BUILD_SETTINGS.search(path) is not None


def _is_native_source(path: str) -> bool:
    return is_code(path) and not path.endswith(".py")


def _patched_release(to: Destination, changes: Changes) -> Contents:
    archive, repository = releases.fetch(to.context.cache, to.pin), to.repository
    held = _read(archive)
    paths = (member.path for member in archives.members(archive, to.upstream.release_prefix))
    names = dict(zip(paths, held, strict=True))  # in the wheel, by the path in the tree
    names |= _names_of_new_files(to, changes, names)
    left_out = [path for path in changes if path not in names]
    # With nothing compiled in the wheel, its sources are compiled where they are used.
    is_compiled = any(map(_COMPILED.search, held))
    compiled = filter(_is_native_source, changes if is_compiled else ())
    _refuse(to, [*compiled, *filter(_is_build_input, left_out)])
    for path in changes.keys() & names.keys():
        if (new := changes[path][1]) is None:
            del held[names[path]]
        elif new.mode in (LINK, SUBMODULE) or repository.content(new).startswith(_LFS_POINTER):
            raise InputError(
                f"the patches make {path} a link, a submodule or a Git LFS pointer, which cannot "
                f"be added to {archive.name}",
                _BUILD_FROM_GIT,
            )
        else:
            held[names[path]] = File(repository.content(new), new.mode != FILE)
    return Contents(archive.name, held, left_out)


def _names_of_new_files(to: Destination, changes: Changes, names: dict[str, str]) -> dict[str, str]:
    """A new file is shipped if its top-level package is, or if the patched library imports that."""
    root = posixpath.normpath(to.upstream.release_prefix)

    def top(path: str) -> str:
        return posixpath.relpath(path, root).partition("/")[0]

    # A package may lie in the wheel's root, or in a folder such as NAME.data/purelib/.
    homes = {
        top(path): name.removesuffix(posixpath.relpath(path, root)) for path, name in names.items()
    }
    new_files = [path for path in changes if path not in names and top(path) != ".."]
    while True:
        sources = b"\n".join(
            to.repository.content(new)
            for path, (_, new) in changes.items()
            if top(path) in homes and path.endswith(".py") and not is_auxiliary(path)
        )
        imported = re.findall(r"(?m)^\s*(?:from|import) (\w+)", sources.decode(errors="replace"))
        wanted = {*imported, *to.upstream.packages}
        tops = {top(path) for path in new_files if top(path).removesuffix(".py") in wanted}
        if tops <= homes.keys():
            break
        homes = dict.fromkeys(tops, "") | homes
    shipped = (path for path in new_files if top(path) in homes)
    return {path: homes[top(path)] + posixpath.relpath(path, root) for path in shipped}


def _built(to: Destination, series: StoredSeries, commit: str, changes: Changes) -> Contents:
    """`series` is any that has the base as its pin."""
    tree = whole_tree(to.context, series, to.repository.tree_of(commit))
    to.context.say(f"building the wheel with the build backend of {to.label}")
    with files.scratch(to.context.cache.scratch) as folder:
        source, output = folder / "source", folder / "wheel"
        to.repository.unpack(tree, source)
        for path in changes:  # so that a file that was generated from one of these is made again
            if (source / path).is_file() and not (source / path).is_symlink():
                (source / path).touch()
        options = ("--no-deps", "--no-cache-dir", "--ignore-requires-python", "--wheel-dir", output)
        with in_repository(build_repository(to.context, series), source, tree):
            done = pip.pip("wheel", *options, source, env=_build_environment(source))
        if done.code != 0:
            said = "\n".join(pip.output(done).strip().splitlines()[-25:])
            raise UnavailableError(f"cannot build a wheel of {to.label} with the patches:\n{said}")
        (wheel,) = output.glob("*.whl")
        held = _read(wheel)
    if leaking := [name for name in held if os.fsencode(folder.name) in held[name].data]:
        raise InputError(
            f"the build of {to.label} writes the path of its folder into {first_few(leaking)}, so "
            "the wheel would name this machine, and differ each time",
            "Make a branch with --branch and --into, and build that yourself.",
        )
    left_out = [
        path
        for path, (_, new) in changes.items()
        if new and new.mode != SUBMODULE and not _is_build_input(path)
        if not any(f"/{path}".endswith(f"/{name}") for name in held)
    ]
    return Contents(wheel.name, held, left_out)


def _build_environment(source: Path) -> dict[str, str]:
    """Keeps the time, this machine's paths and any repository around `source` out of a build."""
    places = {sys.base_prefix: "python", sys.prefix: "python", str(source.parent): "build"}
    flags = shlex.join(f"-ffile-prefix-map={path}={name}" for path, name in places.items())
    # Some Pythons have every extension look for libraries in their own folder.
    linkers = {
        name: re.sub(r"\s-Wl,-rpath,\S+", "", command)
        for name, compiler in (("LDSHARED", "CC"), ("LDCXXSHARED", "CXX"))
        if (command := sysconfig.get_config_var(name)) and not {name, compiler} & os.environ.keys()
    }
    return {
        **linkers,
        "SOURCE_DATE_EPOCH": str(BUILD_TIME),
        "PYTHONHASHSEED": "0",
        **git_confined_to(str(source)),
        "CPPFLAGS": f"{os.environ.get('CPPFLAGS', '')} {flags}",
    }


def _read(wheel: Path) -> dict[str, File]:
    with zipfile.ZipFile(wheel) as archive:
        return {
            info.filename: File(archive.read(info), bool(info.external_attr >> 16 & stat.S_IXUSR))
            for info in archive.infolist()
            if not info.is_dir()
        }
