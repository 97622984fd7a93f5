"""What `prove` reads from the upstream's files, without running them."""

import ast
import re

import pytest

from upstreamer.evidence.run import Case
from upstreamer.prove import launches, naming
from upstreamer.prove.changed_tests import changed_tests, written_tests
from upstreamer.prove.patterns import pattern_for
from upstreamer.prove.sorting import SortedTest
from upstreamer.prove.store import import_path

TESTS = """
import pytest
from toy import mean

SIZES = [1, 2]

@pytest.fixture
def data():
    return helper()

def helper():
    return 1

def test_fixture(data): mean(data)

@pytest.mark.parametrize("size", SIZES)
def test_sizes(size): pass

class Shared:
    def test_shared(self): self.check()
    def check(self): pass

class TestOwn(Shared):
    def setUp(self): self.value = 1
    def test_own(self): pass
"""


@pytest.mark.parametrize(
    ("old", "new", "chosen"),
    [
        ("import pytest", "import pytest  # a comment\nimport os", []),
        ("import mean", "import mean, more", []),
        ("from toy", "from toy.other", ["test_fixture"]),
        ("return 1", "return 2", ["test_fixture"]),
        ("[1, 2]", "[1, 2, 3]", ["test_sizes"]),
        ("self.value = 1", "self.value = 2", ["TestOwn and test_own"]),
        ("def test_shared(self): self", "def test_shared(self): 1; self", ["test_shared"]),
        ("SIZES =", "if True:\n    def test_new(): pass\nSIZES =", ["test_new"]),
        ("SIZES =", "class TestMore(Elsewhere): size = 2\nSIZES =", ["TestMore"]),
    ],
)
def test_a_test_has_changed_if_anything_that_it_uses_has(old, new, chosen):
    after = ("\ufeff" + TESTS.replace(old, new)).replace("\n", "\r\n")
    assert [test.keywords for test in changed_tests(TESTS.encode(), after.encode())] == chosen


@pytest.mark.parametrize(
    ("source", "reason", "gpus"),
    [
        ("@skipIf(not torch.cuda.is_available(), '')\ndef test(): make(world_size=8)", "", 1),
        ("@skipIf(torch.cuda.device_count() <= 1, '')\ndef test(): pass", "", 2),
        ("@skip_if_lt_x_gpu(4)\ndef test(): pass", "", 4),
        ("def test(): pass", "requires at least two GPUs", 2),
        ("OK = cuda.device_count() >= 8\n@skipUnless(OK, '')\nclass T:\n def test(s): 1", "", 8),
        ("def test(s):\n if torch.cuda.device_count() < 3: s.skipTest('')", "", 3),
        ("class T:\n world_size = 4\n def test(s): pass", "no CUDA", 4),
        ("def test(s): s._run_multi_process_test(world_size=2)", "no CUDA", 2),
        ("@skip('flaky')\ndef test(): torch.ones(1).cuda()", "flaky", 0),
    ],
)
def test_a_skipped_test_says_how_many_gpus_it_wants(source, reason, gpus):
    (test,) = written_tests(ast.parse(source))
    lacks_one = launches.lacks_a_gpu(reason, True, test.code)
    assert (launches.gpus_wanted(reason, test.code) if lacks_one else 0) == gpus


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("ValueError: got 0.25 on rank 1 (of 2)", "ValueError: got -3e-05 on rank 0 (of 2)"),
        ("OSError: no a/b1/c in <Box at 0x7f>", "OSError: no d/e in <Box at 0x11>"),
        ("KeyError: keys {'a', 'b'} differ [x]", "KeyError: keys {'b', 'a'} differ [x]"),
        ("TypeError: " + "long " * 50 + "end", "TypeError: " + "long " * 40),
        ("OSError: cannot reach alpha now", "OSError: cannot reach beta now"),
        ("AssertionError", "AssertionError"),
    ],
)
def test_fails_with_finds_the_failure_again_and_no_other(first, again):
    pattern = pattern_for([first], lambda text: text.replace("alpha", "<host>"))
    assert re.search(pattern, again)
    assert not re.search(pattern, f"{first.partition(':')[0]}: something else")


@pytest.mark.parametrize(
    ("tree", "roots"),
    [
        (["toy/__init__.py", "setup.py"], (".",)),
        (["src/toy/__init__.py", "pyproject.toml"], ("src", ".")),
        (["src/__init__.py", "lib/kernel.cu"], (".",)),
        (["a/src/toy/x.py", "a/pyproject.toml", "b/setup.py"], ("a/src", "a", ".")),
    ],
)
def test_the_import_path_follows_the_layout(tree, roots):
    assert import_path(tree, tree[:1]) == roots


@pytest.mark.parametrize(
    ("other", "outcome", "names", "args"),
    [
        ("T::test_gpu", "skipped", ["t.py"], ()),
        ("U::test_late", "not-run", ["t.py::T"], ()),
        ("T::test_broken[1]", "failed", ["t.py"], ("-k", "not (test_broken)")),
        ("T::test_a", "failed", ["t.py::T::test_ab", "t.py::T::test_b", "t.py::T::test_c"], ()),
    ],
)
def test_a_guard_names_its_tests_briefly_and_takes_in_no_other(other, outcome, names, args):
    def ran(name, role, outcome):
        return SortedTest(f"t.py::{name}", role, launches.Launch(), before=Case(name, outcome))

    chosen = [ran(f"T::test_{name}", "guard", "passed") for name in ("ab", "b[1]", "b[2]", "c")]
    choice = naming.choose(chosen, [*chosen, ran(other, None, outcome)], ["t.py"])
    assert (choice.names, choice.args) == (names, args)
