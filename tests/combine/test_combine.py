"""Which series go into a combination, and what stops one."""

import pytest

from support import git, lib, snapshot, write
from support.combining import add_series, combined, outcomes


def text(**bodies):
    return lib(**bodies)["toy/lib.py"]


@pytest.fixture
def mine(up, tmp_path):
    """The user's own clone of the upstream."""
    git(tmp_path, "clone", "-q", up.path, "mine")
    return tmp_path / "mine"


@pytest.fixture
def two(one):
    """toy/fix changes `second`, and toy/also changes `first` in the same file."""
    add_series(one, "also", lib(first="also(value)"))
    return one


BOTH = text(first="also(value)", second="fixed(value)")


def test_the_branch_has_each_patch_as_a_commit_on_the_newest_pin(one, up, mine):
    newer = up.commit({"README": "newer\n"})
    add_series(one, "also", lib(first="also(value)"))
    write(mine, {"toy/lib.py": "unsaved work\n"})
    stored, status = one.stored(), git(mine, "status", "--porcelain", "--branch")

    assert combined(one, mine, "toy") == ({"also": "clean", "fix": "clean"}, BOTH)
    assert git(mine, "log", "--format=%an: %s", f"{newer}..team").splitlines() == [
        "Test Author: Mend the second function",
        "Test Author: Change 1 of also",
    ]
    assert one.ok("combine", "toy/fix", "toy/also").json["commit"] == git(mine, "rev-parse", "team")
    assert (mine / "toy/lib.py").read_text() == "unsaved work\n"
    assert (one.stored(), git(mine, "status", "--porcelain", "--branch")) == (stored, status)


def test_pins_without_an_order_need_a_base(one, up):
    git(up.path, "checkout", "-q", "-b", "left")
    up.commit({"README": "left\n"})
    git(up.path, "checkout", "-q", "main")
    up.commit({"README": "right\n"})
    add_series(one, "left", lib(first="left(value)"), start=("--pin", "left"))
    add_series(one, "right", lib(third="right(value)"))
    assert "--onto" in one.fails(2, "combine", "toy")
    assert set(outcomes(one.ok("combine", "toy", "--onto", "left")).values()) == {"clean"}


def test_a_landed_series_is_included_only_where_the_base_lacks_it(two, up, mine):
    old = git(up.path, "rev-parse", "main")
    up.commit(lib(second="fixed(value)"))
    for _ in ("while it is active", "once it is retired"):
        on_main = combined(two, mine, "toy", "--onto", "main")
        assert on_main == ({"also": "clean", "fix": "landed"}, BOTH)
        assert git(mine, "rev-parse", "team^") == git(up.path, "rev-parse", "main")
        assert combined(two, mine, "toy", "--onto", old) == (
            {"also": "clean", "fix": "clean"},
            BOTH,
        )
        assert two.ok("rebase", "toy/fix").row["retired"]


@pytest.mark.parametrize("state", ["withdrawn", "superseded"])
def test_a_series_that_is_retired_for_another_reason_counts_only_if_named(two, mine, state):
    two.ok("retire", "toy/fix", "--as", state)
    assert combined(two, mine, "toy") == ({"also": "clean"}, text(first="also(value)"))
    assert combined(two, mine, "toy", "toy/fix")[1] == BOTH


def test_only_the_rest_of_a_partly_landed_series_is_applied(empty, up, mine):
    empty.ok("add", "toy", "--git", up.path)
    add_series(empty, "fix", lib(first="also(value)"), {"toy/lib.py": BOTH})
    base = up.commit(lib(first="also(value)"))
    assert combined(empty, mine, "toy", "--onto", "main") == ({"fix": "partly-landed"}, BOTH)
    assert git(mine, "log", "--format=%s", f"{base}..team") == "Change 2 of fix"


def test_an_edited_landing_waits_for_the_users_decision(two, up):
    up.commit(lib(second="fixed(value)"))
    up.commit(lib(second="reworked(value)"))
    assert "may or may not have the fix" in two.fails(3, "combine", "toy", "--onto", "main")
    two.ok("retire", "toy/fix", "--as", "landed")
    assert not two.ok("combine", "toy", "--onto", "main").rows["toy/fix"]["included"]


@pytest.mark.slow
def test_a_landed_fix_that_was_rewritten_before_the_release_is_left_out(empty, up, index):
    empty.ok("add", "toy", "--git", up.path, "--pypi", "toy")
    add_series(empty, "fix", lib(second="fixed(value)"))
    up.commit(lib(second="fixed(value)"))
    empty.ok("retire", "toy/fix", "--as", "landed")
    up.commit(lib(second="reworked(value)"))
    index.wheel("toy", "2.0", lib(second="reworked(value)"))
    assert outcomes(empty.run("combine", "toy", "--onto", "2.0")) == {"fix": "conflict"}
    git(up.path, "tag", "v2.0")
    assert outcomes(empty.ok("combine", "toy", "--onto", "2.0")) == {"fix": "edited"}


def test_a_fix_is_left_out_of_a_base_that_is_older_than_its_bug(one, up, mine):
    old = git(up.path, "rev-parse", "main")
    up.commit(lib(first="broken(value)"))
    add_series(one, "undo", lib())
    expected = {"fix": "clean", "undo": "left-out"}, text(second="fixed(value)")
    assert combined(one, mine, "toy", "--onto", old) == expected


def test_a_stacked_series_brings_its_parent_unless_the_base_has_that(one, up, mine):
    add_series(one, "child", lib(second="more(fixed(value))"), start=("--depends-on", "toy/fix"))
    wanted = text(second="more(fixed(value))")
    assert combined(one, mine, "toy/child") == ({"fix": "clean", "child": "clean"}, wanted)
    up.commit(lib(second="fixed(value)"))
    on_main = combined(one, mine, "toy/child", "--onto", "main")
    assert on_main == ({"fix": "landed", "child": "clean"}, wanted)


def test_a_series_that_builds_on_a_landed_fix_goes_on_top_of_it(one, up, mine):
    old = git(up.path, "rev-parse", "main")
    up.commit(lib(second="fixed(value)"))
    one.ok("rebase", "toy/fix")
    add_series(one, "after", lib(second="more(fixed(value))"))
    add_series(one, "above", {"NEWS": "more\n"}, start=("--depends-on", "toy/after"))
    found, merged = combined(one, mine, "toy", "--onto", old)
    assert (set(found.values()), merged) == ({"clean"}, text(second="more(fixed(value))"))
    assert git(mine, "show", "team:NEWS") == "more"


def test_a_backport_that_holds_its_parents_patches_replaces_the_parent(one, up, mine):
    git(up.path, "branch", "stable")
    up.commit({"README": "main\n"})
    add_series(one, "child", lib(second="more(fixed(value))"), start=("--depends-on", "toy/fix"))
    one.ok("rebase", "toy")
    one.ok("backport", "toy/child", "--onto", "stable", "--as", "toy/old")
    found = {"fix": "left-out", "child": "left-out", "old": "clean"}
    wanted = text(second="more(fixed(value))")
    assert combined(one, mine, "toy", "--onto", "stable") == (found, wanted)


def test_the_same_change_in_two_series_is_applied_once(one, mine):
    add_series(one, "twin", lib(second="fixed(value)"))
    assert combined(one, mine, "toy")[1] == text(second="fixed(value)")
    assert git(mine, "rev-list", "--count", "main..team") == "1"


def test_of_an_original_and_its_backport_the_one_that_suits_the_base_is_used(one, up, mine):
    git(up.path, "checkout", "-q", "-b", "stable")
    up.commit({"README": "stable\n"})
    git(up.path, "checkout", "-q", "main")
    up.commit({"README": "main\n", "NEWS": "more\n"})
    # It merges with the original, so only the link keeps both from being applied.
    add_series(one, "copy", lib(third="adapted(value)"), start=("--pin", "stable"))
    one.set("toy/copy", backport_of="fix")
    on_stable = {"copy": "clean", "fix": "left-out"}, text(third="adapted(value)")
    on_main = {"copy": "left-out", "fix": "clean"}, text(second="fixed(value)")
    assert combined(one, mine, "toy", "--onto", "stable") == on_stable
    assert combined(one, mine, "toy", "--onto", "main") == on_main
    assert combined(one, mine, "toy") == on_main
    up.commit(lib(second="fixed(value)"))
    landed = {"copy": "left-out", "fix": "landed"}, text(second="fixed(value)")
    assert combined(one, mine, "toy", "--onto", "main") == landed


def test_a_backport_does_not_stand_in_for_an_original_that_has_changed(one, up, mine):
    git(up.path, "branch", "stable")
    up.commit({"README": "main\n"})
    one.ok("rebase", "toy")
    one.ok("backport", "toy/fix", "--onto", "stable", "--as", "toy/old")
    one.ok("apply", "toy/fix")
    one.commit({"toy/lib.py": BOTH}, "Mend the first function", "toy/fix")
    one.ok("export", "toy/fix")
    on_stable = ("toy", "--onto", "stable")
    assert combined(one, mine, *on_stable) == ({"fix": "clean", "old": "left-out"}, BOTH)

    git(up.path, "checkout", "-q", "stable")
    up.commit(lib(second="fixed(value)"))
    git(up.path, "checkout", "-q", "main")
    assert combined(one, mine, *on_stable) == ({"fix": "partly-landed", "old": "left-out"}, BOTH)

    one.ok("apply", "toy/old")
    one.commit({"toy/older.py": "adapted = True\n"}, "Adapt it", "toy/old")
    one.ok("export", "toy/old")
    refused = one.run("combine", *on_stable)
    assert (refused.code, refused.json["commit"]) == (2, None)
    assert "have both changed" in refused.rows["toy/fix"]["error"]["message"]


def test_an_altered_landing_counts_only_until_it_is_undone(one, up, mine):
    up.commit(lib(second="altered(value)"), "Mend the second function")
    one.ok("retire", "toy/fix", "--as", "landed")
    on_main = ("toy", "--onto", "main")
    assert combined(one, mine, *on_main) == ({"fix": "landed"}, text(second="altered(value)"))
    git(up.path, "revert", "--no-edit", "HEAD")
    assert combined(one, mine, *on_main) == ({"fix": "clean"}, text(second="fixed(value)"))


def test_a_conflict_names_the_two_series_and_the_lines_and_changes_nothing(two, mine, tmp_path):
    add_series(two, "rival", lib(second="rival(value)"))
    add_series(two, "top", {"NEWS": "more\n"}, start=("--depends-on", "toy/rival"))
    before = two.stored(), snapshot(mine)
    args = ("combine", "toy", "--wheel", tmp_path / "dist", "--branch", "team", "--into", mine)
    outcome, line = two.run(*args), text().splitlines().index("def second(value):") + 6

    assert (outcome.code, outcome.json["commit"], outcome.json["wheel"]) == (3, None, None)
    assert outcome.error["message"] == f"toy/rival conflicts with toy/fix in toy/lib.py:{line}"
    (conflict,) = outcome.rows["toy/rival"]["conflicts"]
    own, other = ["    return rival(value)"], ["    return fixed(value)"]
    assert conflict["lines"] == [{"first": line, "last": line, "own": own, "other": other}]
    assert outcome.rows["toy/top"]["blocked_by"] == "toy/rival"
    assert own[0] in two.text(*args).out
    assert (two.stored(), snapshot(mine)) == before
    assert not (tmp_path / "dist").exists()

    assert 'depends_on = "toy/fix"' in outcome.error["hint"]
    two.set("toy/rival", depends_on="toy/fix")
    assert two.run("rebase", "toy/rival").code == 3
    checkout = two.checkout.with_name("rival")
    write(checkout, lib(second="rival(fixed(value))"))
    git(checkout, "add", "-A")
    two.ok("rebase", "toy/rival", "--continue")
    assert combined(two, mine, "toy")[1] == text(first="also(value)", second="rival(fixed(value))")


def test_a_conflict_with_the_base_says_so_until_a_rebase_has_resolved_it(two, up, mine):
    up.commit(lib(second="moved(value)"))
    said = two.fails(3, "combine", "toy", "--onto", "main")
    assert "toy/fix conflicts with the base" in said
    assert "`upstreamer combine toy/also --onto " in said

    originals = snapshot(two.series)
    assert two.run("rebase", "toy/fix").code == 3
    write(two.checkout, lib(second="fixed(moved(value))"))
    git(two.checkout, "add", "-A")
    two.ok("rebase", "toy/fix", "--continue")
    write(two.series, originals)
    resolved = text(first="also(value)", second="fixed(moved(value))")
    assert combined(two, mine, "toy", "--onto", "main")[1] == resolved


def test_a_branch_with_the_users_work_is_never_moved(two, mine):
    def refusal(name):
        refs = git(mine, "for-each-ref")
        said = two.fails(3, "combine", "toy", "--branch", name, "--into", mine)
        assert git(mine, "for-each-ref") == refs
        return said

    git(mine, "branch", "own")
    assert "not as `combine` left it" in refusal("own")
    combined(two, mine, "toy/fix")
    git(mine, "worktree", "add", "-q", "../second", "team")
    assert "checked out" in refusal("team")
    git(mine.parent / "second", "commit", "-q", "--allow-empty", "-m", "My own")
    git(mine, "worktree", "remove", "../second")
    assert "not as `combine` left it" in refusal("team")


def test_bad_arguments_are_refused(one, up, mine, tmp_path):
    one.ok("add", "other", "--git", up.path)
    for args, cause in [
        (("toy", "--branch", "team"), "go together"),
        (("toy", "--branch", "a..b", "--into", mine), "not a valid branch name"),
        (("toy", "--branch", "team", "--into", mine / "toy"), "not a git repository"),
        (("toy", "--branch", "team", "--into", tmp_path / "absent"), "not a git repository"),
        (("toy", "--repeat", "2"), "only with --validate"),
        (("toy", "other"), "one upstream"),
        (("other",), "no active or landed series"),
    ]:
        assert cause in one.fails(2, "combine", *args)


def test_a_patch_that_a_rebase_dropped_still_reaches_a_base_that_lacks_it(one, up, mine):
    old = git(up.path, "rev-parse", "main")
    one.ok("apply", "toy/fix")
    one.commit(lib(first="also(value)", second="fixed(value)"))
    one.ok("export")
    up.commit(lib(second="fixed(value)"))
    assert one.ok("rebase").row["outcome"] == "partly-landed"
    for name in ("toy", "toy/fix"):
        both = {"fix": "clean", "fix-landed": "clean"}
        assert combined(one, mine, name, "--onto", old) == (both, BOTH)
    assert outcomes(one.ok("combine", "toy/fix"))["fix-landed"] == "landed"
    up.commit(lib())
    assert one.run("rebase", "--check").rows["toy/fix-landed"]["taken_back_in"]
