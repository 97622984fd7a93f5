"""Which import names are the upstream's, and so must come from a side's own tree."""

import sys
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath


def importable(files: Collection[str], import_path: Iterable[str]) -> set[str]:
    """The modules and regular packages that a tree offers."""
    names: set[str] = set()
    for root in import_path:
        for parts in _below(files, root):
            if len(parts) == 1 and parts[0].endswith(".py"):
                names.add(parts[0].removesuffix(".py"))
            elif parts[1:] == ("__init__.py",):
                names.add(parts[0])
    return _plausible(names)


def patched(files: Collection[str], import_path: Iterable[str], touched: Iterable[str]) -> set[str]:
    """The names under which patched files could be imported.

    This also finds namespace packages, and a package that a wrong `import_path` misses.
    """
    sources = [path for path in touched if path.endswith(".py")]
    names = {parts[0] for root in import_path for parts in _below(sources, root) if parts[1:]}
    for source in sources:
        parents = PurePosixPath(source).parents
        packages = [folder.name for folder in parents if f"{folder}/__init__.py" in files]
        names.update(packages[-1:])
    return _plausible(names)


def _below(files: Iterable[str], root: str) -> list[tuple[str, ...]]:
    prefix = PurePosixPath(root).parts
    split = (tuple(file.split("/")) for file in files)
    return [parts[len(prefix) :] for parts in split if parts[: len(prefix)] == prefix != parts]


def _plausible(names: set[str]) -> set[str]:
    return {
        name
        for name in names
        if name.isidentifier() and not name.startswith("__") and name not in sys.stdlib_module_names
    }
