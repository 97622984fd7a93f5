"""Which hunks a proof needs, and whether the guards hold after each patch."""

import itertools
import random

import pytest

from support import git, lib, write
from upstreamer.adapters.git.repository import Repository
from upstreamer.model.hunks import Hunks
from upstreamer.model.search import smallest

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


def test_the_search_finds_a_smallest_set_whatever_makes_sets_work():
    chance = random.Random(2)
    for _ in range(200):
        every = range(chance.randint(1, 6))
        subsets = [frozenset(c) for n in every for c in itertools.combinations(every, n + 1)]
        working = {frozenset(every), *(each for each in subsets if chance.random() < 0.15)}
        found = smallest(dict.fromkeys(every, frozenset()), [], working.__contains__, 100)
        assert found.proven
        assert found.kept in working
        assert len(found.kept) == min(map(len, working))


def test_a_few_needed_hunks_among_many_cost_few_runs_and_a_spent_budget_is_admitted():
    tried = []
    requires = {**dict.fromkeys(range(64), frozenset()), 40: frozenset([3])}
    found = smallest(requires, [], lambda kept: tried.append(kept) or {9, 40} <= kept, 5)
    assert (found.kept, found.proven) == ({3, 9, 40}, False)
    assert len(tried) < 45


def test_each_run_of_patches_gives_back_its_commits_file(upstream):
    chance, repository = random.Random(3), Repository(upstream.path / ".git")
    for context in (1, 3) * 5:
        lines, commits = [f"{n}\n" for n in range(30)], []
        for step in range(5):
            for at in chance.sample(range(len(lines) + 1), 3):
                lines[at : at + chance.randint(0, 2)] = [f"{step} {at}\n"] * chance.randint(0, 2)
            text = "".join(lines)
            write(upstream.path, {"file": text.rstrip() if chance.random() < 0.3 else text})
            commits.append(upstream.commit({}))
        texts = [repository.blob(git(upstream.path, "rev-parse", f"{c}:file")) for c in commits]
        diffs = {
            new: repository.diff(old, new, context) for old, new in itertools.pairwise(commits)
        }
        hunks = Hunks.of(diffs, {"file": texts[0]}.__getitem__)
        for count, text in enumerate(texts):
            kept = [at for at, part in enumerate(hunks.parts) if part.patch in commits[: count + 1]]
            assert hunks.texts(kept) == {"file": text}


def test_each_finds_a_patch_that_breaks_a_guard_which_a_later_one_mends(empty, up):
    empty.start(up, (lib(first="broken"), "Break"), (lib(second="fixed(value)"), "Fix"))
    empty.add_validation("assert 'fixed' in source", prelude=READS, ranks=1)
    assert "has none" in empty.fails(2, "validate", "--each")
    empty.add_validation("assert 'broken' not in source", "guard", READS, role="guard", ranks=1)
    outcome = empty.run("validate", "--each")
    assert (outcome.code, outcome.verdicts) == (1, {"cpu": "fixed", "guard": "holds"})
    steps = [(each["patch"], each["validations"][0]["verdict"]) for each in outcome.row["each"]]
    assert steps == [("0001-break.patch", "regressed"), ("0002-fix.patch", "holds")]
