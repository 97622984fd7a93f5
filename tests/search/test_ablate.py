"""Which hunks a proof needs, and whether the guards hold after each patch."""

import pytest

from support import lib

pytestmark = pytest.mark.slow

READS = "import toy\nsource = open('toy/lib.py').read()"


def test_hunks_that_only_work_together_go_out_together(empty, up):
    pair = {"first": "half(value)", "third": "half(value)"}
    empty.start(
        up,
        ({**lib(**pair), "toy/new.py": "X = 1\n"}, "Tidy up"),
        (lib(**pair, second="fixed(value)"), "Fix"),
    )
    body = "assert 'fixed' in source and source.count('half') != 1"
    empty.add_validation(body, prelude=READS, ranks=1)
    empty.add_validation(name="gpu", device="cuda")
    row = empty.ok("ablate", "toy/fix").row
    assert [(each["patch"][:4], each["path"], each["needed"]) for each in row["hunks"]] == [
        ("0001", "toy/lib.py", False),
        ("0001", "toy/lib.py", False),
        ("0001", "toy/new.py", False),
        ("0002", "toy/lib.py", True),
    ]
    assert row["smallest"]
    assert "gpu did not run, and may exercise more" in row["notes"][0]
    assert empty.records() == []


def test_the_proofs_own_test_stays_and_a_proof_that_is_not_fixed_is_refused(empty, up):
    test = {"toy/check.py": "assert 'fixed' in open('toy/lib.py').read()\n"}
    empty.start(up, ({**lib(second="fixed(value)"), **test, "README": "more\n"}, "Fix"))
    empty.add_validation("import toy.check", ranks=1, tests_from_patch=["toy/check.py"])
    empty.add_validation("pass", name="green", ranks=1)
    assert "green is not-reproduced" in empty.fails(1, "ablate", "toy/fix")
    hunks = empty.ok("ablate", "toy/fix", "--validation", "cpu").row["hunks"]
    assert [each["why"] for each in hunks] == ["not exercised", "the proof's own test", "needed"]


def test_each_finds_a_patch_that_breaks_a_guard_which_a_later_one_mends(empty, up):
    empty.start(up, (lib(first="broken"), "Break"), (lib(second="fixed(value)"), "Fix"))
    empty.add_validation("assert 'fixed' in source", prelude=READS, ranks=1)
    assert "has none" in empty.fails(2, "validate", "--each")
    empty.add_validation("assert 'broken' not in source", "guard", READS, role="guard", ranks=1)
    outcome = empty.run("validate", "--each")
    assert (outcome.code, outcome.verdicts) == (1, {"cpu": "fixed", "guard": "holds"})
    steps = [(each["patch"], each["validations"][0]["verdict"]) for each in outcome.row["each"]]
    assert steps == [("0001-break.patch", "regressed"), ("0002-fix.patch", "holds")]
