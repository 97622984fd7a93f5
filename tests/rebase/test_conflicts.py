"""A conflict is explained, left to the user as git would leave it, and never guessed."""

import shutil

import pytest

from support import git, lib, module, replace, snapshot, write

THEIRS = lib(second="theirs(value)")
BOTH = lib(second="fixed(theirs(value))")


@pytest.fixture
def stopped(one, up):
    up.commit(THEIRS, "Rework the second function")
    assert one.run("rebase").code == 3
    return one


def resolve(workspace, files):
    write(workspace.checkout, files)
    git(workspace.checkout, "add", "-A")


def test_a_conflict_names_the_file_and_only_the_commits_that_caused_it(one, up):
    up.commit(lib(first="harmless"))
    culprit = up.commit(lib(first="harmless", second="theirs"), "Rework the second function")
    up.commit(lib(first="harmless", second="theirs", third="harmless"))
    before = one.stored()
    outcome = one.run("rebase")
    assert (outcome.code, outcome.row["outcome"]) == (3, "conflict")
    assert outcome.row["conflicts"] == [
        {
            "path": "toy/lib.py",
            "patch": "0001-mend-the-second-function.patch",
            "commits": [{"id": culprit, "subject": "Rework the second function"}],
            "moved": [],
            "gone": False,
        }
    ]
    assert outcome.row["checkout"] == str(one.checkout)
    assert git(one.checkout, "status", "--porcelain") == "UU toy/lib.py"
    assert one.stored() == before
    assert one.ok("status").row["rebasing"] is True


def culprits(workspace, *options):
    (conflict,) = workspace.run("rebase", "--check", *options).row["conflicts"]
    return [commit["id"] for commit in conflict["commits"]]


def test_an_edit_to_the_same_text_elsewhere_is_not_blamed(empty, up):
    twins = {"first": "shared_helper(value)", "second": "shared_helper(value)"}
    up.commit(lib(**twins))
    empty.start(up, (lib(**{**twins, "second": "fixed(value)"}), "Mend"))
    culprit = up.commit(lib(**{**twins, "second": "theirs(value)"}))
    up.commit(lib(first="harmless", second="theirs(value)"))
    again = up.commit(lib(first="harmless", second="theirs(value, 2)"))
    assert culprits(empty) == [culprit, again]


def test_on_the_way_back_the_commit_that_is_left_behind_is_named(empty, up):
    older = up.commit(lib(first="harmless"))
    culprit = up.commit(lib(first="harmless", second="newer"))
    up.commit(lib(second="newer"))
    empty.start(up, (lib(second="fixed(newer)"), "Mend"))
    assert culprits(empty, "--onto", older) == [culprit]
    git(up.path, "checkout", "-b", "stable", older)
    up.commit(lib(first="harmless", third="harmless"))
    assert culprits(empty, "--onto", "stable") == [culprit]


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        (
            "toy/new.py",
            {
                "toy/lib.py": None,
                "toy/__init__.py": None,
                "core/lib.py": lib()["toy/lib.py"],
                "core/__init__.py": "",
            },
        ),
        ("notes", {"notes/today": "theirs\n"}),
    ],
    ids=["its folder was renamed", "a folder has its name"],
)
def test_a_conflict_is_never_in_a_path_that_git_made_up(empty, up, mine, theirs):
    empty.start(up, ({mine: "x = 1\n"}, "Add"))
    up.commit(theirs)
    for options in (["--check"], []):
        assert [each["path"] for each in empty.run("rebase", *options).row["conflicts"]] == [mine]


@pytest.mark.parametrize(
    ("files", "where"),
    [
        ({"toy/new.py": module("other", "second")}, "toy/new.py:9"),
        (
            {"toy/new.py": module("second").replace("def second", "def renamed")},
            "toy/new.py:1, in renamed",
        ),
        ({"toy/lib.py": module("first", "third", *"abcdef", "second")}, "toy/lib.py:65"),
    ],
)
def test_a_conflict_says_where_the_function_went(one, up, files, where):
    mover = up.commit({"toy/lib.py": module("first", "third"), **files})
    shown = one.text("rebase", "--check").out
    assert f"second moved to {where}\n" in shown
    assert f"changed by {mover[:12]}" in shown


def test_continue_stores_the_resolution(stopped, up):
    assert "still in conflict" in stopped.fails(3, "rebase", "--continue")
    git(stopped.checkout, "add", "-A")
    assert "markers are left in toy/lib.py" in stopped.fails(3, "rebase", "--continue")
    resolve(stopped, BOTH)
    write(stopped.checkout, {"forgotten.py": ""})
    assert "forgotten.py" in stopped.fails(2, "rebase", "--continue")
    write(stopped.checkout, {"forgotten.py": None})
    assert stopped.ok("rebase", "--continue").row["outcome"] == "clean"
    assert stopped.settings()["pin"]["commit"] == git(up.path, "rev-parse", "main")
    stopped.ok("export", "--check")
    assert stopped.ok("clean").json["removed"] == [str(stopped.checkout)]
    assert stopped.applied("toy/lib.py") == BOTH["toy/lib.py"]


def test_other_commands_leave_a_stopped_rebase_alone(stopped, up):
    write(stopped.checkout, BOTH)
    before = stopped.stored(), snapshot(stopped.checkout)
    for command in ("apply", "export", "validate", "rebase"):
        assert "--continue" in stopped.fails(2, command, "toy/fix")
    assert "--continue" in stopped.fails(2, "retire", "toy/fix", "--as", "landed")
    more = up.patch(({"more": "x\n"}, "More"))
    assert "--continue" in stopped.fails(2, "import", "toy/fix", more)
    assert stopped.ok("clean", "--cache").json["kept"][0]["path"] == str(stopped.checkout)
    assert (stopped.stored(), snapshot(stopped.checkout)) == before
    git(stopped.checkout, "add", "-A")
    stopped.ok("rebase", "--continue")


@pytest.mark.parametrize("with_git", [False, True])
def test_several_conflicts_keep_every_message_whole(empty, up, with_git):
    messages = ["First\n\n# Test plan\nRan it.", "Landed", "Third\n\n## Why\nBecause."]
    states = [{"first": "a"}, {"first": "a", "second": "b"}]
    states.append({**states[1], "third": "c"})
    empty.start(up, *zip((lib(**state) for state in states), messages, strict=True))
    up.commit(lib(first="x", second="b", third="z"))
    before = empty.stored()
    assert empty.run("rebase").row["conflicts"][0]["patch"] == "0001-first.patch"
    resolve(empty, lib(first="ax", second="b", third="z"))
    assert empty.run("rebase", "--continue").row["conflicts"][0]["patch"] == "0003-third.patch"
    assert empty.stored() == before
    resolve(empty, lib(first="ax", second="b", third="cz"))
    if with_git:
        git(empty.checkout, "-c", "core.editor=true", "rebase", "--continue")
    assert empty.ok("rebase", "--continue").row["outcome"] == "partly-landed"
    log = git(empty.checkout, "log", "--reverse", "--format=%B", "pin..")
    assert log == f"{messages[0]}\n\n{messages[2]}"


def test_abort_restores_the_checkout(stopped):
    before = stopped.stored()
    assert stopped.ok("rebase", "--abort").row["notes"] == []
    assert git(stopped.checkout, "status", "--porcelain", "--branch") == "## series"
    assert (stopped.checkout / "toy/lib.py").read_text() == lib(second="fixed(value)")["toy/lib.py"]
    assert stopped.stored() == before
    assert stopped.ok("clean").json["removed"] == [str(stopped.checkout)]


def test_abort_keeps_all_that_the_user_did(stopped):
    resolve(stopped, lib(second="staged"))
    write(stopped.checkout, {**BOTH, "README": "edited\n", "notes": "new\n"})
    notes = stopped.ok("rebase", "--abort").row["notes"]
    branch = notes[0].split()[-1]
    assert git(stopped.checkout, "show", f"{branch}:toy/lib.py") == BOTH["toy/lib.py"].strip()
    assert "return staged" in git(stopped.checkout, "show", f"{branch}~1:toy/lib.py")
    assert git(stopped.checkout, "status", "--porcelain") == "M README\n?? notes"
    assert stopped.ok("clean").json["removed"] == []


def test_gits_own_abort_is_not_taken_for_a_resolution(stopped):
    before = stopped.stored()
    git(stopped.checkout, "rebase", "--abort")
    assert "no longer on" in stopped.fails(2, "rebase", "--continue")
    stopped.ok("rebase", "--abort")
    assert stopped.stored() == before
    stopped.ok("apply", "toy/fix")


def test_resolving_a_series_away_does_not_make_it_landed(stopped):
    before = stopped.stored()
    resolve(stopped, THEIRS)
    assert "retire" in stopped.fails(2, "rebase", "--continue")
    stopped.ok("rebase", "--abort")
    assert stopped.stored() == before
    assert stopped.run("rebase").row["outcome"] == "conflict"


def test_continue_refuses_when_the_files_changed_meanwhile(stopped):
    resolve(stopped, BOTH)
    replace(next(stopped.series.glob("*.patch")), "fixed(", "pulled(")
    before = stopped.stored()
    assert "changed after its rebase began" in stopped.fails(2, "rebase", "--continue")
    assert stopped.stored() == before


def again(workspace, saved):
    """Put the series back as it was, with neither a checkout nor a cache."""
    shutil.rmtree(workspace.series)
    write(workspace.root, saved)
    workspace.ok("clean", "--cache")


def test_a_resolution_is_remembered_for_the_same_conflict_only(stopped, up):
    saved = stopped.stored()
    resolve(stopped, BOTH)
    stopped.ok("rebase", "--continue")
    again(stopped, saved)
    up.commit(lib(first="newer", second="theirs(value)"))
    row = stopped.ok("rebase").row
    assert "resolved as you did before" in row["notes"][0]
    expected = lib(first="newer", second="fixed(theirs(value))")
    assert stopped.applied("toy/lib.py") == expected["toy/lib.py"]
    again(stopped, saved)
    up.commit(lib(second="different(value)"))
    assert stopped.run("rebase").row["outcome"] == "conflict"


def test_a_fix_that_was_ported_to_another_file_is_remembered_whole(one, up):
    saved = one.stored()
    moved = {"toy/lib.py": module("first", "third"), "toy/new.py": module("second")}
    up.commit(moved)
    one.run("rebase")
    resolve(one, {**moved, "toy/new.py": module(second="fixed(value)")})
    one.ok("rebase", "--continue")
    again(one, saved)
    one.ok("rebase")
    assert one.applied("toy/new.py") == module(second="fixed(value)")
    again(one, saved)
    up.commit({"toy/new.py": module(second="changed again")})
    assert one.run("rebase").row["outcome"] == "conflict"


def test_neither_upstreams_attributes_nor_the_users_settings_resolve_a_conflict(one, up, tmp_path):
    up.commit({**THEIRS, ".gitattributes": "*.py merge=union\n"})
    write(tmp_path, {"home/.gitconfig": "[merge]\ndefault = union\n[commit]\ngpgsign = true\n"})
    assert one.run("rebase").row["outcome"] == "conflict"
    assert "<<<<<<<" in (one.checkout / "toy/lib.py").read_text()
    resolve(one, BOTH)
    one.ok("rebase", "--continue")


@pytest.mark.parametrize(
    ("mine", "theirs", "state"),
    [
        (lib(second="x"), {"toy/lib.py": None}, "DU toy/lib.py"),
        ({"toy/lib.py": None}, lib(second="x"), "UD toy/lib.py"),
        ({"new": "mine\n"}, {"new": "theirs\n"}, "AA new"),
        ({"data": b"\0mine"}, {"data": b"\0theirs"}, "AA data"),
    ],
)
def test_conflicts_that_are_not_about_lines(empty, up, mine, theirs, state):
    empty.start(up, (mine, "Mine"))
    culprit = up.commit(theirs)
    checked = empty.run("rebase", "--check").row["conflicts"]
    assert [(each["path"], each["commits"][0]["id"]) for each in checked] == [(state[3:], culprit)]
    assert empty.run("rebase").row["conflicts"] == checked
    assert git(empty.checkout, "status", "--porcelain") == state


@pytest.fixture
def first_of_two(empty, up):
    """The first of two patches conflicted, and its resolution is staged."""
    empty.start(up, (lib(first="a"), "First"), (lib(first="a", third="c"), "Third"))
    up.commit(lib(first="x"))
    assert empty.run("rebase").code == 3
    resolve(empty, lib(first="ax"))
    return empty


def finish_with_git_and_look_back(checkout):
    git(checkout, "-c", "core.editor=true", "rebase", "--continue")
    git(checkout, "checkout", "HEAD~1")


def test_looking_at_an_earlier_commit_drops_no_patch(first_of_two):
    before = first_of_two.stored()
    finish_with_git_and_look_back(first_of_two.checkout)
    assert "commits that HEAD lacks" in first_of_two.fails(2, "rebase", "--continue")
    assert first_of_two.stored() == before
    git(first_of_two.checkout, "switch", "series")
    first_of_two.ok("rebase", "--continue")
    assert len(first_of_two.settings()["patches"]) == 2


def test_patches_that_git_never_came_to_are_dropped_only_on_request(first_of_two):
    git(first_of_two.checkout, "commit", "--reuse-message=REBASE_HEAD")
    git(first_of_two.checkout, "rebase", "--quit")
    assert "lacks 0002-third.patch" in first_of_two.fails(2, "rebase", "--continue")
    git(first_of_two.checkout, "switch", "-C", "series")
    assert "0002-third.patch is gone" in first_of_two.ok("rebase", "--continue").row["notes"][0]


def test_abort_keeps_commits_that_are_not_checked_out(first_of_two):
    checkout = first_of_two.checkout
    finish_with_git_and_look_back(checkout)
    git(checkout, "checkout", "pin")
    resolved = git(checkout, "rev-parse", "series")
    (note,) = first_of_two.ok("rebase", "--abort").row["notes"]
    assert git(checkout, "rev-parse", note.split()[-1]) == resolved


@pytest.mark.parametrize(
    ("options", "kept"),
    [(["--author=Other <other@example.org>"], "From: Other"), (["-m", "# Ported"], "# Ported")],
)
def test_an_author_or_heading_given_to_the_resolution_is_kept(first_of_two, options, kept):
    git(first_of_two.checkout, "commit", "-m", "First", *options)
    first_of_two.ok("rebase", "--continue")
    assert kept in (first_of_two.series / "0001-first.patch").read_text()


@pytest.mark.parametrize("conflict", [{}, THEIRS], ids=["clean", "conflict"])
@pytest.mark.parametrize("theirs", ["notes/today", "notes", "notes/today/more"])
def test_an_ignored_file_in_the_way_stops_a_rebase_before_it_begins(one, up, theirs, conflict):
    one.ok("apply", "toy/fix")
    write(one.checkout, {".git/info/exclude": "notes\n", "notes/today": "mine\n"})
    up.commit({theirs: "theirs\n", **conflict})
    before = one.stored(), snapshot(one.checkout)
    assert "could overwrite: notes" in one.fails(2, "rebase")
    assert (one.stored(), snapshot(one.checkout)) == before


def test_an_overlooked_edit_stops_a_rebase_and_other_ignored_files_do_not(one, up):
    one.ok("apply", "toy/fix")
    git(one.checkout, "update-index", "--assume-unchanged", "README")
    write(one.checkout, {".git/info/exclude": "*.so\n", "toy/lib.so": "", "README": "mine\n"})
    up.commit(THEIRS)
    assert "could overwrite: README\n" in one.fails(2, "rebase")
    write(one.checkout, {"README": "toy\n"})
    assert one.run("rebase").code == 3
    one.ok("rebase", "--abort")
    assert (one.checkout / "toy/lib.so").exists()
