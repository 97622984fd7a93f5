"""Each series' next step runs as printed, and leads on."""

import shlex

import pytest

from support import BROKEN, FIXED, Workspace, git, lib, recorded, replace, write
from support.reporting import Report, sync

MENDED = lib(second="fixed(value)")


def step(workspace, name="toy/fix"):
    command = workspace.ok("status", name).row["next"]
    return command and command.removeprefix("upstreamer ")


def follow(workspace, expected, code=0):
    assert step(workspace) == expected
    outcome = workspace.run(*shlex.split(expected))
    assert outcome.code == code, outcome.err


def test_the_steps_lead_through_a_conflict_and_a_landing_to_the_release(one, up):
    up.commit(lib(second="theirs(value)"))
    one.run("rebase", "--check")
    follow(one, "rebase toy/fix", 3)
    write(one.checkout, MENDED)
    git(one.checkout, "add", "-A")
    follow(one, "rebase toy/fix --continue")
    up.commit(MENDED)
    one.ok("rebase", "--check", "--onto", "main")
    follow(one, "rebase toy/fix --onto main")
    git(up.path, "tag", "v1.0")
    follow(one, "rebase toy/fix --check")
    follow(one, "rebase toy/fix")
    assert step(one) is None


def test_an_edited_series_is_asked_about_once_and_a_child_gets_its_parents_step(one, up):
    one.start(up, (lib(third="mine"), "Third"), name="toy/top")
    one.set("toy/top", depends_on="fix")
    up.commit(MENDED)
    up.commit(lib(second="edited(value)"))
    one.run("rebase", "--check")
    assert step(one, "toy/top") == step(one)
    follow(one, "rebase toy/fix --validate", 3)
    follow(one, "rebase toy/fix --reapply", 3)
    assert step(one, "toy/top") == "rebase toy/fix --continue"


@pytest.mark.slow
def test_the_steps_lead_from_an_empty_series_to_a_proof_and_to_its_end(started, upstream):
    follow(started, "apply toy/fix")
    started.commit({"toy/__init__.py": FIXED})
    started.ok("export", "toy/fix")
    script = started.add_validation("assert False", ranks=1)
    follow(started, "run toy/fix", 1)
    follow(started, "try toy/fix --validation cpu", 1)
    replace(script, "assert False", "assert getattr(toy, 'OTHER', toy.FIXED)")
    follow(started, "run toy/fix")
    follow(started, "describe toy/fix")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Our fixes"]):
        git(started.root, *command)
    git(started.root, "clone", "-q", ".", "../colleague")
    colleague = Report(Workspace(started.root.with_name("colleague")))
    assert colleague.everywhere("upstreamer describe toy/fix")
    assert (colleague.cases(), "AssertionError" in colleague.page.text) == ({"cpu": "pass"}, True)
    upstream.commit({"toy/__init__.py": BROKEN + "\n" * 9 + "OTHER = True\n"})
    started.run("rebase", "--check", "--validate")
    started.ok(*shlex.split(step(started)))
    assert (started.settings()["state"], step(started)) == ("superseded", None)


@pytest.mark.parametrize(
    ("pull", "expected"),
    [
        ({}, "status toy/fix --sync"),
        ({"state": "merged"}, "rebase toy/fix"),
        ({"state": "closed", "landed_in": "0" * 40}, "rebase toy/fix"),
        ({"state": "closed"}, "retire toy/fix --as withdrawn"),
    ],
)
def test_a_pull_requests_state_decides_for_a_proven_series(tmp_path, pull, expected):
    workspace = recorded.with_runs(tmp_path / "ws")
    sync(workspace, **pull)
    assert step(workspace) == expected


def test_every_form_has_the_step(tmp_path):
    workspace = recorded.with_runs(tmp_path / "ws")
    write(workspace.root, {recorded.HELPER: "# edited\n"})
    command, report = "upstreamer run toy/fix", Report(workspace)
    assert f"  next: {command}  # its evidence is stale" in workspace.text("status").out
    assert report.outcome.row["next"] == command
    assert report.everywhere(command)
