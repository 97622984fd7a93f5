"""`combine --validate`, on real ranks."""

from pathlib import Path

import pytest

from support import Upstream, git
from support.combining import add_check, add_series

pytestmark = pytest.mark.slow
FLAGS = {f"toy/{name}.py": "ON = False\n" for name in "abc"}
READ = "from toy import a, b, c\n"


@pytest.fixture
def flags(tmp_path):
    return Upstream(tmp_path / "flags", {"toy/__init__.py": "", **FLAGS})


@pytest.fixture
def three(empty, flags):
    """The series toy/a, toy/b and toy/c each set the flag of that name."""
    empty.ok("add", "toy", "--git", flags.path)
    for name in "abc":
        add_series(empty, name, {f"toy/{name}.py": "ON = True\n"})
    return empty


def test_validations_run_on_the_combined_tree_and_leave_no_evidence(three, flags, tmp_path):
    add_check(
        three, "a", READ + "import toy.stand_in\nassert a.ON and c.ON, 'off'", fails_with="off"
    )
    setup = tmp_path / "setup.diff"
    setup.write_text("--- /dev/null\n+++ b/toy/stand_in.py\n@@ -0,0 +1 @@\n+pass\n")
    three.ok("import", "toy/a", setup, "--setup", "cpu")
    add_check(three, "c", READ + "assert c.ON and a.ON, 'off'", fails_with="off")
    flags.commit({"toy/c.py": "ON = True\n"})
    before = three.stored(), three.ok("status").json

    args = ("--onto", "main", "--validate", "--branch", "team", "--into", flags.path)
    rows = three.ok("combine", "toy/a", "toy/c", *args).rows
    found = [(row["outcome"], row["result"]) for row in rows.values()]
    assert found == [("clean", "proven"), ("landed", "proven")]
    assert git(flags.path, "diff", "--name-only", "main", "team") == "toy/a.py"
    assert (three.stored(), three.ok("status").json) == before


@pytest.mark.parametrize(
    ("condition", "broken_by", "finding"),
    [
        ("not c.ON", ["toy/c"], "broken by toy/c"),
        ("not (b.ON and c.ON)", ["toy/b", "toy/c"], "together"),
        ("False", [], "without the other series either"),
    ],
)
def test_only_a_series_that_breaks_another_is_named(three, condition, broken_by, finding):
    add_check(three, "a", READ + f"assert a.ON and {condition}")
    outcome = three.run("combine", "toy", "--validate", "--wheel", "dist")
    row = outcome.rows["toy/a"]
    assert (outcome.code, row["result"], row["broken_by"]) == (1, "failed", broken_by)
    assert finding in row["validations"][0]["finding"]
    assert outcome.json["wheel"] is None
    assert not Path("dist").exists()
