"""Which runs may go."""

import json
import shutil
from pathlib import Path

import pytest

from support import write
from support.recorded import HELPER, RUNS, SKIPPED, add_run, bare, publish, record, stored

PRUNE = ("evidence", "prune")


def version(number):
    """The inputs of a run from when the helper had other content."""
    return {"files": {**record()["inputs"]["files"], HELPER: str(number) * 64}}


@pytest.fixture
def old(tmp_path):
    """A current pool whose only failure is old, and three stale runs that share no pool."""
    workspace = bare(tmp_path / "old")
    add_run(workspace, "red", days=400, red=True)
    add_run(workspace, "skipped", like=SKIPPED, days=300)
    for days in (90, 60, 10):
        add_run(workspace, f"stale-{days}", days=days, inputs=version(days // 10))
    add_run(workspace, "green")
    return workspace


def kept(outcome):
    return {each["id"]: each["reason"] for each in outcome.row["kept"]}


def test_old_stale_runs_go_and_no_verdict_or_count_changes(old):
    status, description, before = old.ok("status").out, old.description(), stored(old)
    for options, removed in (
        ([], ["stale-90", "stale-60"]),
        (["--older-than", 70], ["stale-90"]),
        (["--keep", 3], ["stale-90"]),
        (["--keep", 1, "--older-than", 30], ["stale-90", "stale-60"]),
    ):
        assert old.ok(*PRUNE, "--dry-run", *options).row["removed"] == removed
    assert stored(old) == before
    assert "removed 3 runs; kept 3 current" in old.text(*PRUNE, "--keep", 0).out
    listed = old.ok("evidence", "list").row["runs"]
    assert [(run["id"], run["verdict"]) for run in listed] == [
        ("red", "still-failing"),
        ("skipped", "skipped"),
        ("green", "fixed"),
    ]
    assert (old.ok("status").out, old.description()) == (status, description)


def test_a_stale_pool_goes_whole_or_not_at_all(old):
    # This one failed before it imported the helper, so it is current with any version of that.
    script = {"validation/toy/cpu.py": "a" * 64}
    add_run(old, "early-red", days=200, red=True, inputs={"files": script})
    add_run(old, "late-green", days=1, inputs={"files": {**script, HELPER: "b" * 64}})
    assert kept(old.ok(*PRUNE))["early-red"] == "pooled"
    assert old.ok(*PRUNE, "--keep", 0).row["removed"] == ["early-red", "stale-10", "late-green"]


def test_the_last_verdict_survives_while_an_edit_makes_it_stale(old):
    original = (old.root / HELPER).read_text()
    write(old.root, {HELPER: "edited"})
    assert kept(old.ok(*PRUNE, "--keep", 0))["red"] == "last-verdict"
    write(old.root, {HELPER: original})
    assert old.ok("status").verdicts["cpu"] == "still-failing"


def test_a_cited_run_stays_even_when_it_is_named(old):
    publish(old, "stale-90")
    assert "cites it" in old.fails(2, "clean", "--run", "stale-60", "--run", "stale-90")
    assert "cites it" in old.fails(2, "clean", "--run", "stale-90", "--not-cited")
    done = old.ok(*PRUNE, "--not-cited")
    assert (done.row["removed"], kept(done)["stale-90"]) == (["stale-60"], "cited")
    assert "cited, stale: the helper" in old.text("evidence", "list").out
    write(old.root, {".upstreamer/published/toy/fix.json": "{"})
    assert "damaged" in old.fails(2, *PRUNE)
    assert "damaged" in old.fails(2, "clean", "--run", "stale-90")


def test_a_pull_request_with_no_record_may_cite_any_run(old):
    old.set(pull_request=7)
    row = old.ok(*PRUNE).row
    assert row["removed"] == []
    assert "no record here says which runs it cites" in row["notes"][0]
    assert "--not-cited" in old.fails(2, "clean", "--run", "stale-90")
    old.ok("clean", "--run", "stale-90", "--not-cited")
    assert old.ok(*PRUNE, "--not-cited").row["removed"] == ["stale-60"]


def test_removing_a_current_run_sets_the_description_aside(old):
    rendered = Path(old.ok("describe", "toy/fix").row["description"])
    old.ok("clean", "--run", "stale-90")
    assert rendered.exists()
    old.ok("clean", "--run", "green")
    assert not rendered.exists()


@pytest.mark.parametrize(
    "fields",
    [
        {"overrides": {"of_a_later_release": 2}},
        {"overrides": {"stall": "never"}},
        {"inputs": {**record()["inputs"], "settings": {"ranks": 0}}},
        {"finished": "2026-01-01T00:00:00"},
    ],
)
def test_a_run_that_cannot_be_judged_is_named_by_every_command_and_can_be_removed(old, fields):
    write(old.root / RUNS, {"green/run.json": json.dumps({**record(), "id": "green", **fields})})
    for command in (["status"], ["report"], PRUNE, ["evidence", "export", "-o", "out"]):
        assert "clean --run green" in old.fails(2, *command)
    old.ok("clean", "--run", "green")
    old.ok("status")


def test_a_copy_of_a_runs_folder_is_no_further_repeat(old):
    status = old.ok("status").out
    shutil.copytree(old.root / RUNS / "green", old.root / RUNS / "green (copy)")
    assert old.ok("status").out == status
