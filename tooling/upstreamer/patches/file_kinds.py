"""What a file of the upstream is, going by its path: a test, documentation, or source code."""

import re

_TEST_MODULE = re.compile(r"(^|/)(test_[^/]*|[^/]*_tests?)\.\w+$")
_TEST_SUPPORT = re.compile(r"(^|/)(tests?/|conftest\.py$)")
_AUXILIARY_FOLDER = re.compile(r"(^|/)(benchmarks?|docs?|examples?)/")
_PROSE = re.compile(r"\.(md|rst)$|(^|/)(README|CHANGELOG|CHANGES|NEWS|LICENSE|AUTHORS)(\.txt)?$")
_DOCUMENTATION = re.compile(r"(^|/)docs?/|\.(md|rst)$", re.I)
_SOURCE = (".py", ".pyx", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip", ".rs")


def is_test_module(path: str) -> bool:
    return _TEST_MODULE.search(path) is not None


def is_test(path: str) -> bool:
    """A test's helpers and data count too, if they are in a folder of tests."""
    return is_test_module(path) or _TEST_SUPPORT.search(path) is not None


def is_auxiliary(path: str) -> bool:
    """Whether a file belongs to tests, benchmarks, docs or examples."""
    return is_test(path) or _AUXILIARY_FOLDER.search(path) is not None


def affects_library(path: str) -> bool:
    """Whether a file may decide what the library does: all but auxiliary files and prose."""
    return not is_auxiliary(path) and not _PROSE.search(path)


def can_be_tested(path: str) -> bool:
    """Neither a test nor documentation. Examples and benchmarks count, since tests run them too."""
    return not is_test(path) and _DOCUMENTATION.search(path) is None


def is_code(path: str) -> bool:
    return path.endswith(_SOURCE)
