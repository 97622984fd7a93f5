"""Where a failure ends, and where it began."""

import json
from pathlib import Path

import pytest

from support import BROKEN, FIXED, git

pytestmark = pytest.mark.slow

KEYS = {"ranks": 1, "fails_with": "the bug"}
SOURCES = {"F": BROKEN, "P": FIXED, "X": "import gone\n"}


def history(upstream, letters):
    return [
        upstream.commit({"toy/__init__.py": SOURCES[letter], "README": str(at)}, f"Step {at}")
        for at, letter in enumerate(letters)
    ]


def test_it_finds_the_fix_past_a_state_that_cannot_run_and_stores_no_evidence(ws, upstream):
    ws.add_validation(**KEYS)
    commits = history(upstream, "FFFXFPPP")
    row = ws.ok("bisect", "toy/fix", "--to", "main").row
    assert row["fixed_in"] == commits[5]
    steps = {step["state"]: step for step in row["steps"]}
    assert steps[commits[3]]["outcome"] == "cannot-run"
    assert "No module named 'gone'" in steps[commits[3]]["detail"]
    assert ws.records() == []


def test_it_names_no_commit_where_one_that_cannot_run_may_be_the_fix(ws, upstream):
    ws.add_validation(**KEYS)
    commits = history(upstream, "XP")
    outcome = ws.run("bisect", "toy/fix", "--to", "main")
    assert (outcome.code, outcome.row["fixed_in"], outcome.row["fixed_among"]) == (1, None, commits)


def test_it_finds_the_release_where_the_failure_began_and_says_that_none_ends_it(empty, index):
    for minor, letter in enumerate("PPFFF"):
        index.wheel("toy", f"1.{minor}", {"toy/__init__.py": SOURCES[letter]})
    index.wheel("toy", "1.2rc1", {"toy/__init__.py": BROKEN})
    empty.ok("add", "toy", "--pypi", "toy")
    empty.ok("new", "toy/fix", "--pin", "1.3")
    empty.add_validation(**KEYS)
    shown = empty.text("bisect", "toy/fix", "--from", "1.0", "--to", "1.4")
    assert shown.code == 1
    assert "cpu begins to fail in 1.2\n" in shown.out
    assert "cpu still fails in 1.4, the latest" in shown.out
    assert "no later than the pin" in empty.fails(2, "bisect", "toy/fix", "--to", "1.0")


def test_repeats_find_the_commit_that_began_a_race(empty, upstream):
    commits = history(upstream, "PFF")
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    empty.add_validation(
        "assert toy.FIXED or os.environ['UPSTREAMER_SEED'] != '2', 'the bug'", **KEYS
    )
    command = ("bisect", "toy/fix", "--from", commits[0], "--seed", 0)
    assert "does not show the bug at the pin" in empty.fails(1, *command)
    row = empty.ok(*command, "--repeat", 3).row
    assert row["began_in"] == commits[1]
    passing = next(step for step in row["steps"] if step["outcome"] == "passes")
    assert len(json.loads(Path(passing["logs"], "run.json").read_text())["pairs"]) == 12


def test_a_test_that_upstream_deleted_is_not_a_fix(empty, upstream):
    fine = "import toy\ndef test_fine(): pass\n"
    upstream.commit({"test_toy.py": fine + "def test_bug(): assert toy.FIXED, 'the bug'\n"})
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    empty.add_table(pytest=["test_toy.py"], **KEYS)
    upstream.commit({"test_toy.py": fine})
    row = empty.run("bisect", "toy/fix", "--to", "main").row
    assert (row["fixed_in"], row["steps"][-1]["outcome"]) == (None, "cannot-run")


def test_a_commit_from_before_the_pin_is_not_its_fix(empty, upstream):
    history(upstream, "P")
    git(upstream.path, "checkout", "-qb", "stable")
    history(upstream, "F")
    git(upstream.path, "checkout", "-q", "main")
    upstream.commit({"README": "later"})
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "stable")
    empty.add_validation(**KEYS)
    assert "no commit was found" in empty.fails(1, "bisect", "toy/fix", "--to", "main")


def test_a_fix_on_another_branch_does_not_make_the_next_commit_the_beginning(empty, upstream):
    git(upstream.path, "checkout", "-qb", "stable")
    history(upstream, "P")
    git(upstream.path, "checkout", "-q", "main")
    history(upstream, "F")
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    empty.add_validation(**KEYS)
    assert empty.run("bisect", "toy/fix", "--from", "stable").row["began_in"] is None


def test_without_fails_with_a_state_that_does_not_import_is_not_the_bug(ws, upstream):
    ws.add_validation(ranks=1)
    commits = history(upstream, "XP")
    row = ws.run("bisect", "toy/fix", "--to", "main").row
    assert (row["fixed_in"], row["fixed_among"]) == (None, commits)
