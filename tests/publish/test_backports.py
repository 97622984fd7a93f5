"""A backport's pull request goes to its own branch, and never to the default one."""

import pytest

from support import git

pytestmark = pytest.mark.forge
SEND = ("publish", "toy/old", "--yes", "--allow-unproven")


def copy(workspace, onto):
    workspace.ok("backport", "toy/fix", "--onto", onto, "--as", "old")
    workspace.run("validate", "toy/old")


def test_it_goes_to_the_branch_that_it_tracks(ready, project):
    project.push("main:refs/heads/stable")
    copy(ready, "stable")
    ready.ok(*SEND)
    assert project.pull()["base"]["ref"] == "stable"


def test_on_a_release_it_needs_that_lines_branch(ready, project, upstream):
    git(upstream.path, "tag", "v0.3.0")
    project.push("v0.3.0")
    copy(ready, "v0.3.0")
    assert "backport to v0.3.*, and the branch for that is not known" in ready.fails(1, *SEND)
    project.push("main:refs/heads/release/0.3")
    ready.ok(*SEND)
    assert project.pull()["base"]["ref"] == "release/0.3"
