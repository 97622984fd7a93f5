"""What the warm parents import for the ranks, and keep from one validation to the next."""

import json
from pathlib import Path

import pytest

from support import Upstream, cache_entries, write

pytestmark = pytest.mark.slow
# Each dependency notes which process imported it, in a way that is itself harmless.
IMPORTER = "import os\nIMPORTER = int(os.readlink('/proc/self'))\n"
REPORTS = """
    import json
    notes = {n: vars(m).get("IMPORTER") for n, m in sys.modules.items() if n.startswith("dep_")}
    shared = {name: pid for name, pid in notes.items() if pid != os.getpid()}
    print(json.dumps(shared))
"""
UNFIT = {
    "dep_upstream": "import toy",
    "dep_by_name": "import importlib\nimportlib.import_module('toy')",
    "dep_rank": "RANK = os.environ['RANK']",
    "dep_all_variables": "VARIABLES = dict(os.environ)",
    "dep_temporary": "import tempfile\nFOLDER = tempfile.gettempdir()",
    "dep_folder": "FOLDER = os.path.abspath('.')",
    "dep_reads_tree": "README = open('README').read()",
    "dep_looks_in_tree": "HAS_README = os.path.exists('README')",
    "dep_arguments": "import sys\nIS_FAST = '--fast' in sys.argv",
    "dep_prints": "print('a warning that belongs in the log')",
    "dep_random": "import random\nNUMBER = random.random()",
    "dep_seeds": "import torch\ntorch.manual_seed(7)",
    "dep_thread": "import threading\n"
    "threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "dep_indirect": "import dep_rank",
}


@pytest.fixture
def start(empty, tmp_path, monkeypatch):
    """Make toy/fix from the library's source before and after, and some installed modules."""

    def start(before, after, **installed):
        site = tmp_path / "site-packages"
        write(site, {f"{name}.py": f"{IMPORTER}{body}\n" for name, body in installed.items()})
        monkeypatch.setenv("PYTHONPATH", str(site))
        upstream = Upstream(tmp_path / "toy", {"README": "toy\n", **before})
        empty.start(upstream, (after, "Fix it"))
        return empty

    return start


def library(imports, **more):
    return {"toy/__init__.py": f"{imports}\ndef fixed():\n    return {bool(more)}\n"}


def shared(validation):
    """For the last rank of the after side, the parent that imported each dependency."""
    return json.loads(Path(validation["after"]["logs"][-1]).read_text().splitlines()[-1])


def add_proof(ws, name="cpu", **keys):
    script = ws.add_validation(f"{REPORTS}    assert toy.fixed(), 'the bug'", name, **keys)
    lines = script.read_text().splitlines(keepends=True)
    lines.insert(0, lines.pop(2))  # the library first, as an import that is sure to run
    script.write_text("".join(lines))


def test_parents_import_only_what_is_alike_for_all_ranks_and_serve_every_validation(start):
    imports = f"import dep_plain, {', '.join(UNFIT)}, dep_last"
    installed = {**UNFIT, "dep_plain": "", "dep_inner": "", "dep_last": ""}
    installed["dep_last"] = "import inspect\nHERE = inspect.getframeinfo(inspect.currentframe())"
    installed["dep_upstream"] += ", dep_inner"
    ws = start(library(imports), library(imports, fixed=True), **installed)
    for name in ("first", "second"):
        add_proof(ws, name, fails_with="the bug")
    first, second = ws.ok("validate").row["validations"]
    assert sorted(shared(first)) == ["dep_inner", "dep_last", "dep_plain"]
    assert shared(second) == shared(first)
    assert "belongs in the log" in Path(second["before"]["logs"][0]).read_text()


CALLS = "import dep_a\ndef prepare():\n    {}\nprepare()\nimport dep_b"
STOPS = {
    "the patch adds an import": ("import dep_a, toy.part", "import dep_a, toy.part"),
    "a patched function runs": (CALLS.format("pass"), CALLS.format("return")),
    "a variable is set": ("import dep_a, os\nos.environ['MODE'] = 'x'\nimport dep_b",) * 2,
    "a function is replaced": ("import dep_a, torch\ntorch.eye = len\nimport dep_b",) * 2,
    "it reads its rank": ("import dep_a, os\nif os.environ['RANK']: import dep_b",) * 2,
}


@pytest.mark.parametrize("why", STOPS)
def test_parents_import_nothing_that_comes_after_a_possible_difference(start, why):
    old, new = STOPS[why]
    before, after = library(old), library(new, fixed=True)
    if "toy.part" in old:
        before["toy/part.py"], after["toy/part.py"] = "import dep_b\n", "import dep_b, dep_c\n"
    ws = start(before, after, dep_a="", dep_b="", dep_c="")
    add_proof(ws, ranks=1)
    assert list(shared(ws.ok("validate").validation)) == ["dep_a"]


def test_looking_ahead_takes_no_first_failure_away_from_the_before_side(start, tmp_path):
    cold = (
        f"import os\nif not os.path.exists({str(tmp_path / 'warm')!r}):\n"
        f"    os.mkdir({str(tmp_path / 'warm')!r})\n    raise OSError('cold cache')"
    )
    ws = start(library(cold), library(cold, fixed=True))
    ws.add_validation("", ranks=1, prelude="import toy")
    script = ws.root / "validation/toy/cpu.py"
    script.write_text("import toy\n")
    validation = ws.run("validate").validation
    assert (validation["verdict"], validation["before"]["status"]) == ("inconclusive", "failed")


def test_the_imports_of_a_test_file_are_shared_too_but_not_its_neighbours(start):
    test = (
        "import os, sys\nimport dep_a, dep_b, toy\n"
        "def test_it():\n"
        "    assert dep_a.IMPORTER != os.getpid() and dep_b.IS_THE_NEIGHBOUR\n"
        "    assert toy.fixed(), 'the bug'\n"
    )
    tests = {"tests/test_it.py": test, "tests/dep_b.py": "IS_THE_NEIGHBOUR = True\n"}
    ws = start({**library(""), **tests}, library("", fixed=True), dep_a="", dep_b="")
    ws.add_table(pytest=["tests/test_it.py"], ranks=1, fails_with="the bug")
    assert ws.ok("validate").validation["verdict"] == "fixed"


def test_bytecode_is_kept_by_content_and_checked(start):
    warns = {"toy/warns.py": "SAME = 1 is 1\n"}
    ws = start({**library("import toy.warns"), **warns}, library("import toy.warns", fixed=True))
    ws.add_validation("assert toy.fixed(), toy.fixed.__code__.co_filename", ranks=1)
    ws.ok("validate")
    kept = [path for path in cache_entries("imports") if not path.suffix]
    assert len(kept) == 2, "one for each version of the library, and none for the file that warns"
    kept[0].write_bytes(kept[0].read_bytes()[:32] + kept[1].read_bytes()[32:])
    validation = ws.ok("validate").validation
    assert "SyntaxWarning" in Path(validation["after"]["logs"][0]).read_text()
