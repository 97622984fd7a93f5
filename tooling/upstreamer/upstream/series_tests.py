"""The tests that a series changes: which the before side borrows, and which the patches delete."""

from upstreamer.git.repository import Repository
from upstreamer.patches import deleted_tests, file_kinds
from upstreamer.patches.added_names import added_names
from upstreamer.patches.deleted_tests import TestFile
from upstreamer.upstream import unshipped
from upstreamer.workspace.settings import Validation


def lent_by_default(
    repository: Repository, base: str, tip: str, validation: Validation
) -> list[str]:
    changed = repository.changed_paths(base, tip)
    changed = [path for path in changed if not path.startswith(f"{unshipped.FOLDER}/")]
    tests = lent_among(changed, validation)
    return sorted(repository.entries(tip, tests)) if tests else []  # a deleted one runs before


def lent_among(changed: list[str], validation: Validation) -> list[str]:
    """The changed tests that a proof runs on both sides, or loosening one would pass for a fix.

    A series of tests alone has nothing else to prove, and a guard must see each side's own tests.
    """
    if validation.role != "proof" or validation.tests_from_patch is False:
        return []
    named = {word.partition("::")[0].removeprefix("./") for word in validation.pytest or ()}
    tests = [path for path in changed if file_kinds.is_test(path) or path in named]
    return tests if any(map(file_kinds.can_be_tested, {*changed} - {*tests})) else []


def names_added(repository: Repository, base: str, tip: str) -> set[str]:
    """The names that the patches define outside the tests, and that a test could then use."""
    names: set[str] = set()
    for path in filter(file_kinds.can_be_tested, repository.changed_paths(base, tip)):
        before, after = (repository.content(repository.entry(tree, path)) for tree in (base, tip))
        names |= added_names(path, before, after)
    return names


def changed_files(repository: Repository, base: str, tip: str) -> dict[str, TestFile]:
    """The Python files with tests that the patches change, and the test files that they delete."""
    paths = [
        path
        for path in repository.changed_paths(base, tip)
        if file_kinds.is_test(path) and not path.startswith(f"{unshipped.FOLDER}/")
    ]
    before, after = (repository.entries(tree, paths) if paths else {} for tree in (base, tip))

    def defined(path: str, blob: str) -> deleted_tests.Definitions | None:
        return deleted_tests.definitions(repository.blob(blob)) if path.endswith(".py") else None

    files = {}
    for path, (_, blob) in before.items():
        old = defined(path, blob) or {}
        if path not in after:
            files[path] = TestFile(old, None)
        elif old and (new := defined(path, after[path][1])) is not None:
            files[path] = TestFile(old, new)
    return files
