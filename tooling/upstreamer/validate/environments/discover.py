"""Chooses the entries of `requirements` that give a tree's tests what they need."""

import posixpath
import re

from upstreamer.git.repository import Repository
from upstreamer.validate.environments.metadata import Listing, read_groups, read_project
from upstreamer.validate.environments.tree_files import TreeFiles
from upstreamer.workspace.needs import as_reference

_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPMENT = ("dev", "devel", "develop", "development")
_FOR_RUNNING = ("", "base", "common", "core", "install", "main", "runtime")
_FOLDERS = (".", "requirements", "tests", "test")


def requirements_of(repository: Repository, commit: str) -> list[str]:
    """The project's dependencies and its lists for tests, or else those for development.

    Lists for docs, examples and optional features are left out.
    """
    files = TreeFiles(repository, commit)
    with repository.batch():
        project, by_purpose = read_project(files, "."), _requirements_files(files)
        extras = project.extras if project else {}
        groups = read_groups(files, "pyproject.toml")
        has_test_list = {*extras, *groups, *by_purpose}.intersection(_FOR_TESTS)
        purposes = _FOR_TESTS if has_test_list else _FOR_DEVELOPMENT
        entries = []
        if project and (project.dependencies or extras):
            chosen = ",".join(name for name in purposes if name in extras)
            entries.append(f".[{chosen}]" if chosen else ".")
        entries += [f"pyproject.toml:{name}" for name in purposes if name in groups]
        entries += [
            path for name in (*_FOR_RUNNING, *purposes) for path in by_purpose.get(name, ())
        ]
        return _without_repeats(files, entries)


def _requirements_files(files: TreeFiles) -> dict[str, list[str]]:
    """By what their paths say besides `requirements`: `dev` for `requirements/dev.txt`."""
    by_purpose: dict[str, list[str]] = {}
    for folder in _FOLDERS:
        for name in files.names(folder):
            path = posixpath.normpath(f"{folder}/{name}")
            words = re.split(r"[-_/.]", path.removesuffix(".txt").lower())
            if path.endswith(".txt") and "requirements" in words:
                purpose = "-".join(word for word in words if word not in ("", "requirements"))
                by_purpose.setdefault(purpose, []).append(path)
    return by_purpose


def _without_repeats(files: TreeFiles, entries: list[str]) -> list[str]:
    """Without the files that an earlier entry already reads, and without broken links."""
    listing, kept = Listing(files), []
    for entry in entries:
        reference = as_reference(entry)
        if (
            reference
            and files.real_path(reference.path) not in listing.read
            and listing.add(reference)
        ):
            kept.append(entry)
    return kept
