"""Which workspace a command uses, in and around the user's own clone."""

import pytest

from support import Upstream, Workspace, git, snapshot
from upstreamer.workspace import paths


@pytest.fixture
def clone(tmp_path):
    """A library with a patches/ folder of its own."""
    (tmp_path / "src").mkdir()
    return Upstream(tmp_path / "src/toy", {"patches/vendor.patch": "x\n", "toy/a.py": ""}).path


@pytest.fixture
def beside(clone):
    workspace = Workspace(clone.parent / "upstreamer-workspace")
    workspace.ok("init")
    return workspace


def test_a_librarys_own_patches_folder_is_no_workspace(clone):
    before = snapshot(clone)
    assert "no workspace here" in Workspace(clone).fails(2, "add", "toy", "--git", clone)
    assert snapshot(clone) == before


def test_a_command_inside_a_clone_uses_the_workspace_beside_it(clone, beside):
    Workspace(clone / "toy").ok("add", "toy", "--git", clone)
    assert beside.upstream_toml.exists()
    assert git(clone, "status", "--porcelain", "--ignored") == ""


def test_a_named_clone_leads_to_its_workspace_from_anywhere(clone, beside, tmp_path):
    assert paths.Workspace.search(tmp_path) is None
    assert paths.Workspace.find(tmp_path, clone / "toy").root == beside.root


def test_the_current_workspace_comes_before_the_clones(clone, beside, empty):
    assert paths.Workspace.find(empty.root / "patches", clone).root == empty.root


def test_a_worktree_within_the_clone_has_the_clones_workspace(clone):
    git(clone, "worktree", "add", "-q", "trees/one")
    assert paths.Workspace.beside(clone / "trees/one").root.parent == clone.parent


def test_a_fresh_copy_of_a_workspace_is_one(empty, tmp_path):
    git(empty.root, "init", "-q")
    git(empty.root, "add", "-A")
    git(empty.root, "commit", "-q", "-m", "Start")
    git(tmp_path, "clone", "-q", empty.root, "copy")
    assert paths.Workspace.find(tmp_path / "copy").root == tmp_path / "copy"
