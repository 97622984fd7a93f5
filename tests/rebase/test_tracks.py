"""A series that was put on another branch or release line stays on it."""

import pytest

from support import git, lib, replace, write

MENDED = lib(second="fixed(value)")
BRANCH = "release/0.3"


def on_branch(up, files):
    git(up.path, "checkout", "-q", BRANCH)
    commit = up.commit(files)
    git(up.path, "checkout", "-q", "main")
    return commit


@pytest.fixture
def cut(up):
    """The first commit of a release branch."""
    git(up.path, "branch", BRANCH)
    return on_branch(up, {"VERSION": "0.3\n"})


def test_a_backport_follows_its_branch_while_others_follow_the_nightly(one, up, cut):
    one.start(up, (MENDED, "Mend"), name="toy/main")
    one.ok("rebase", "toy/fix", "--check", "--onto", BRANCH)
    assert "tracks" not in one.settings()
    one.ok("rebase", "toy/fix", "--onto", BRANCH)
    assert f"tracks {BRANCH}" in one.text("status", "toy/fix").out
    up.commit(MENDED)
    newer = on_branch(up, {"VERSION": "0.3.1\n"})
    rows = one.ok("rebase").rows
    assert (rows["toy/fix"]["outcome"], rows["toy/main"]["outcome"]) == ("clean", "landed")
    assert (one.settings()["pin"]["commit"], one.settings()["tracks"]) == (newer, BRANCH)
    landed = on_branch(up, MENDED)
    assert one.ok("rebase").rows["toy/fix"]["landed_in"] == landed


def test_what_is_tracked_after_each_kind_of_destination(one, up, cut):
    git(up.path, "tag", "v0.3.0", cut)
    tip, older = on_branch(up, {"VERSION": "0.3.1\n"}), up.commit({"README": "1\n"})
    up.commit({"README": "2\n"})
    for onto, wanted in [
        (BRANCH, BRANCH),
        (cut, BRANCH),
        ("nightly", None),
        ("v0.3.0", "v0.3.*"),
        ("main", None),
        (tip, BRANCH),
        (older, None),
        (cut, cut),
    ]:
        assert (
            one.ok("rebase", "--onto", onto).row["tracks"] == one.settings().get("tracks") == wanted
        )
    git(up.path, "tag", "v0.3.1", tip)
    git(up.path, "tag", "v0.4.0", "main")
    replace(one.toml, f'tracks = "{cut}"', 'tracks = "v0.3.*"')
    assert one.ok("rebase").row["onto"]["commit"] == tip


@pytest.mark.slow
def test_a_series_that_was_moved_to_a_release_follows_that_line(empty, up, index):
    for version in ("1.0", "1.1"):
        index.wheel("toy", version, lib())
    empty.ok("add", "toy", "--git", up.path, "--pypi", "toy")
    empty.start(up, (MENDED, "Mend"), pin="1.1")
    assert empty.ok("rebase", "--onto", "1.1").row["tracks"] is None
    assert empty.ok("rebase", "--onto", "1.0").row["tracks"] == "1.0.*"
    index.wheel("toy", "1.0.1", lib(first="newer"))
    index.wheel("toy", "1.2", MENDED)
    up.commit(MENDED)
    row = empty.ok("rebase").row
    assert (row["outcome"], row["onto"]["version"]) == ("clean", "1.0.1")


def test_a_series_that_starts_on_a_branch_tracks_it_and_says_when_that_is_gone(empty, up, cut):
    empty.start(up, (MENDED, "Mend"), pin=BRANCH)
    assert empty.settings()["tracks"] == BRANCH
    git(up.path, "branch", "-D", BRANCH)
    assert f"The series tracks {BRANCH}" in empty.fails(2, "rebase")


def test_a_stack_moves_to_a_branch_through_a_conflict_and_stays_together(one, up, cut):
    one.start(up, ({"toy/more.py": "x = 1\n"}, "More"), name="toy/top")
    one.set("toy/top", depends_on="fix")
    on_branch(up, lib(second="older(value)"))
    assert one.run("rebase", "toy/top", "--onto", BRANCH).code == 3
    assert "tracks" not in one.settings()
    write(one.checkout, lib(second="fixed(older(value))"))
    git(one.checkout, "add", "-A")
    one.ok("rebase", "--continue")
    assert one.settings()["tracks"] == one.settings("toy/top")["tracks"] == BRANCH
    replace(one.toml, f'tracks = "{BRANCH}"', "")
    assert "Move both to one place" in one.run("rebase", "--check").rows["toy/top"]["error"]["hint"]
