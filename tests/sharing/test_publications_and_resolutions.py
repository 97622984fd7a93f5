"""What was published, and how conflicts were resolved, travel with the repository too."""

import shutil
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace as with_fields

from support import git, lib, replace, write
from support.recorded import FIXTURE, REAL, clone, commit, pull, tracked_text, with_runs
from upstreamer.evidence import published
from upstreamer.workspace import paths

LINK = "http://127.0.0.1:45895/maintainer/toy-e4fdb83f/pull/1"
THEIRS = lib(second="theirs(value)")


@pytest.fixture
def sent(tmp_path):
    """A workspace of format 1 with a pull request, after a command that shares."""
    workspace = with_runs(tmp_path / "mine")
    folder = workspace.root / ".upstreamer/published/toy"
    shutil.copytree(FIXTURE.with_name("published-format-1"), folder)
    replace(folder / "fix.json", "20261225T154838Z-03b58759", REAL)
    workspace.set(pull_request=LINK)
    workspace.description()
    commit(workspace)
    return workspace


def publication(workspace, name="toy/fix"):
    return published.read(paths.Workspace(workspace.root), name)


def test_a_clone_knows_what_was_published_but_not_who_reviewed_it(sent, tmp_path):
    theirs = clone(sent, tmp_path / "theirs")
    assert theirs.description() == sent.description()
    assert "cites it" in theirs.fails(2, "clean", "--run", REAL, "--not-cited")
    assert publication(theirs).revisions == publication(sent).revisions != ()
    assert theirs.ok("status").row["pull_request"]["url"] == LINK
    assert "rival" not in tracked_text(sent)


def test_the_forges_answer_stays_local_and_two_publications_merge(sent, tmp_path):
    theirs = clone(sent, tmp_path / "theirs")
    for workspace, head in ((sent, "a" * 40), (theirs, "b" * 40)):
        record, root = publication(workspace), paths.Workspace(workspace.root)
        synced = with_fields(record.pull, at=datetime.max.replace(tzinfo=UTC), state="merged")
        published.write(root, "toy/fix", with_fields(record, pull=synced))
        workspace.description()
        assert git(workspace.root, "status", "--porcelain") == ""
        assert publication(workspace).pull.state == "merged"
        published.share(root, "toy/fix", with_fields(record, heads=(*record.heads, head)))
        commit(workspace)
    pull(sent, theirs)
    assert publication(sent).heads[1:] == ("a" * 40, "b" * 40)


def test_a_publication_follows_a_moved_folder_and_not_a_copy_without_the_pull_request(sent):
    git(sent.root, "mv", "patches/toy/fix", "patches/toy/moved")
    copy = shutil.copytree(sent.root / "patches/toy/moved", sent.root / "patches/toy/copy")
    replace(copy / "series.toml", f'pull_request = "{LINK}"\n', "")
    assert publication(sent, "toy/moved").cited == (REAL,)
    assert publication(sent, "toy/copy") == published.Publication(format=1)


def resolve(workspace, body):
    """Rebase, resolve the conflict, and then take back all but the resolution."""
    assert workspace.run("rebase").row["outcome"] == "conflict"
    write(workspace.checkout, lib(second=body))
    git(workspace.checkout, "add", "-A")
    workspace.ok("rebase", "--continue")
    git(workspace.root, "checkout", "--", "patches/toy/fix")
    shutil.rmtree(workspace.checkout)
    commit(workspace)


def test_resolutions_travel_and_two_that_differ_are_left_to_the_user(one, up, tmp_path):
    commit(one)
    up.commit(THEIRS)
    theirs = clone(one, tmp_path / "theirs")
    resolve(one, "mine(value)  # é\r")
    git(tmp_path, "clone", "-q", "-c", "core.autocrlf=true", one.root, "third")
    third = type(one)(tmp_path / "third")
    assert "as you did before" in third.ok("rebase").row["notes"][0]
    assert "mine(value)  # é" in third.applied("toy/lib.py")

    resolve(theirs, "other(value)")
    pull(one, theirs)
    resolve(one, "agreed(value)")
    pull(theirs, one)
    theirs.ok("rebase")
    assert "agreed(value)" in theirs.applied("toy/lib.py")


def test_a_path_that_only_a_resolution_holds_never_reaches_git(one, up):
    one.ok("apply", "toy/fix")
    one.commit(lib(first="mine(value)", second="fixed(value)"), "Mend the first too", "toy/fix")
    one.ok("export", "toy/fix")
    commit(one)
    up.commit(lib(first="theirs(value)", second="theirs(value)"))
    one.run("rebase")
    write(one.checkout, lib(first="theirs(value)", second="load('/mnt/nfs/private/weights')"))
    git(one.checkout, "add", "-A")
    assert one.run("rebase", "--continue").row["outcome"] == "conflict"
    one.ok("rebase", "--abort")
    one.run("describe", "toy/fix")
    assert list(one.root.glob(".upstreamer/resolutions/toy/*.diff"))
    assert git(one.root, "status", "--porcelain") == ""


def test_a_resolution_with_a_local_path_stays_here_and_older_ones_are_shared(one, up, tmp_path):
    commit(one)
    up.commit(THEIRS)
    resolve(one, f"load('{one.root}/weights')")
    assert "weights" not in tracked_text(one)
    (local,) = one.root.glob(".upstreamer/resolutions/toy/*.diff")
    local = local.rename(local.with_name(local.name.replace(".1.", ".")))  # as format 1 named it
    replace(local, f"{one.root}/weights", "weights")
    assert "as you did before" in one.ok("rebase").row["notes"][0]
    assert not local.exists()
    (shared,) = one.root.glob("patches/toy/resolutions/*.json")
    assert "load('weights')" in shared.read_text()
