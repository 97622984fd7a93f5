"""Finds the existing tests of the modules that a change touches."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from upstreamer.patches import file_kinds
from upstreamer.upstream.trees import SeriesCommits

_MOST_FILES = 6  # each must be imported before any test runs, which counts against the budget
_DEFINITION = re.compile(rb"^(?:def|class) ([A-Za-z]\w*)", re.M)
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|.*)", re.M)


def is_test_file(path: str) -> bool:
    return path.endswith(".py") and file_kinds.is_test_module(path)


def module_of(path: str, import_path: Sequence[str]) -> str | None:
    """The name that a file is imported by, such as `torchrec.optim.clipping`."""
    file = PurePosixPath(path)
    root = max((root for root in import_path if file.is_relative_to(root)), key=len, default=None)
    if root is None or file.suffix != ".py":
        return None
    parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
    return ".".join(parts) if parts and all(map(str.isidentifier, parts)) else None


def changed_modules(built: SeriesCommits, import_path: Sequence[str]) -> list[str]:
    """Those of the library that both sides have."""
    changes = built.repository.changes(built.base, built.tip)
    paths = [path for path, entries in changes.items() if all(entries)]
    modules = (module_of(path, import_path) for path in filter(file_kinds.affects_library, paths))
    return [module for module in modules if module and module != "setup"]


def related_files(built: SeriesCommits, import_path: Sequence[str]) -> list[str]:
    """Test files that both sides have, the most closely related first."""
    repository, base = built.repository, built.base
    changed = repository.changed_paths(base, built.tip)
    modules, after = changed_modules(built, import_path), repository.entries(built.tip)
    sources = [PurePosixPath(path) for path in changed if file_kinds.affects_library(path)]
    stems = {path.parent.name if path.stem == "__init__" else path.stem for path in sources}
    # What a module defines is often imported from its package, as in `from toy import mean`.
    texts = (repository.content(after.get(str(path))) for path in sources)
    defined = {name.decode() for text in texts for name in _DEFINITION.findall(text)}
    packages = {module[: dot.start()] for module in modules for dot in re.finditer(r"\.", module)}
    exported = {f"{package}.{name}" for package in packages for name in defined}

    closeness = {}
    with repository.batch():
        for path in filter(is_test_file, repository.entries(base).keys() & after.keys()):
            source = repository.content(after[path]).decode(errors="replace")
            imported = _imports(source, module_of(path, import_path) or "")
            subject = re.sub(r"^test_|_tests?$", "", PurePosixPath(path).stem)
            uses_it = bool(imported.intersection(modules))
            through_package = bool(imported & exported) or any(
                name in source for name in exported if name.rpartition(".")[0] in imported
            )
            is_named_for_it = subject in stems
            signs = (
                path in changed,
                is_named_for_it and (uses_it or through_package),
                uses_it,
                through_package,
                is_named_for_it,
            )
            if any(signs) and re.search(r"def test|class \w*Test", source):
                closeness[path] = (*signs, -len(source))
    return sorted(sorted(closeness), key=closeness.__getitem__, reverse=True)[:_MOST_FILES]


def _imports(source: str, module: str) -> set[str]:
    """Each dotted name that a file imports. Parsing thousands of files would take too long."""
    imported = set()
    for origin, names in _IMPORT.findall(source):
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = ".".join([*module.split(".")[:-dots], *filter(None, [origin[dots:]])])
        imported.add(origin)
        for name in re.findall(r"[\w.]+", re.sub(r"#.*", "", names)):
            imported.add(f"{origin}.{name}" if origin else name)
    return imported
