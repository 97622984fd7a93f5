"""`validate --validation NAME`."""

import pytest

from support import replace

CHECK = ["grep", "-q", "FIXED = True", "toy/__init__.py"]


@pytest.fixture
def two(ws):
    ws.add_table("proof", command=CHECK, ranks=1)
    ws.add_table("guard", command=["test", "-f", "README"], ranks=1, role="guard")
    return ws


def test_an_unknown_name_runs_nothing(two):
    said = two.fails(2, "validate", "--validation", "proof", "--validation", "gaurd")
    assert said == "toy/fix has no validation 'gaurd'\nDid you mean 'guard'?"
    assert "--each" in two.fails(2, "validate", "--validation", "guard", "--each")
    assert two.records() == []


@pytest.mark.slow
def test_the_result_waits_for_the_validations_that_did_not_run(two):
    first = two.ok("validate", "--validation", "proof")
    assert (first.verdicts, first.row["result"]) == ({"proof": "fixed"}, None)
    assert first.row["others"] == [{"name": "guard", "verdict": None}]
    assert two.ok("status").row["result"] is None

    second = two.text("validate", "--validation", "guard")
    assert second.code == 0
    assert second.out.startswith("toy/fix: proven\n")
    assert "proof was not run: fixed earlier" in second.out
    assert [run["validation"] for run in two.records()] == ["proof", "guard"]


@pytest.mark.slow
def test_another_validations_failure_stays_in_the_result(two):
    replace(two.toml, '["test", "-f", "README"]', '["grep", "-q", "False", "toy/__init__.py"]')
    broken = two.run("validate", "--validation", "guard")
    assert (broken.code, broken.row["result"]) == (1, "failed")
    assert two.ok("validate", "--validation", "proof").row["result"] == "failed"
