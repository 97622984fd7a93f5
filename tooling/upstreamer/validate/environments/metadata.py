"""Reads the requirements that a tree lists, in its project's metadata and in requirements files.

Nothing of the tree is run. Where metadata names a file, that becomes the line `-r PATH`.
"""

import configparser
import posixpath
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.parser import HeaderParser
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from upstreamer.base.errors import InputError
from upstreamer.validate.environments.setup_py import SetupScript, Strings
from upstreamer.validate.environments.tree_files import TreeFiles
from upstreamer.workspace.needs import METADATA_FILES, Reference, as_reference

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(.+)")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]*")
_OPTIONS = re.compile(r"\s+--[a-z].*")  # such as --hash
_EGG = re.compile(r"[a-z+]+://\S*[#&]egg=([\w.-]+)\S*")


@dataclass
class Project:
    """A project's metadata. The lines are as in a requirements file in the project's folder."""

    name: str | None = None
    dependencies: list[str] = field(default_factory=list)
    extras: dict[str, list[str]] = field(default_factory=dict)


class _Files(msgspec.Struct):
    file: str | list[str] = []

    @property
    def lines(self) -> list[str]:
        return [f"-r {path}" for path in ([self.file] if isinstance(self.file, str) else self.file)]


class _Table(msgspec.Struct, rename="kebab"):
    name: str | None = None
    dependencies: list[str] | _Files = []
    optional_dependencies: dict[str, list[str] | _Files] = {}


class _Include(msgspec.Struct, rename="kebab"):
    include_group: str


def read_project(files: TreeFiles, path: str) -> Project | None:
    """`path` is the project's folder or a metadata file in it. Builds combine all of those."""
    folder = project_folder(path)
    readers = (_from_pyproject, _from_setup_cfg, _from_setup_py)
    parts = []
    for name, reader in zip(METADATA_FILES, readers, strict=True):
        file = _join(folder, name)
        if (text := files.text(file)) is not None:
            try:
                parts.append(reader(text, files, folder))
            except (ValueError, SyntaxError, configparser.Error, msgspec.ValidationError) as error:
                raise InputError(f"the upstream's {file} cannot be read: {error}") from None
    # A release's own record, which is all that a wheel has.
    records = [f"{name}/METADATA" for name in files.names(folder) if name.endswith(".dist-info")]
    texts = (files.text(_join(folder, name)) for name in (*records, "PKG-INFO"))
    parts += map(_from_release, filter(None, texts))
    if not parts:
        return None
    return Project(
        next((canonicalize_name(part.name) for part in parts if part.name), None),
        next((part.dependencies for part in parts if part.dependencies), []),
        {canonicalize_name(k): v for part in reversed(parts) for k, v in part.extras.items()},
    )


def project_folder(path: str) -> str:
    return (posixpath.dirname(path) or ".") if posixpath.basename(path) in METADATA_FILES else path


def read_groups(files: TreeFiles, path: str) -> dict[str, list[str | _Include]]:
    """The dependency groups of a pyproject.toml."""
    try:
        table = tomllib.loads(files.text(path) or "").get("dependency-groups", {})
        groups = msgspec.convert(table, dict[str, list[str | _Include]])
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"the upstream's {path} cannot be read: {error}") from None
    return {canonicalize_name(name): members for name, members in groups.items()}


def _from_pyproject(text: str, files: TreeFiles, folder: str) -> Project:
    document = tomllib.loads(text)
    dynamic: Any = document
    for key in ("tool", "setuptools", "dynamic"):
        dynamic = msgspec.convert(dynamic, dict).get(key, {})
    project = Project()
    for table in msgspec.convert([document.get("project", {}), dynamic], list[_Table]):
        project.name = project.name or table.name
        project.dependencies += _lines(table.dependencies)
        project.extras |= {name: _lines(v) for name, v in table.optional_dependencies.items()}
    return project


def _lines(value: list[str] | _Files) -> list[str]:
    return value.lines if isinstance(value, _Files) else value


def _from_setup_cfg(text: str, files: TreeFiles, folder: str) -> Project:
    def lines(value: str) -> list[str]:
        if value.startswith("file:"):
            return [f"-r {path.strip()}" for path in value.removeprefix("file:").split(",")]
        return value.splitlines()

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    section = "options.extras_require"
    extras = parser.items(section) if parser.has_section(section) else []
    return Project(
        parser.get("metadata", "name", fallback=None),
        lines(parser.get("options", "install_requires", fallback="")),
        {name: lines(value) for name, value in extras},
    )


def _from_setup_py(text: str, files: TreeFiles, folder: str) -> Project:
    def lines(strings: Strings) -> list[str]:
        words = [*strings.others, *strings.listed]
        names = [word for word in words if word.endswith((".txt", ".in"))]
        found = []
        for name in names:
            # The folder is often a string of its own, as in join("requirements", "test.txt").
            paths = [*(posixpath.join(word, name) for word in words if word.strip("./")), name]
            found += [path for path in paths if files.text(_join(folder, path)) is not None][:1]
        # The value may also depend on a file that is no list, such as version.txt.
        return [
            f"-r {path}" for path in found if re.search("req|dep", path, re.I)
        ] or strings.listed

    script = SetupScript(text)
    extras = {name: lines(strings) for name, strings in script.extras.items()}
    return Project(script.name, lines(script.dependencies), extras)


def _from_release(text: str) -> Project:
    headers = HeaderParser().parsestr(text)
    project = Project(headers["Name"])
    for line in headers.get_all("Requires-Dist", []):
        if extra := re.search(r"""extra *== *["']([^"']*)["']""", line):
            always = line.replace(extra[0], "python_version >= '3'")
            always = always.removesuffix("; python_version >= '3'")
            project.extras.setdefault(extra[1], []).append(always)
        else:
            project.dependencies.append(line)
    return project


def _join(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


class Listing:
    """Gathers what references stand for, following every file and extra that those name."""

    def __init__(self, files: TreeFiles) -> None:
        self.requirements: list[Requirement] = []
        self.constraints: list[Requirement] = []
        self.needed_to_run: set[str] = set()  # the names among a project's own dependencies
        self.ignored: list[str] = []  # lines that name no package, or nothing that the tree has
        self.read: set[str] = set()  # the real paths of the requirements files
        self._files = files
        self._seen: set[object] = set()
        root = read_project(files, ".")
        # The tree's own projects are never installed. To name one is to name its dependencies.
        self.projects = {root.name: "."} if root and root.name else {}

    def add(self, reference: Reference) -> bool:
        """False if the tree has no such file."""
        if reference.kind == "list":
            return self._add_file(reference.path, constraints=False)
        if reference.kind == "project":
            return self._add_project(reference.path, reference.names)
        if self._files.text(reference.path) is None:
            return False
        self._add_group(reference.path, reference.names[0])
        return True

    def _is_new(self, *key: object) -> bool:
        seen = key in self._seen
        self._seen.add(key)
        return not seen

    def _add_file(self, path: str, *, constraints: bool) -> bool:
        text, real = self._files.text(path), self._files.real_path(path)
        if text is None or real is None:
            return False
        if self._is_new("file", real, constraints):
            self.read.add(real)
            lines = [_COMMENT.sub("", line) for line in text.splitlines()]
            joined = "\n".join(lines).replace("\\\n", "").splitlines()
            # pip looks beside a link for the files that it includes; its author, beside its target.
            folders = [posixpath.dirname(path), posixpath.dirname(real)]
            self._add_lines(joined, folders, constraints=constraints)
        return True

    def _add_project(self, path: str, extras: Iterable[str]) -> bool:
        project, folder = read_project(self._files, path), project_folder(path)
        if project is None:
            return False
        if project.name:
            self.projects[project.name] = folder
        if self._is_new("project", folder):
            before = len(self.requirements)
            self._add_lines(project.dependencies, [folder])
            self.needed_to_run |= {canonicalize_name(r.name) for r in self.requirements[before:]}
        for extra in map(canonicalize_name, extras):
            if extra not in project.extras:
                self.ignored.append(f"{path}[{extra}]")
            elif self._is_new("extra", folder, extra):
                self._add_lines(project.extras[extra], [folder])
        return True

    def _add_group(self, path: str, name: str) -> None:
        groups, name = read_groups(self._files, path), canonicalize_name(name)
        if name not in groups:
            self.ignored.append(f"{path}:{name}")
        elif self._is_new("group", path, name):
            for member in groups[name]:
                if isinstance(member, str):
                    self._add_lines([member], [posixpath.dirname(path)])
                else:
                    self._add_group(path, member.include_group)

    def _add_lines(
        self, lines: Iterable[str], folders: list[str], *, constraints: bool = False
    ) -> None:
        for line in filter(None, (_COMMENT.sub("", line).strip() for line in lines)):
            if not self._add_line(line, folders, constraints):
                self.ignored.append(line)

    def _add_line(self, line: str, folders: list[str], constraints: bool) -> bool:
        if include := _INCLUDE.fullmatch(line):
            constraints = include[1] in ("-c", "--constraint")
            paths = (_join(folder, include[2].strip("'\"")) for folder in folders)
            return any(self._add_file(path, constraints=constraints) for path in paths)
        line = _OPTIONS.sub("", _EDITABLE.sub("", line)).strip()
        if (local := as_reference(line)) and local.kind == "project":
            return self.add(local)  # pip reads such a path from where it runs, which is the root
        if egg := _EGG.fullmatch(line):
            line = f"{egg[1]} @ {line}"
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            return False
        if constraints:
            self.constraints.append(requirement)
        elif folder := self.projects.get(canonicalize_name(requirement.name)):
            self._add_project(folder, sorted(requirement.extras))
        else:
            self.requirements.append(requirement)
        return True
