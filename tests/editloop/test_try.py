"""`try`: which files run, what the ranks get, and what counts as a pass."""

import os

import pytest

from support import BROKEN, FIXED, GLOO, Workspace, blamed, git, replace, write
from support.editloop import IS_FIXED, everything_in, run_in

slow = pytest.mark.slow
TESTS = """\
import toy

def test_mean():
    open("litter", "x").close()
    assert toy.mean(4, 2) == 2, "wrong mean"

def test_other():
    print("other ran")
"""
COLLECTS = """\
import multiprocessing, os, weakref, toy

LEFT_OPEN = open(os.environ["LEFT_OPEN"], "a")
LEFT_OPEN.write("imported ")

class Loop:
    def __init__(self):
        self.loop = self

def test_here():
    garbage = weakref.ref(Loop())
    kept = [[] for _ in range(100_000)]
    assert garbage() is None

def test_in_a_child():
    child = multiprocessing.get_context("spawn").Process(target=test_here)
    child.start(), child.join()
    assert child.exitcode == 0
"""


@pytest.fixture
def clone(upstream, tmp_path):
    """The user's own, on a branch called `fix` that has no commit yet."""
    git(tmp_path, "clone", "-q", upstream.path, "clone")
    git(tmp_path / "clone", "switch", "-q", "-c", "fix")
    return tmp_path / "clone"


def outcomes(outcome):
    return {test["name"].partition("::")[2]: test["outcome"] for test in outcome.row["tests"]}


@slow
def test_uncommitted_edits_run_on_every_rank_and_nothing_is_stored(ws):
    ws.add_validation("print('rank', RANK, 'has', toy.WORD, sys.argv[1:]); assert toy.FIXED")
    ws.ok("apply", "toy/fix")
    write(
        ws.checkout,
        {"toy/words.py": "WORD = 'one'", "toy/__init__.py": FIXED + "from .words import *"},
    )
    first = run_in(ws.checkout / "toy", "try", "--", "--steps", "3")
    assert first.code == 0, first.out
    for rank in (0, 1):
        assert f"[rank {rank}] rank {rank} has one ['--steps', '3']\n" in first.out

    write(ws.checkout, {"toy/words.py": "WORD = 1 / 0"})  # of the same size
    second = ws.run("try")
    assert (second.code, second.row["status"]) == (1, "failed")
    assert blamed(second.row) == ("exception", [0, 1], "ZeroDivisionError: division by zero")
    assert f'File "{ws.checkout}/toy/words.py"' in second.err
    assert ws.records() == []


@slow
def test_a_clones_new_test_fails_before_and_passes_after_and_the_clone_is_only_read(started, clone):
    started.add_table(pytest=["tests"], ranks=1, fails_with="wrong mean")
    write(clone, {"tests/test_toy.py": TESTS})
    os.utime(clone / "README")  # which would make `git status` write the index
    unfixed = started.run("try", "--before", "--from", clone)
    assert (unfixed.code, unfixed.row["as_declared"]) == (1, True)

    write(clone, {"toy/__init__.py": FIXED})
    untouched = everything_in(clone)
    assert outcomes(started.run("try", "--before", "--from", clone))["test_mean"] == "failed"
    assert started.ok("try", "--from", clone).row["source"] == str(clone)
    assert started.ok("try", "--from", clone).row["status"] == "passed"  # so the litter is gone
    assert everything_in(clone) == untouched


@slow
@pytest.mark.parametrize(
    ("added", "expected"),
    [
        (["-k", "other"], {"test_other": "passed"}),
        (["test_toy.py::test_other"], {"test_other": "passed"}),
        (["--ignore", "toy"], {"test_mean": "failed"}),
    ],
)
def test_named_tests_replace_the_validations_own(started, clone, monkeypatch, added, expected):
    started.add_table(pytest=["tests/test_toy.py", "-k", "mean"], ranks=1)
    write(clone, {"tests/test_toy.py": TESTS})
    monkeypatch.chdir(clone / "tests")
    assert outcomes(started.run("try", "--from", ".", "--", *added)) == expected


@slow
def test_a_series_with_no_validation_runs_the_named_tests(started, clone):
    assert "name tests for pytest" in started.fails(2, "try")
    write(clone, {"tests/test_toy.py": TESTS, "toy/__init__.py": FIXED})
    assert "other ran" in started.ok("try", "--from", clone, "--", clone / "tests").err


@slow
def test_a_crash_behind_exit_code_0_fails(ws):
    write(ws.root, {"validation/crash.py": f"{GLOO}\nassert dist.get_rank() == 0, 'crashed'"})
    ws.add_table(command=["sh", "-c", 'python "$0" | cat', "validation/crash.py"])
    outcome = ws.run("try")
    assert (outcome.code, blamed(outcome.row)) == (1, ("exception", [1], "AssertionError: crashed"))


@slow
def test_another_copy_of_the_library_is_an_error_and_gets_no_bytecode(ws, clone):
    write(ws.root, {"validation/toy/helper.py": ""})
    ws.add_validation("pass", prelude=f"sys.path.insert(0, {str(clone)!r}); import toy, helper")
    outcome = ws.run("try")
    assert (outcome.code, outcome.row["status"], outcome.row["cause"]["kind"]) == (
        1,
        "error",
        "import",
    )
    assert [*clone.rglob("__pycache__"), *ws.root.rglob("__pycache__")] == []


@slow
def test_every_missing_module_is_named_at_once(ws):
    ws.add_validation(prelude="import toy, absent_one, absent_two", ranks=1)
    outcome = ws.text("try")
    assert outcome.code == 1
    assert 'requirements = ["absent-one", "absent-two"]' in outcome.out


@slow
def test_tests_and_their_children_collect_garbage_and_flush_files_as_ever(ws, tmp_path):
    env = {"LEFT_OPEN": str(tmp_path / "left open")}
    write(ws.root, {"validation/test_garbage.py": COLLECTS})
    ws.add_table(pytest=["validation/test_garbage.py"], once=True, env=env)
    assert outcomes(ws.ok("try")) == {"test_here": "passed", "test_in_a_child": "passed"}
    assert (tmp_path / "left open").read_text() == "imported imported "


@slow
def test_a_deadlock_is_ended_and_blamed(ws):
    ws.add_validation("dist.recv(torch.ones(1), 1 - RANK)", prelude=GLOO)
    outcome = ws.text("try")
    assert outcome.code == 1
    assert "[rank 1] [upstreamer: stopped this rank here" in outcome.out
    assert "hang: deadlock" in outcome.out


@slow
def test_repeats_start_from_a_clean_tree_and_stop_at_the_first_failure(ws):
    check = 'test ! -e litter && touch litter && test "$UPSTREAMER_SEED" != 12'
    ws.add_table(command=["sh", "-c", check], ranks=1, once=True)
    outcome = ws.run("try", "--seed", 10, "--repeat", 5)
    assert (outcome.row["status"], outcome.row["seed"]) == ("failed", 12)
    assert "run 4 of 5" not in outcome.err
    assert not ws.root.joinpath(".upstreamer/edits").exists()


@slow
def test_a_validation_that_can_run_here_is_the_default(ws):
    ws.add_table("gpu", command=IS_FIXED, device="cuda", ranks=64)
    ws.add_table("guard", command=["false"], role="guard")
    ws.add_table("cpu", command=IS_FIXED, ranks=1, once=True)
    assert ws.ok("try").row["validation"] == "cpu"
    skipped = ws.run("try", "--validation", "gpu")
    assert (skipped.code, skipped.row["status"]) == (1, "skipped")
    assert "needs 64 CUDA devices" in skipped.row["cause"]["message"]


def test_a_failed_build_is_the_cause(ws):
    ws.add_table(command=IS_FIXED, build="echo 'error: no compiler'; false")
    outcome = ws.run("try")
    assert (outcome.code, outcome.row["status"]) == (1, "error")
    assert blamed(outcome.row) == (
        "build",
        [],
        "the build failed with exit code 1: error: no compiler",
    )


def test_bad_input_is_named(ws, tmp_path):
    ws.add_table(command=IS_FIXED)
    other = tmp_path / "other"
    git(tmp_path, "init", "-q", other)
    assert "Did you mean 'cpu'?" in ws.fails(2, "try", "--validation", "cpus")
    assert "the last one is 1" in ws.fails(2, "try", "--rank", 2)
    assert "after `--`" in ws.fails(2, "try", "-k", "mean")
    assert "is not a folder" in ws.fails(2, "try", "--from", "nowhere")
    assert "not in the work tree of a git clone" in ws.fails(2, "try", "--from", tmp_path / "home")
    assert "none of the source files of toy" in ws.fails(2, "try", "--from", other)
    ws.ok("new", "toy/other", "--pin", "main")
    assert ws.fails(2, "try") == "name the series\nSeries: toy/fix, toy/other."


def shown(folder, *args, path="toy/__init__.py"):
    outcome = run_in(folder, "shell", *args, "--", "cat", path)
    assert outcome.code == 0, outcome.err
    return outcome.out


@slow
def test_inside_a_clone_the_branch_names_the_series(upstream, clone, tmp_path):
    beside = Workspace(tmp_path / "upstreamer-workspace")
    beside.ok("init")
    beside.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    beside.start(upstream, ({"toy/__init__.py": "OTHER"}, "Other"), name="toy/other")
    write(clone, {"toy/__init__.py": "EDITED"})
    assert shown(clone / "toy") == shown(tmp_path / "home", "--from", clone) == "EDITED"
    assert shown(clone, "toy/other") == "OTHER"


@slow
def test_a_checkout_that_is_only_out_of_date_yields_to_the_patch_files(ws):
    ws.ok("apply", "toy/fix")
    replace(next(ws.series.glob("*.patch")), "+FIXED = True", "+FIXED = 1")
    assert shown(ws.root).startswith("FIXED = 1\n")
    assert shown(ws.root, "--before") == BROKEN


@slow
def test_setup_patches_reach_both_sides_of_the_working_files(ws, upstream):
    patch = upstream.patch(({"README": "ready\n"}, "Get ready"))
    write(ws.series, {"setup/0001-ready.patch": patch.read_text()})
    ws.add_table(command=IS_FIXED, setup=["setup/0001-ready.patch"])
    ws.ok("apply", "toy/fix")
    write(ws.checkout, {"toy/more.py": ""})
    assert shown(ws.root, path="README") == shown(ws.root, "--before", path="README") == "ready\n"
    write(ws.checkout, {"README": "mine\n"})
    outcome = ws.run("try")
    assert (outcome.code, outcome.row["cause"]["kind"]) == (1, "setup")


@slow
def test_a_build_runs_again_after_an_edit_and_keeps_what_it_made(ws):
    ws.add_table(command=IS_FIXED, build="cat README >> built")
    ws.ok("apply", "toy/fix")
    assert [shown(ws.root, path="built") for _ in range(2)] == ["toy\n", "toy\n"]
    write(ws.checkout, {"README": "edited\n"})
    assert shown(ws.root, path="built") == "toy\nedited\n"


@slow
def test_a_clone_is_laid_over_a_release_or_an_installed_package(empty, index, upstream, clone):
    index.wheel("toy", "1.0", {"toy/__init__.py": BROKEN, "toy/native.so": "compiled"})
    empty.ok("add", "toy", "--pypi", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "pypi:1.0")
    empty.ok("new", "toy/over", "--pin", "main")
    with (empty.root / "patches/toy/over/series.toml").open("a") as file:
        file.write('[[validation]]\nname = "cpu"\nranks = 1\ncommand = ["true"]\n')
        file.write('overlay = true\nrequirements = ["toy==1.0"]\n')
    for series in ("toy/fix", "toy/over"):
        for text in ("one", "two"):
            write(clone, {"toy/__init__.py": text})
            both = ("cat", "toy/native.so", "toy/__init__.py")
            outcome = run_in(empty.root, "shell", series, "--from", clone, "--", *both)
            assert outcome.out == f"compiled{text}", outcome.err
