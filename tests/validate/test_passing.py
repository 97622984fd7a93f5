"""Exit code 0 is not enough for a side to pass."""

import sys

import pytest

from support import BROKEN, FIXED, Upstream, blamed, write

pytestmark = pytest.mark.slow

# The patched library crashes, which each program below conceals in its own way.
CRASH = "import toy\ndef work():\n    assert not toy.FIXED, 'crashed'\n"
JOINS = """
import multiprocessing
def start():
    child = multiprocessing.get_context({!r}).Process(target=work)
    child.start()
    child.join()
    return child
"""
MAIN = "if __name__ == '__main__':\n    start()\n"
THREAD = "import threading\nthread = threading.Thread(target=work)\nthread.start()\nthread.join()\n"
CHILD = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', {!r}])\n"


def guard(ws, source, **keys):
    write(ws.root, {"validation/test_it.py": CRASH + source})
    if not {"command", "pytest"} & set(keys):
        keys["script"] = "validation/test_it.py"
    ws.add_table(**{"role": "guard", "ranks": 1, **keys})
    return ws.run("validate").validation


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (JOINS.format("fork") + MAIN, {"once": True}),
        (JOINS.format("spawn") + MAIN, {"once": True}),
        (THREAD, {}),
        ("work()", {"command": ["sh", "-c", 'python "$0" | tee log', "validation/test_it.py"]}),
        (
            JOINS.format("fork") + "def test_it():\n    start()\n",
            {"once": True, "pytest": ["validation/test_it.py"]},
        ),
    ],
)
def test_a_ranks_uncaught_exception_fails_the_side(ws, source, keys):
    validation = guard(ws, source, **keys)
    assert validation["verdict"] == "regressed"
    assert validation["after"]["cause"]["message"].startswith("AssertionError: crashed")


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (JOINS.format("fork") + MAIN, {"once": True, "expects_crash": "crashed$"}),
        (JOINS.format("fork") + MAIN, {}),  # the launched process is the rank, and this its helper
        (CHILD.format("import not_installed"), {"once": True}),
        (
            JOINS.format("fork") + "def test_it():\n    assert start().exitcode == toy.FIXED\n",
            {"once": True, "pytest": ["validation/test_it.py"]},
        ),
    ],
)
def test_a_crash_that_is_expected_or_is_no_ranks_does_not(ws, source, keys):
    assert guard(ws, source, **keys)["verdict"] == "holds"


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("1 / 0", "exception", "ZeroDivisionError: division by zero"),
        ("os._exit(3)", "exit", "exit code 3"),
    ],
)
def test_a_concealed_crash_can_be_the_bug_and_names_its_rank(ws, fault, kind, message):
    source = f"""
import multiprocessing, os, tempfile, toy, torch.distributed as dist
def work(rank):
    store = "file://" + tempfile.gettempdir() + "/store"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    dist.barrier()
    if rank == 1 and not toy.FIXED:
        {fault}
    dist.barrier()
    dist.destroy_process_group()
ranks = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in range(2)]
[rank.start() for rank in ranks], [rank.join() for rank in ranks]
"""
    write(ws.root, {"validation/it.py": source})
    ws.add_table(script="validation/it.py", once=True)
    validation = ws.run("validate").validation
    assert blamed(validation["before"]) == (kind, [1], message)
    assert validation["verdict"] == "fixed"


@pytest.fixture
def series(empty, tmp_path):
    """Makes toy/fix from the upstream's files and the patched ones."""

    def make(before, after):
        files = {"toy/__init__.py": BROKEN, **before}
        empty.start(Upstream(tmp_path / "up", files), (after, "Fix it"))
        return empty

    return make


SKIPS = """
    try:
        import toy.extra
    except ImportError:
        sys.exit(0)
    assert toy.extra.X, "the bug"
"""


@pytest.mark.parametrize(
    ("before", "keys", "verdict"),
    [("X = 0\n", {}, "still-failing"), ("import absent\n", {"role": "guard"}, "inconclusive")],
)
def test_a_patched_module_that_fails_to_import_is_no_pass(series, before, keys, verdict):
    ws = series({"toy/extra.py": before}, {"toy/extra.py": "import absent\nX = 1\n"})
    validation = ws.validate(SKIPS, **keys).validation
    cause = validation["after"]["cause"]
    assert validation["verdict"] == verdict
    assert "No module named 'absent'" in cause["message"]
    assert "toy.extra failed to import" in cause["message"] + cause["detail"]


@pytest.mark.parametrize(
    "how", ["a shell", "an environment of its own", "the tree's sitecustomize"]
)
def test_no_side_counts_that_ran_another_copy(series, tmp_path, how):
    site = {"sitecustomize.py": ""} if how == "the tree's sitecustomize" else {}
    ws = series(site, {"toy/__init__.py": FIXED})
    write(other := tmp_path / "other", {"toy/__init__.py": FIXED})
    if how == "a shell":
        keys = {"command": ["sh", "-c", f"cd /; PYTHONPATH='{other}' python -c 'import toy'"]}
        validation = guard(ws, "", **keys)
    else:
        env = "None" if site else "{}"
        start = (
            f"subprocess.run([sys.executable, '-c', 'import toy'], cwd={str(other)!r}, env={env})"
        )
        validation = guard(ws, f"import subprocess, sys\n{start}")
    assert (validation["verdict"], validation["before"]["cause"]["kind"]) == (
        "inconclusive",
        "import",
    )


def test_a_python_that_cannot_be_watched_counts_if_it_reads_the_tree(ws):
    ws.add_table(command=[sys.executable, "-E", "-c", "import toy; assert toy.FIXED"], ranks=1)
    assert ws.run("validate").validation["verdict"] == "fixed"
    assert "built or loaded" not in ws.description()


def test_a_python_that_cannot_be_watched_does_not_pass_with_a_traceback(ws):
    command = ["sh", "-c", 'PYTHONPATH=. python "$0" | cat', "validation/test_it.py"]
    validation = guard(ws, "work()", command=command)
    assert (validation["before"]["status"], validation["after"]["status"]) == ("passed", "error")
    assert "printed a traceback and exited with 0" in validation["reason"]


KEPT = "import pytest, toy\ndef test_kept():\n    pass\n"
OLD = "def test_old():\n    pass\n"


@pytest.mark.parametrize(
    "test",
    [
        KEPT + "@pytest.mark.skipif(toy.FIXED, reason='no')\n" + OLD,
        KEPT + "if not toy.FIXED:\n    def test_old():\n        pass\n",
        "import pytest, toy\nif toy.FIXED:\n    pytest.skip(allow_module_level=True)\n" + OLD,
    ],
)
def test_a_test_that_vanishes_or_skips_is_a_regression(series, test):
    ws = series(
        {"tests/test_it.py": test}, {"toy/__init__.py": FIXED, "tests/test_it.py": test + "\n"}
    )
    ws.add_table(pytest=["tests"], role="guard", ranks=1)
    validation = ws.run("validate").validation
    assert validation["verdict"] == "regressed"
    assert "test_it.py::test_old passed without the patches, and is gone" in validation["reason"]


def test_tests_that_the_patches_delete_are_no_regression_and_are_named(series):
    proof = "def test_fix():\n    assert toy.FIXED, 'the bug'\n"
    ws = series(
        {"tests/test_it.py": KEPT + OLD, "tests/test_gone.py": OLD},
        {"toy/__init__.py": FIXED, "tests/test_it.py": KEPT + proof, "tests/test_gone.py": None},
    )
    ws.add_table("guard", pytest=["tests"], role="guard", ranks=1)
    ws.add_table("proof", pytest=["tests"], fails_with="the bug", ranks=1)
    outcome = ws.ok("validate")
    assert outcome.verdicts == {"guard": "holds", "proof": "fixed"}
    for validation in outcome.row["validations"]:
        gone = ["tests/test_gone.py::test_old", "tests/test_it.py::test_old"]
        assert validation["deleted_tests"] == gone
    text = ws.description()
    assert text.count("deletes or renames `tests/test_gone.py::test_old`") == 2
    assert text.count("had the patched version of `tests/test_it.py`") == 1


STRICT, LOOSE = (
    f"import toy\ndef test_it():\n    assert toy.FIXED{more}\n" for more in ("", " or 1")
)


@pytest.mark.parametrize(
    ("more", "keys", "verdict"),
    [
        ({"toy/__init__.py": "# A comment.\n" + BROKEN}, {}, "not-reproduced"),
        ({"toy/__init__.py": "# A comment.\n" + BROKEN}, {"tests_from_patch": False}, "fixed"),
        ({"README.md": "Words.\n"}, {}, "fixed"),
    ],
)
def test_a_proof_runs_the_patched_test_on_both_sides_if_the_library_changes(
    series, more, keys, verdict
):
    ws = series({"tests/test_it.py": STRICT}, {"tests/test_it.py": LOOSE, **more})
    ws.add_table(pytest=["tests/test_it.py"], ranks=1, **keys)
    assert ws.run("validate").validation["verdict"] == verdict
    assert ("each ran their own version" in ws.description()) == bool(keys)


def test_the_description_names_the_source_that_nothing_built_or_loaded(series):
    changed = ("csrc/built.c", "csrc/kernel.cu", "csrc/read.cpp", "toy/unused.py", "notes.txt")
    ws = series({}, {"toy/__init__.py": FIXED, **dict.fromkeys(changed, "\n")})
    body = "toy.FIXED and (open('csrc/read.cpp'), open('toy/unused.py'))\nassert toy.FIXED"
    ws.validate(body, ranks=1, build="test ! -d csrc || cc -c csrc/built.c")
    assert "No validation built or loaded `csrc/kernel.cu`, `toy/unused.py`," in ws.description()
