"""Validation and landing agree on what a test is."""

import pytest

from upstreamer.patches import file_kinds


@pytest.mark.parametrize(
    ("path", "is_test", "affects_library"),
    [
        ("lib/mean.py", False, True),
        ("lib/contest.py", False, True),
        ("lib/testing/utils.py", False, True),
        ("lib/mean_test.cpp", True, False),
        ("lib/mean_tests.py", True, False),
        ("lib/test_mean.cu", True, False),
        ("lib/tests/data.json", True, False),
        ("conftest.py", True, False),
        ("examples/train.py", False, False),
        ("README.md", False, False),
    ],
)
def test_the_kind_of_a_file_follows_from_its_path(path, is_test, affects_library):
    assert file_kinds.is_test(path) is is_test
    assert file_kinds.affects_library(path) is affects_library
