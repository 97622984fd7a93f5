"""A test that only uses what the patches add reproduces no bug."""

import textwrap

import pytest

from support import Upstream, blamed, write

pytestmark = pytest.mark.slow

BEFORE = """
def forwarding(function):
    return lambda *args, **kwargs: function(*args, **kwargs)

@forwarding
def mean(total, size):
    return total / size

def count(values):
    return len(values)

class Meter:
    def __getattr__(self, name):
        raise AttributeError(f"a meter has no attribute '{name}'")

    def report(self):
        return self.unit

def find():
    pass

def scaled():
    return mean(4, 2, scale=2)
"""
AFTER = (
    BEFORE.replace("size):", "size, scale=1):")
    .replace("count(values)", "count(values, start)")
    .replace("class Meter:\n", "class Meter:\n    unit = 'm'\n\n")
    .replace("    pass", "    real = 1\n    return real")
    + "\nLIMIT = 3\n"
)
USES_A_NEW_NAME = {
    "module": "import toy.extra",
    "imported": "from toy import LIMIT",
    "global": "toy.LIMIT",
    "keyword": "toy.mean(4, 2, scale=2)",
    "signature": "toy.count([], 0)",
    "attribute": "toy.Meter().unit",
    "hasattr": "assert hasattr(toy.Meter(), 'unit')",
    "mocked": "mock.patch('toy.LIMIT', 4)(lambda: None)()",
    "reworded": "with reworded(): toy.LIMIT",
}
MEETS_A_BUG = {
    "library_attribute": "toy.Meter().report(); toy.Meter().unit",
    "library_keyword": "toy.scaled()",
    "wrong_object": "toy.find().real",
}
START = """
import contextlib, toy
from unittest import mock

@contextlib.contextmanager
def reworded():
    try:
        yield
    except AttributeError:
        raise RuntimeError("too old")
"""


@pytest.fixture
def adds(empty, tmp_path):
    upstream = Upstream(tmp_path / "adds", {"toy/__init__.py": BEFORE})
    empty.start(upstream, ({"toy/__init__.py": AFTER, "toy/extra.py": "#\n"}, "Add names"))
    return empty


def suite(ws, bodies, start=START, **keys):
    tests = "".join(f"def test_{name}():\n    {body}\n" for name, body in bodies.items())
    write(ws.root, {"validation/toy/test_it.py": start + tests})
    ws.add_table(pytest=["validation/toy/test_it.py"], ranks=1, **keys)
    return ws.run("validate")


def test_only_the_tests_that_meet_a_bug_are_fixed(adds):
    validation = suite(adds, {**USES_A_NEW_NAME, **MEETS_A_BUG}).validation
    changes = {t["name"].partition("::test_")[2]: t["change"] for t in validation["tests"]}
    assert changes == dict.fromkeys(USES_A_NEW_NAME, "new") | dict.fromkeys(MEETS_A_BUG, "fixed")
    assert validation["verdict"] == "fixed"
    assert validation["before"]["cause"]["new_name"] is None


@pytest.mark.parametrize("keys", [{}, {"fails_with": "the wrong mean"}])
def test_a_proof_of_new_names_alone_holds_and_proves_nothing(adds, keys):
    outcome = suite(adds, USES_A_NEW_NAME, **keys)
    validation = outcome.validation
    assert (validation["role"], validation["verdict"]) == ("new", "holds")
    assert "reproduces no bug" in validation["reason"]
    assert outcome.row["result"] == adds.run("status").row["result"] == "unproven"


@pytest.mark.parametrize(
    ("keys", "verdict"), [({}, "holds"), ({"fails_with": "cannot import name"}, "fixed")]
)
def test_a_file_that_imports_a_new_name_is_fixed_only_if_that_is_asked_for(adds, keys, verdict):
    outcome = suite(adds, {"it": "assert LIMIT"}, "from toy import LIMIT\n", **keys)
    assert outcome.validation["verdict"] == verdict


def test_a_script_and_a_command_are_held_to_the_same_rule(adds):
    adds.add_validation("toy.mean(4, 2, scale=2)", name="script")
    typed = ["python", "-c", "import toy; toy.LIMIT"]
    adds.add_table("command", command=typed, once=True)
    adds.add_table("asks", command=typed, once=True, fails_with="no attribute 'LIMIT'")
    assert adds.run("validate").verdicts == {"script": "holds", "command": "holds", "asks": "fixed"}


def test_the_role_new_runs_the_after_side_alone(adds):
    adds.add_validation("assert toy.LIMIT == 3", name="right", role="new")
    adds.add_validation("assert toy.LIMIT == 4", name="wrong", role="new")
    outcome = adds.run("validate")
    assert outcome.verdicts == {"right": "holds", "wrong": "still-failing"}
    assert outcome.row["validations"][0]["before"]["status"] == "skipped"


STARTS_RANKS = """
import multiprocessing, os, toy, torch.distributed as dist

def work(rank, store, step):
    if step == "early" and rank == 1:
        toy.scaled()
    if step != "early":
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
        if rank == 1:
            eval(step)
        dist.destroy_process_group()

def joined(tmp_path, step):
    start = multiprocessing.get_context("fork").Process
    ranks = [start(target=work, args=(rank, tmp_path / "store", step)) for rank in range(2)]
    [rank.start() for rank in ranks]
    [rank.join() for rank in ranks]
    return ranks

def test_exit_code(tmp_path):
    for process in joined(tmp_path, "toy.find().real"):
        assert process.exitcode == 0

def test_pool(tmp_path):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        jobs = [pool.apply_async(work, (rank, tmp_path / "store", "toy.Meter().report()"))
                for rank in range(2)]
        try:
            [job.get() for job in jobs]
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
        else:
            said = ""
    assert not said, f"an unsuccessful run: {said}"

def test_before_the_group(tmp_path):
    assert [process.exitcode for process in joined(tmp_path, "early")] == [0, 0]

def test_expected_crash(tmp_path):
    assert joined(tmp_path, "1 / 0")[1].exitcode == 1
    assert toy.find(), "nothing found"
"""


@pytest.mark.parametrize("once", [True, False])
def test_a_ranks_own_error_is_quoted_and_not_its_wrapper(adds, once):
    write(adds.root, {"validation/toy/test_it.py": textwrap.dedent(STARTS_RANKS)})
    adds.add_table(pytest=["validation/toy/test_it.py"], once=once, ranks=2 if once else 1)
    validation = adds.run("validate").validation
    seen = [blamed(failure)[1:] for failure in validation["before"]["failures"]]
    rank, unknown = ([1], []) if once else ([0], [0])
    assert [(ranks, message.partition("\n")[0]) for ranks, message in seen] == [
        (rank, "AttributeError: 'NoneType' object has no attribute 'real'"),
        (rank, "AttributeError: a meter has no attribute 'unit'"),
        (unknown, "TypeError: mean() got an unexpected keyword argument 'scale'"),
        (unknown, "AssertionError: nothing found"),
    ]
