"""The files of the combined wheel: a release wheel's with the patches, or else a real build's."""

import os
import posixpath
import re
import shlex
import stat
import sys
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from upstreamer.base import files
from upstreamer.base.errors import InputError, UnavailableError
from upstreamer.base.wording import first_few
from upstreamer.git import archives
from upstreamer.git.repository import FILE, LINK, SUBMODULE, Changes
from upstreamer.patches.file_kinds import affects_library, is_auxiliary, is_code
from upstreamer.rebase.destination import Destination
from upstreamer.upstream import pip, releases

BUILD_TIME = 315532800  # the start of 1980, which is the earliest time that a zip file can hold
_BUILD_SETTINGS = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|CMakeLists\.txt|meson\.build|Cargo\.toml)$"
    r"|requirements[^/]*\.txt$|(^|/)requirements/|\.(in|cmake|proto|pxd)$"
)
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


def contents_of(to: Destination, commit: str, unshipped: Sequence[str]) -> Contents:
    """`unshipped` are the files that the patches change and the base, a release, lacks."""
    _refuse_build_inputs(to, unshipped)
    changes = to.repository.changes(to.commit, commit)
    is_wheel = str(to.pin.file).endswith(".whl")
    made = _patched_release(to, changes) if is_wheel else _built(to, commit, changes)
    return Contents(made.file_name, made.files, sorted({*made.left_out, *unshipped}))


def _refuse_build_inputs(to: Destination, paths: Iterable[str]) -> None:
    """A wheel would silently lack the effect of a change to these files."""
    inputs = [path for path in paths if _is_native_source(path) or _BUILD_SETTINGS.search(path)]
    if inputs := sorted(filter(affects_library, inputs)):
        raise InputError(
            f"the patches change {first_few(inputs)}, which only a build reads, and "
            f"{to.pin.file} cannot be built again with that change",
            "Build from git: give --onto the release's tag or commit, such as git:v1.2.0.",
        )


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
    _refuse_build_inputs(
        to, [*left_out, *filter(_is_native_source, changes if is_compiled else ())]
    )
    for path in changes.keys() & names.keys():
        if (new := changes[path][1]) is None:
            del held[names[path]]
        elif new.mode in (LINK, SUBMODULE):
            raise InputError(f"the patches make {path} a link, which a wheel cannot hold")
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


def _built(to: Destination, commit: str, changes: Changes) -> Contents:
    to.context.say(f"building the wheel with the build backend of {to.label}")
    with files.scratch(to.context.cache.scratch) as folder:
        source, output = folder / "source", folder / "wheel"
        to.repository.unpack(commit, source)
        for path in changes:  # so that a file that was generated from one of these is made again
            if (source / path).is_file() and not (source / path).is_symlink():
                (source / path).touch()
        options = ("--no-deps", "--no-cache-dir", "--ignore-requires-python", "--wheel-dir", output)
        done = pip.pip("wheel", *options, source, env=_build_environment(folder))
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
        if new and not _is_native_source(path) and not _BUILD_SETTINGS.search(path)
        if not any(f"/{path}".endswith(f"/{name}") for name in held)
    ]
    return Contents(wheel.name, held, left_out)


def _build_environment(folder: Path) -> dict[str, str]:
    """Keeps the time, this machine's paths and any repository around `folder` out of a build."""
    places = {sys.base_prefix: "python", sys.prefix: "python", str(folder): "build"}
    flags = shlex.join(f"-ffile-prefix-map={path}={name}" for path, name in places.items())
    return {
        "SOURCE_DATE_EPOCH": str(BUILD_TIME),
        "PYTHONHASHSEED": "0",
        "GIT_CEILING_DIRECTORIES": str(folder),
        "CPPFLAGS": f"{os.environ.get('CPPFLAGS', '')} {flags}",
    }


def _read(wheel: Path) -> dict[str, File]:
    with zipfile.ZipFile(wheel) as archive:
        return {
            info.filename: File(archive.read(info), bool(info.external_attr >> 16 & stat.S_IXUSR))
            for info in archive.infolist()
            if not info.is_dir()
        }
