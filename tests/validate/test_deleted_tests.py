"""Which vanished tests the patches themselves delete."""

import pytest

from upstreamer.patches import deleted_tests

BEFORE = """
SIZES = [1, 2]
@parametrize("size", SIZES)
def test_sizes(size): ...
def test_mean(): ...
def test_mean_large(): ...
class Base:
    def test_shared(self): ...
class TestSum(Base):
    def test_empty(self): ...
class TestMax(Base):
    def test_empty(self): ...
"""


@pytest.mark.parametrize(
    ("old", "new", "deleted", "kept"),
    [
        ("def test_mean(): ...", "", "t.py::test_mean", "t.py::test_mean_large"),
        ("def test_mean():", "def test_average():", "t.py::test_mean", "other.py::test_mean"),
        ("[1, 2]", "[1]", "t.py::test_sizes[2]", "t.py::test_mean"),
        ("(size): ...", "(size): 1", None, "t.py::test_sizes[2]"),
        (
            "def test_shared(self): ...",
            "pass",
            "t.py::TestSum::test_shared",
            "t.TestSum.test_empty",
        ),
        (
            "class TestMax",
            "class TestMin",
            "t.py::TestMaxCPU::test_shared_cpu",
            "t.TestSum.test_shared",
        ),
        (
            "def test_empty(self): ...\nclass",
            "pass\nclass",
            "a.t.TestSum.test_empty",
            "TestMax.test_empty",
        ),
    ],
)
def test_a_test_is_deleted_where_its_definition_or_its_parameters_are(old, new, deleted, kept):
    sides = (
        deleted_tests.definitions(text.encode()) for text in (BEFORE, BEFORE.replace(old, new))
    )
    files = {"t.py": deleted_tests.TestFile(*sides)}
    assert deleted is None or deleted_tests.is_deleted(deleted, files)
    assert not deleted_tests.is_deleted(kept, files)
