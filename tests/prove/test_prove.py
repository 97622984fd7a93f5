"""`prove` from end to end, with real ranks."""

import re
from pathlib import Path

import pytest

from support import BROKEN, FIXED, Upstream, Workspace, git, replace, snapshot, write
from support.clones import Clone

pytestmark = pytest.mark.slow

OLD_TESTS = """
import toy

def test_one_value():
    assert toy.mean(3, 1) == 3

def test_broken_at_the_pin():
    assert toy.mean(0, 1) == 1, "an old failure"
"""
BUG_TEST = """
def test_mean():
    assert toy.mean(6, 2) == 3, f"wrong mean at {id(toy)} in {__file__}"
"""
MORE_TESTS = """
def test_zero():
    assert toy.mean(0, 2) == 0

def test_never():
    raise OSError(f"no data beside {__file__}")

def test_limit():
    assert toy.LIMIT == 3

import torch, unittest

class TestOnGpus(unittest.TestCase):
    @unittest.skipIf(torch.cuda.device_count() <= 3, "too small a machine")
    def test_sharded(self):
        assert toy.mean(torch.ones(1).cuda(), 2) == 0.5
"""


@pytest.fixture
def origin(tmp_path):
    return Upstream(
        tmp_path / "origin", {"toy/__init__.py": BROKEN, "tests/test_toy.py": OLD_TESTS}
    )


@pytest.fixture
def clone(origin, tmp_path):
    return Clone(origin, tmp_path / "src" / "toy")


def prove(ws, clone, *more):
    return ws.run("prove", "toy/fix", "--from", clone.path, *more)


def tables(ws):
    return {table.pop("name"): table for table in ws.settings()["validation"]}


def test_one_command_sorts_the_tests_and_proves_the_fix(clone, origin, tmp_path):
    tests = OLD_TESTS + BUG_TEST + MORE_TESTS
    clone.commit({"toy/__init__.py": FIXED + "LIMIT = 3\n", "tests/test_toy.py": tests}, "Divide")
    untouched = snapshot(clone.path)
    outcome = prove(Workspace(clone.path), clone)

    ws = Workspace(tmp_path / "src" / "upstreamer-workspace")
    assert f"made the workspace {ws.root}" in outcome.err
    assert snapshot(clone.path) == untouched
    assert (outcome.code, outcome.row["result"], outcome.row["starter"]) == (0, "proven", None)
    assert outcome.verdicts == {
        "proof": "fixed",
        "new": "holds",
        "guard": "holds",
        "cuda": "skipped",
    }
    assert ws.settings()["pin"]["commit"] == git(origin.path, "rev-parse", "main")

    written = tables(ws)
    names = {
        name: [test.partition("::")[2] for test in written[name]["pytest"]] for name in written
    }
    assert names == {
        "proof": ["test_mean"],
        "new": ["test_limit"],
        "guard": ["test_zero", "test_one_value"],
        "cuda": ["TestOnGpus::test_sharded"],
    }
    assert written["proof"]["fails_with"] == "AssertionError: wrong mean at.*in"
    assert (written["cuda"]["device"], written["cuda"]["ranks"]) == ("cuda", 4)
    assert {each["test"].partition("::")[2]: each["why"] for each in outcome.row["left_out"]} == {
        "test_never": "fails on both sides: OSError: no data beside tests/test_toy.py",
        "test_broken_at_the_pin": "fails at the pin: AssertionError: an old failure",
    }
    assert "#   tests/test_toy.py::test_never fails on both sides" in ws.toml.read_text()
    assert not any(str(tmp_path).encode() in data for data in snapshot(ws.series).values())
    description = Path(outcome.row["description"]).read_text()
    assert "wrong mean" in description
    assert "`test_never` too, which did not pass here" in description
    assert Workspace(clone.path).ok("status").row["result"] == "proven"


def test_a_second_run_follows_the_branch_and_keeps_the_users_edits(empty, clone, origin):
    clone.commit({"toy/__init__.py": FIXED, "tests/test_toy.py": OLD_TESTS + BUG_TEST}, "Divide")
    assert prove(empty, clone).verdicts == {"proof": "fixed", "guard": "holds"}
    text = empty.toml.read_text()
    text = re.sub(r"fails_with = .*", 'fails_with = "wrong mean"  # mine\ntimeout = 99', text)
    empty.toml.write_text(re.sub(r'(?s)\[\[validation]]\n[^[]*name = "guard".*?\n\n', "", text))
    write(empty.series, {"description.md": "My prose."})

    newer = origin.commit({"README": "newer\n"})
    git(clone.path, "pull", "-q", "--rebase", "origin", "main")
    replace(clone.path / "tests/test_toy.py", "def test_mean", "def test_halves")
    git(clone.path, "commit", "-q", "--amend", "-am", "Divide by the size")
    assert prove(empty, clone).verdicts == {"proof": "fixed"}

    assert empty.settings()["pin"]["commit"] == newer
    assert [path.name for path in empty.series.glob("0*")] == ["0001-divide-by-the-size.patch"]
    assert tables(empty)["proof"] == {
        "pytest": ["tests/test_toy.py::test_halves"],
        "fails_with": "wrong mean",
        "timeout": 99,
        "once": True,
        "ranks": 1,
    }
    text = empty.toml.read_text()
    assert [text.count(words) for words in ("# mine", "# Left out:", "# These tests fail")] == [
        1
    ] * 3
    assert (empty.series / "description.md").read_text() == "My prose."
    assert not list(empty.series.glob("replaced-*"))


def test_a_fix_with_no_test_gets_a_guard_and_a_starter_that_can_prove_it(empty, clone):
    clone.commit({"toy/__init__.py": FIXED}, "Divide")
    outcome = prove(empty, clone)
    assert (outcome.code, outcome.row["result"]) == (4, "unproven")
    assert outcome.verdicts == {"guard": "holds"}
    assert Path(outcome.row["description"]).exists()

    starter = Path(outcome.row["starter"])
    check = "assert toy.mean(6, 2) == 3"
    starter.write_text(re.sub("raise NotImplementedError.*", check, starter.read_text()))
    head, heading, table = empty.toml.read_text().partition("# [[validation]]")
    empty.toml.write_text(head + (heading + table).replace("# ", ""))
    again = prove(empty, clone)
    assert again.verdicts == {"guard": "holds", "script": "fixed"}
    assert again.row["starter"] is None
    assert check in starter.read_text()


def test_a_fix_that_breaks_an_existing_test_fails(empty, clone):
    wrong = FIXED.replace("total / size", "total / 2")
    clone.commit({"toy/__init__.py": wrong, "tests/test_toy.py": OLD_TESTS + BUG_TEST}, "Halve")
    outcome = prove(empty, clone)
    assert (outcome.code, outcome.verdicts) == (1, {"proof": "fixed", "guard": "regressed"})


FAILS_ON_SOME_RUNS = """
def test_racy():
    with open({counter!r}, "a") as counter:
        counter.write("x")
        assert counter.tell() not in {runs}, "bad luck"
"""


# The survey is run 1, the guard's sides are runs 2 and 3, and runs 4 to 8 repeat it at the pin.
@pytest.mark.parametrize(
    ("runs", "verdict"), [([2], "holds"), ([3, 6], "holds"), ([3, 4, 5, 6, 7, 8], "regressed")]
)
def test_a_guard_loses_a_test_only_if_it_fails_at_random_at_the_pin(empty, tmp_path, runs, verdict):
    racy = FAILS_ON_SOME_RUNS.format(counter=str(tmp_path / "counter"), runs=runs)
    files = {"toy/__init__.py": BROKEN, "tests/test_toy.py": OLD_TESTS + racy}
    clone = Clone(Upstream(tmp_path / "origin", files), tmp_path / "toy")
    clone.commit({"toy/__init__.py": FIXED}, "Divide")
    outcome = prove(empty, clone)
    assert outcome.verdicts == {"guard": verdict}
    listed = "test_racy fails in some runs at the pin: AssertionError: bad luck"
    assert (listed in empty.toml.read_text()) == (verdict == "holds")


SPAWNS = """
import torch.distributed as dist, torch.multiprocessing, toy

def work(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)
    dist.barrier()
    assert rank != 2 or toy.FIXED, "only here"

def test_spawns(tmp_path):
    torch.multiprocessing.start_processes(work, (tmp_path / "store",), 3, start_method="fork")
"""
EXPECTS_TORCHRUN = """
import os, toy

def test_launched():
    size = int(os.environ.get("WORLD_SIZE", 1))
    assert toy.mean(size, size) == 1, "not on one rank"
"""


def test_ranks_come_from_what_the_tests_do(empty, clone):
    tests = {"tests/test_spawns.py": SPAWNS, "tests/test_launched.py": EXPECTS_TORCHRUN}
    clone.commit({"toy/__init__.py": FIXED, **tests}, "Divide")
    outcome = prove(empty, clone, "--budget", "0")
    assert outcome.verdicts == {"proof-2-ranks": "fixed", "proof": "fixed"}
    written = tables(empty)
    assert (written["proof"]["once"], written["proof"]["ranks"]) == (True, 3)
    assert written["proof"]["fails_with"] == "AssertionError: only here"
    assert (written["proof-2-ranks"].get("once"), written["proof-2-ranks"]["ranks"]) == (None, 2)


def test_a_file_that_cannot_be_imported_before_is_sorted_by_whose_fault_that_is(empty, tmp_path):
    files = {"src/toy/__init__.py": "", "src/toy/cycle.py": "import toy\ntoy.missing\n"}
    clone = Clone(Upstream(tmp_path / "origin", files), tmp_path / "toy")
    changed = {
        "src/toy/cycle.py": "VALUE = 1\n",
        "src/toy/extra.py": "VALUE = 2\n",
        "tests/test_cycle.py": "import toy.cycle\ndef test_it(): assert toy.cycle.VALUE\n",
        "tests/test_extra.py": "from toy.extra import VALUE\ndef test_it(): assert VALUE\n",
    }
    clone.commit(changed, "Mend the import")
    assert prove(empty, clone).verdicts == {"proof": "fixed", "new": "holds"}
    assert tables(empty)["new"]["pytest"] == ["tests/test_extra.py::test_it"]


def test_with_no_test_at_all_the_changed_modules_must_still_import(empty, upstream, tmp_path):
    clone = Clone(upstream, tmp_path / "toy")
    clone.commit({"toy/__init__.py": FIXED + "oops\n"}, "Divide")
    assert prove(empty, clone).verdicts == {"imports": "regressed"}


def test_a_module_that_the_patches_make_importable_is_its_own_proof(empty, tmp_path):
    upstream = Upstream(tmp_path / "origin", {"toy/__init__.py": "import an_optional_package\n"})
    clone = Clone(upstream, tmp_path / "toy")
    clone.commit({"toy/__init__.py": FIXED}, "Do without it")
    assert prove(empty, clone).verdicts == {"imports": "fixed"}


def test_missing_modules_are_named_at_once_and_the_line_to_add_mends_that(empty, clone, index):
    tests = "import first_absent, second_absent, toy\n" + BUG_TEST
    clone.commit({"toy/__init__.py": FIXED, "tests/test_new.py": tests}, "Divide")
    outcome = prove(empty, clone, "--budget", "0")
    assert outcome.verdicts == {"proof": "inconclusive"}
    assert "after," not in outcome.err, "a side that cannot count must not cost the other's run"
    reason = empty.run("status").validation["reason"]
    assert "lacks the modules first_absent, second_absent" in reason

    for name in ("first_absent", "second_absent"):
        index.wheel(name, "1.0", {f"{name}.py": ""})
    empty.toml.write_text(f"{reason.splitlines()[-1]}\n{empty.toml.read_text()}")
    assert prove(empty, clone, "--budget", "0").verdicts == {"proof": "fixed"}
    assert tables(empty)["proof"].keys() == {"pytest", "fails_with", "once", "ranks"}


def test_requirements_come_from_the_pin_and_a_failed_installation_shows_in_status(
    empty, origin, index, tmp_path
):
    index.wheel("helper", "1.0", {"helper.py": ""})
    origin.commit({"requirements.txt": "helper\n"})
    clone = Clone(origin, tmp_path / "toy")
    clone.commit({"toy/__init__.py": FIXED, "test_new.py": "import helper, toy" + BUG_TEST}, "Fix")
    assert prove(empty, clone, "--budget", "0").verdicts == {"proof": "fixed"}
    assert empty.settings()["requirements"] == ["requirements.txt"]

    replace(empty.toml, '["requirements.txt"]', '["requirements.txt", "nowhere"]')
    assert "nowhere" in empty.fails(4, "prove", "toy/fix", "--from", clone.path)
    assert "the environment cannot run" in empty.run("status").validation["reason"]


def test_new_tests_alone_are_a_guard_and_never_a_proof(empty, clone):
    passes = "def test_zero(): assert toy.mean(0, 2) == 0\n"
    clone.commit({"tests/test_toy.py": OLD_TESTS + passes, "test_new.py": "import toy\n" + passes})
    outcome = prove(empty, clone)
    assert (outcome.row["result"], outcome.verdicts) == ("unproven", {"guard": "holds"})
    assert outcome.validation["test_summary"] == "all 3 passed before, all 3 pass after"
