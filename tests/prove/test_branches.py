"""Which commits `prove` takes from a clone. The fixes here change prose, so no rank runs."""

import tomllib

import pytest

from support import Workspace, git, snapshot
from support.clones import Clone


@pytest.fixture
def clone(upstream, tmp_path):
    made = Clone(upstream, tmp_path / "src" / "toy")
    made.commit({"README": "mended\n"}, "Mend the text")
    return made


def prove(ws, clone, *more):
    outcome = ws.run("prove", "toy/fix", "--from", clone.path, *more)
    assert outcome.row.get("result") == "unproven", outcome.out
    return outcome


def taken(ws):
    return ws.settings()["pin"]["commit"], ws.settings()["patches"]


def test_the_remote_upstream_wins_over_origin_and_is_asked_for_its_branch(
    empty, clone, upstream, tmp_path
):
    git(clone.path, "remote", "rename", "origin", "upstream")
    git(clone.path, "remote", "set-head", "upstream", "--delete")
    git(clone.path, "remote", "add", "origin", tmp_path / "fork")
    newer = upstream.commit({"other": "theirs\n"}, "Somebody else's")
    git(clone.path, "pull", "-q", "--rebase", upstream.path, "main")  # upstream/main stays behind
    upstream.commit({"other": "still newer\n"})
    untouched = snapshot(clone.path)
    prove(empty, clone)
    assert taken(empty) == (newer, ["0001-mend-the-text.patch"])
    assert tomllib.loads(empty.upstream_toml.read_text())["git"] == str(upstream.path)
    assert snapshot(clone.path) == untouched


def test_a_remote_out_of_reach_is_not_needed_and_its_token_is_not_stored(empty, clone, upstream):
    git(clone.path, "remote", "set-url", "origin", "http://me:s3cret-token@127.0.0.1:1/toy.git")
    outcome = prove(empty, clone)
    assert "going by what the clone last saw" in outcome.err
    assert taken(empty)[0] == git(upstream.path, "rev-parse", "main")
    assert "s3cret" not in outcome.err + outcome.out + empty.upstream_toml.read_text()


def test_a_branch_with_a_merge_becomes_one_patch(empty, clone, upstream):
    newer = upstream.commit({"other": "theirs\n"})
    git(clone.path, "pull", "-q", "--no-rebase", "--no-edit", "origin", "main")
    clone.commit({"NEWS": "mended\n"}, "Say so")
    assert "became one patch" in prove(empty, clone).err
    assert taken(empty) == (newer, ["0001-mend-the-text.patch"])
    assert (empty.applied("README"), empty.applied("NEWS")) == ("mended\n", "mended\n")


def test_a_range_names_the_commits_and_edits_are_said_to_be_left_out(empty, clone):
    first = git(clone.path, "rev-parse", "HEAD")
    clone.commit({"NEWS": "mended\n"}, "Say so")
    (clone.path / "NEWS").write_text("not committed\n")
    said = prove(empty, clone, "--range", "HEAD^..HEAD").err
    assert taken(empty) == (first, ["0001-say-so.patch"])
    assert "your edits to NEWS are left out" in said
    assert "is on no branch of the remote origin" in said


def test_a_worktree_and_a_folder_within_it_are_a_clone_too(empty, clone, tmp_path):
    git(clone.path, "worktree", "add", "-q", "--detach", tmp_path / "second")
    clone.path = tmp_path / "second" / "toy"
    prove(empty, clone)
    assert taken(empty)[1] == ["0001-mend-the-text.patch"]


def test_patches_that_were_edited_in_the_workspace_are_not_lost(empty, clone):
    prove(empty, clone)
    empty.commit({"README": "only here\n"})
    assert "unexported changes" in empty.fails(2, "prove", "toy/fix", "--from", clone.path)
    empty.ok("export")
    assert "they are kept in patches/toy/fix/replaced-" in prove(empty, clone).err
    assert taken(empty)[1] == ["0001-mend-the-text.patch"]
    (kept,) = empty.series.glob("replaced-*.mbox")
    empty.ok("new", "toy/again", "--pin", "main")
    empty.ok("import", "toy/again", kept)
    assert empty.applied("README", "toy/again") == "only here\n"


def test_a_stacked_series_takes_only_its_own_commits(empty, clone):
    prove(empty, clone)
    clone.commit({"NEWS": "mended\n"}, "Say so")
    empty.ok("new", "toy/top", "--depends-on", "toy/fix")
    empty.run("prove", "toy/top", "--from", clone.path)
    assert empty.settings("toy/top")["patches"] == ["0001-say-so.patch"]


@pytest.mark.parametrize(
    ("steps", "more", "said"),
    [
        (["checkout -q main"], [], "has no commit that is not on origin/main"),
        (["remote remove origin"], [], "no remote called upstream or origin"),
        (["checkout -q --orphan alone", "commit -qm Alone"], [], "no history in common"),
        ([], ["--range", "HEAD..main"], "is empty"),
        ([], ["--range", "nowhere..HEAD"], "has no commit 'nowhere'"),
        ([], ["--pr", "1"], "either --from REPO or --pr URL"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(clone, steps, more, said):
    for step in steps:
        git(clone.path, *step.split())
    assert said in Workspace(clone.path).fails(2, "prove", "toy/fix", "--from", clone.path, *more)
    assert list(clone.path.parent.iterdir()) == [clone.path]


def test_a_folder_that_is_no_clone_is_named(empty, tmp_path):
    assert "not in a git repository" in empty.fails(2, "prove", "toy/fix", "--from", tmp_path)
    assert "is not a folder" in empty.fails(2, "prove", "toy/fix", "--from", tmp_path / "none")


def test_a_new_workspace_goes_where_the_user_says_unless_that_is_the_clone(clone, tmp_path):
    git(tmp_path, "init", "-q", "fixes")
    assert prove(Workspace(tmp_path / "fixes"), clone).row["workspace"] == str(tmp_path / "fixes")
    beside = clone.path.parent / "upstreamer-workspace"
    assert prove(Workspace(clone.path / "toy"), clone).row["workspace"] == str(beside)
