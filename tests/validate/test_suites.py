"""pytest and command validations."""

import textwrap
from pathlib import Path

import pytest

from support import FIXED, blamed, replace, write

pytestmark = pytest.mark.slow

RANKED = """
import os, time, pytest, torch, torch.distributed as dist
import toy

RANK = int(os.environ["RANK"])

@pytest.fixture(scope="module", autouse=True)
def group():
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()
"""


def suite(ws, body, start="import os, pytest, toy\n", **keys):
    write(ws.root, {"validation/toy/test_it.py": start + textwrap.dedent(body)})
    ws.add_table(pytest=["validation/toy/test_it.py"], **keys)
    return ws.run("validate").validation


def outcomes(validation):
    return {
        each["name"].partition("::")[2]: (each["before"], each["after"])
        for each in validation["tests"]
    }


def test_a_test_that_strands_the_other_ranks_does_not_cost_the_tests_after_it(ws):
    body = """
        @pytest.mark.parametrize("size", [1, 2])
        def test_one_rank_raises(size):
            if RANK == 1 and not toy.FIXED:
                raise ValueError(f"the bug, at {size}")
            dist.all_reduce(torch.ones(size))

        def test_sum():
            dist.all_reduce(total := torch.ones(1))
            assert total == 3

        def test_one_rank_dies():
            RANK == 2 and not toy.FIXED and os._exit(7)
            dist.barrier()

        @pytest.mark.xfail
        def test_known(): assert False

        @pytest.mark.xfail
        def test_lucky(): pass

        @pytest.mark.skip
        def test_skipped(): pass
    """
    validation = suite(ws, body, RANKED, ranks=3, fails_with="^ValueError: the bug")
    assert validation["verdict"] == "fixed"
    assert outcomes(validation) == {
        "test_one_rank_raises[1]": ("failed", "passed"),
        "test_one_rank_raises[2]": ("failed", "passed"),
        "test_sum": ("passed", "passed"),
        "test_one_rank_dies": ("failed", "passed"),
        "test_known": ("xfailed", "xfailed"),
        "test_lucky": ("xpassed", "xpassed"),
        "test_skipped": ("skipped", "skipped"),
    }
    before = validation["before"]
    assert blamed(before) == ("exception", [1], "ValueError: the bug, at 1")
    assert before["cause"]["waiting"] == [0, 2]
    assert [(len(each["tests"]), blamed(each)[:2]) for each in before["failures"]] == [
        (2, ("exception", [1])),
        (1, ("exit", [2])),
    ]
    description = ws.description()
    assert (
        "3 of 7 failed before (1 xfailed, 1 xpassed, 1 skipped), 4 of 7 pass after" in description
    )
    assert "- 2 tests fail on rank 1 with `ValueError: the bug, at 1`" in description
    assert "--nproc-per-node=3 -m pytest validation/toy/test_it.py" in description


def test_ranks_stop_together_and_need_not_collect_the_same_tests(ws):
    body = """
        @pytest.mark.parametrize("rank", [RANK])
        def test_first(rank):
            assert toy.FIXED or rank == 0
            if os.environ.get("STRANDS"):
                dist.barrier()

        def test_second(): dist.barrier()

        if RANK == 0:
            def test_third(): pass
    """
    ws.add_table("stops", pytest=["validation/toy/test_it.py", "-x"])
    ws.add_table("strands", pytest=["validation/toy/test_it.py"], env={"STRANDS": "1"})
    write(ws.root, {"validation/toy/test_it.py": RANKED + textwrap.dedent(body)})
    stops, strands = ws.ok("validate").row["validations"]
    assert stops["test_summary"] == "1 of 4 failed before (2 not run), all 4 pass after"
    assert outcomes(strands)["test_second"] == ("passed", "passed")


BUG = "def test_bug(): assert toy.FIXED, 'the bug'\n"
FINE = "def test_fine(): pass\n"


@pytest.mark.parametrize(
    ("body", "verdict", "reason"),
    [
        (BUG + "def test_other(): assert not toy.FIXED", "regressed", "test_other passed without"),
        (FINE + "@pytest.mark.skipif(toy.FIXED, reason='')\n" + BUG, "inconclusive", "skipped"),
        (FINE + "if not toy.FIXED:\n  " + BUG, "inconclusive", "gone after"),
        (FINE + "def test_bug(): toy.FIXED and pytest.xfail(); 1 / 0", "still-failing", "xfail"),
        (
            "def test_bug():\n  if os.environ['RANK'] == '1': toy.FIXED and pytest.skip(); 1 / 0",
            "inconclusive",
            "skipped",
        ),
        ("@pytest.mark.skipif(toy.FIXED, reason='')\n" + BUG, "inconclusive", "every test was"),
        ("", "inconclusive", "no test was collected"),
        ("assert toy.FIXED, 'at import'\n" + FINE, "inconclusive", "AssertionError: at import"),
    ],
)
def test_only_a_pass_is_a_fix(ws, body, verdict, reason):
    validation = suite(ws, body)
    assert validation["verdict"] == verdict
    assert reason in validation["reason"]


SUBTESTS = """
import unittest, toy

class T(unittest.TestCase):
    def check(self, skipped):
        for i in range(3):
            with self.subTest(i=i):
                if i == skipped:
                    self.skipTest("not this one")
                assert toy.FIXED or i != 1

    def test_hidden(self): self.check(1 if toy.FIXED else None)
    def test_mended(self): self.check(2)

if __name__ == "__main__":
    unittest.main()
"""


def test_a_subtest_or_a_file_that_is_skipped_is_recorded_and_is_no_fix(ws):
    skipped = "import pytest\npytest.importorskip('absent')"
    write(ws.root / "validation/toy", {"test_it.py": SUBTESTS, "test_not.py": skipped})
    ws.add_table("unittest", script="validation/toy/test_it.py", ranks=1)
    ws.add_table("pytest", pytest=["validation/toy"], ranks=1)
    for validation, files in zip(ws.run("validate").row["validations"], (0, 1), strict=True):
        changes = {each["name"][-11:]: each["change"] for each in validation["tests"]}
        assert (changes["test_hidden"], changes["test_mended"]) == ("hidden", "fixed")
        assert validation["verdict"] == "inconclusive"
        assert validation["test_summary"].endswith(f"pass after ({2 + files} skipped)")


def test_a_usage_error_of_pytest_is_put_in_words(ws):
    assert "pytest refused its arguments" in suite(ws, BUG, ranks=1, args=["--typo"])["reason"]


def test_tests_outside_pytests_root_keep_their_own_names(ws):
    files = {
        "a.py": "import os, toy\ndef test_it(): toy.FIXED or os._exit(3)",
        "b.py": "def test_it(): pass",
    }
    write(ws.root / "validation", files)
    ws.add_table(pytest=["--rootdir=.", "validation/a.py", "validation/b.py"], ranks=1)
    assert {each["name"]: each["change"] for each in ws.ok("validate").validation["tests"]} == {
        "validation/a.py::test_it": "fixed",
        "validation/b.py::test_it": "same",
    }


def test_fails_with_sees_a_tests_error_and_not_pytests_report(ws):
    body = "def test_bug():\n    print('the bug')\n    toy.FIXED or 1 / 0  # the bug"
    assert suite(ws, body, ranks=1, fails_with="the bug")["verdict"] == "inconclusive"


def test_a_proof_runs_the_patched_tests_unless_it_asks_for_each_sides_own(empty, upstream):
    old = "import toy\ndef test_old(): pass\n"
    upstream.commit({"tests/test_toy.py": old + "def test_wrong(): assert toy.mean(1, 1) == 2\n"})
    new = old + "def test_wrong(): pass\ndef test_new(): assert toy.FIXED\n"
    empty.start(upstream, ({"toy/__init__.py": FIXED, "tests/test_toy.py": new}, "Fix"))
    write(empty.root, {"tests/test_toy.py": "raise SystemExit('the workspace has one too')"})
    empty.add_table("own", pytest=["tests/test_toy.py"], ranks=1, tests_from_patch=False)
    empty.add_table("lent", pytest=["tests/"], ranks=1)
    own, lent = empty.ok("validate").row["validations"]
    assert outcomes(own)["test_new"] == (None, "passed")
    assert own["test_summary"] == "1 of 2 failed before, all 3 pass after"
    assert outcomes(lent) == {
        "test_old": ("passed", "passed"),
        "test_wrong": ("passed", "passed"),
        "test_new": ("failed", "passed"),
    }


def test_tests_that_start_their_own_ranks_run_once_and_are_blamed_by_those(ws):
    body = """
        import torch, torch.distributed as dist

        def work(rank, store, fault):
            dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)
            if rank == 2 and not toy.FIXED:
                if fault == "raises":
                    raise ValueError("the bug")
                dist.barrier()
            dist.all_reduce(torch.ones(1))
            dist.destroy_process_group()

        @pytest.mark.parametrize("fault", ["raises", "strays"])
        def test_it(tmp_path, fault):
            assert "RANK" not in os.environ
            arguments = (tmp_path / "store", fault)
            torch.multiprocessing.start_processes(work, arguments, 3, start_method="fork")
    """
    validation = suite(ws, body, once=True, ranks=3, fails_with="the bug")
    assert (validation["verdict"], len(validation["after"]["logs"])) == ("fixed", 1)
    assert [blamed(each) for each in validation["before"]["failures"]] == [
        ("exception", [2], "ValueError: the bug"),
        ("hang", [2], "hang: deadlock"),
    ]


def test_a_new_file_in_a_folder_of_tests_makes_the_evidence_stale(ws):
    write(ws.root, {"validation/toy/test_it.py": "import toy\n" + BUG})
    ws.add_table(pytest=["validation/toy"], ranks=1)
    ws.ok("run")
    write(ws.root, {"validation/toy/test_more.py": FINE})
    assert "the folder validation/toy/ changed" in ws.fails(1, "describe", "toy/fix")
    write(ws.root, {"validation/toy/test_more.py": None})
    for name in ("validation/conftest.py", "pytest.ini"):
        ws.ok("describe", "toy/fix")
        write(ws.root, {name: ""})
        assert name in ws.fails(1, "describe", "toy/fix")
        write(ws.root, {name: None})


def test_a_command_runs_on_each_rank_and_fails_with_sees_its_output(ws):
    train = """
        import os, toy, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 1 and not toy.FIXED:
            print("\\x1b[31mloss\\x1b[0m is nan")
            raise ArithmeticError
        dist.barrier()
        dist.destroy_process_group()
    """
    shell = 'python "$(dirname "$0")/train.py" || exit 3\n'
    write(ws.root / "validation/toy", {"train.py": textwrap.dedent(train), "run.sh": shell})
    ws.add_table(command=["sh", "validation/toy/run.sh"], fails_with="^loss is nan$")
    validation = ws.ok("run").validation
    assert blamed(validation["before"]) == ("exception", [1], "ArithmeticError")
    assert "--no-python sh validation/toy/run.sh" in ws.description()
    for name in ("run.sh", "train.py"):
        replace(ws.root / "validation/toy" / name, "\n", "\n\n")
        assert f"{name} changed" in ws.fails(1, "describe", "toy/fix")


@pytest.mark.parametrize(
    ("command", "keys", "verdict", "said"),
    [
        (["grep", "FIXED = True", "toy/__init__.py"], {}, "fixed", "no Python code"),
        (["grep", "True", "toy/__init__.py"], {"fails_with": "exit code"}, "inconclusive", "says"),
        (["no-such-program"], {}, "inconclusive", "cannot start no-such-program"),
    ],
)
def test_a_command_need_not_be_python(ws, command, keys, verdict, said):
    ws.add_table(command=command, once=True, **keys)
    validation = ws.run("validate").validation
    assert validation["verdict"] == verdict
    assert said in " ".join([validation["reason"], *validation["notes"]])


def test_tests_that_a_command_skips_are_noticed(ws):
    write(ws.root, {"validation/toy/test_it.py": "import pytest, toy\n@pytest.mark.skip\n" + BUG})
    command = ["python", "-m", "pytest", "validation/toy/test_it.py"]
    ws.add_table(command=command, once=True, role="guard")
    validation = ws.run("validate").validation
    assert validation["after"]["cause"]["kind"] == "no-test"
    assert "1 skipped" in Path(validation["after"]["logs"][0]).read_text()
