"""`landed` is a claim: it needs the change in upstream now, line for line."""

import pytest

from support import git, lib, module, replace

MENDED = "fixed(value)"
TEST = {"tests/test_lib.py": module("test_one", "test_two")}


def check(workspace):
    return workspace.run("rebase", "--check").row


def fate(workspace):
    row = check(workspace)
    return tuple(
        row[key] for key in ("outcome", "landed_in", "edited_in", "lines_left", "lines_total")
    )


@pytest.fixture
def three(empty, up):
    empty.start(
        up,
        (lib(first="draft"), "Try the first"),
        (lib(first="final"), "Finish the first"),
        (lib(first="final", third="also"), "Mend the third"),
    )
    return empty


def test_a_squashed_series_is_found_among_later_edits_and_keeps_its_files(three, up):
    patches = {path: data for path, data in three.stored().items() if path.suffix == ".patch"}
    pin = three.settings()["pin"]
    up.commit(lib(second="unrelated"))
    landed = up.commit(lib(first="final", second="unrelated", third="also"), "Other words (#99)")
    up.commit(lib(first="final", second="edited", third="also"))
    row = three.ok("rebase").row
    assert (row["outcome"], row["landed_in"]) == ("landed", landed)
    settings = three.settings()
    assert (settings["state"], settings["landed_in"], settings["pin"]) == ("landed", landed, pin)
    assert patches.items() <= three.stored().items()
    stored = three.stored()
    assert (three.ok("rebase").row["outcome"], three.stored()) == ("landed", stored)


def test_patches_that_landed_one_by_one_with_edits_between_are_edited(three, up):
    up.commit(lib(first="final"))
    edited = up.commit(lib(first="edited"))
    row = check(three)
    assert (row["outcome"], row["dropped"]) == ("conflict", [])
    assert f"edited in {edited[:12]}: 0 of 1 changed line left" in row["notes"][-1]
    last = up.commit(lib(first="edited", third="also"))
    assert fate(three) == ("edited", last, edited, 1, 2)


@pytest.mark.parametrize(
    ("taken", "left"),
    [
        ({"first": "final"}, ["0001-mend-the-third.patch"]),
        ({"first": "draft"}, ["0001-finish-the-first.patch", "0002-mend-the-third.patch"]),
        ({"third": "also"}, ["0001-try-the-first.patch", "0002-finish-the-first.patch"]),
    ],
)
def test_landed_patches_are_dropped_from_a_partly_landed_series(three, up, taken, left):
    landed = up.commit(lib(**taken))
    row = three.ok("rebase").row
    assert (row["outcome"], row["landed_in"]) == ("partly-landed", None)
    assert [each["landed_in"] for each in row["dropped"]] == [landed] * (3 - len(left))
    assert sorted(path.name for path in three.series.glob("*.patch")) == left
    assert (three.settings()["patches"], three.settings()["state"]) == (left, "active")
    assert three.applied("toy/lib.py") == lib(first="final", third="also")["toy/lib.py"]


def test_a_patch_that_cleans_up_after_an_unlanded_one_stays(empty, up):
    empty.start(
        up,
        ({**lib(first="debug"), "new.py": "x\n"}, "Add, with debugging"),
        (lib(third="also"), "Stop debugging, and mend the third"),
    )
    up.commit(lib(third="also"))
    assert empty.ok("rebase").row["outcome"] == "clean"
    assert empty.applied("toy/lib.py") == lib(third="also")["toy/lib.py"]


def test_a_change_that_was_taken_back_is_clean_and_active_until_it_lands_again(one, up):
    landed = up.commit(lib(second=MENDED))
    one.ok("rebase")
    undone = up.commit(lib())
    row = one.ok("rebase", "toy/fix").row
    assert (row["outcome"], row["landed_in"], row["taken_back_in"]) == ("clean", None, undone)
    assert landed[:12] in row["notes"][0]
    assert (one.settings()["state"], "landed_in" in one.settings()) == ("active", False)


def test_a_second_landing_is_the_one_that_is_named(one, up):
    up.commit(lib(second=MENDED))
    up.commit(lib())
    again = up.commit(lib(second=MENDED))
    assert check(one)["landed_in"] == again


def test_a_revert_is_not_hidden_by_later_edits_to_the_same_lines(one, up):
    up.commit(lib(second=MENDED))
    undone = up.commit(lib())
    up.commit(lib(second="something else"))
    row = check(one)
    assert (row["outcome"], row["taken_back_in"]) == ("conflict", undone)


def test_a_revert_is_not_hidden_by_edits_beside_it_or_in_the_tests(empty, up):
    empty.start(up, ({**lib(second=MENDED), **TEST}, "Mend"))
    up.commit({**lib(second=MENDED), **TEST})
    up.commit({"tests/test_lib.py": module("test_one", test_two="edited")})
    assert check(empty)["outcome"] == "landed"
    up.commit({"toy/lib.py": lib()["toy/lib.py"].replace("second_step_3", "beside")})
    assert check(empty)["outcome"] == "edited"


@pytest.mark.parametrize(
    "message",
    ["Undo\n\nThis reverts commit {}.", 'Revert "Guard (#7)" (#9)', "Undo\n\nReverts o/r#7"],
)
def test_a_revert_of_added_lines_is_known_by_its_message_when_it_conflicts(empty, up, message):
    text = lib()["toy/lib.py"]
    guarded = {"toy/lib.py": text.replace("def second(value):\n", "def second(value):\n    x()\n")}
    empty.start(up, (guarded, "Guard"))
    landed = up.commit(guarded, "Guard (#7)")
    undone = up.commit({"toy/lib.py": text.replace("second_step_0", "y")}, message.format(landed))
    row = check(empty)
    assert (row["outcome"], row["taken_back_in"]) == ("conflict", undone)


def test_renames_before_and_after_the_landing_are_followed(empty, up):
    empty.start(up, ({**lib(second=MENDED), **TEST}, "Mend"))
    up.commit({"toy/lib.py": None, "toy/core.py": lib()["toy/lib.py"]})
    landed = up.commit({"toy/core.py": lib(second=MENDED)["toy/lib.py"], **TEST})
    up.commit({"tests/test_lib.py": None, "tests/test_core.py": TEST["tests/test_lib.py"]})
    assert check(empty)["landed_in"] == landed


def test_a_file_that_was_deleted_and_added_elsewhere_is_searched_too(one, up):
    up.commit({"toy/lib.py": None})
    up.commit({"toy/core.py": lib()["toy/lib.py"]})
    landed = up.commit({"toy/core.py": lib(second=MENDED)["toy/lib.py"]})
    up.commit({"README": "later\n"})
    assert check(one)["landed_in"] == landed


def test_the_commit_that_a_merge_brought_in_is_named(one, up):
    up.commit({"README": "meanwhile\n"})
    git(up.path, "merge", "--no-ff", "--no-edit", "work")
    assert check(one)["landed_in"] == git(up.path, "rev-parse", "work")


@pytest.mark.parametrize(
    "state",
    [
        {
            "toy/lib.py": lib(second=MENDED)["toy/lib.py"].replace(
                "    return fixed", "\treturn fixed"
            )
        },
        lib(third=MENDED),
        {"toy/copy.py": lib(second=MENDED)["toy/lib.py"]},
        {"toy/lib.py": None},
    ],
    ids=["other indentation", "another function", "another file", "the file is deleted"],
)
def test_something_similar_is_not_landed(one, up, state):
    up.commit(state)
    assert check(one)["outcome"] in ("clean", "conflict")


@pytest.mark.parametrize("test", [{}, {"tests/test_lib.py": module("test_theirs")}])
def test_a_fix_lands_whatever_upstream_does_with_its_test(empty, up, test):
    empty.start(up, ({**lib(second=MENDED), **TEST}, "Mend"))
    landed = up.commit({**lib(second=MENDED), **test})
    row = check(empty)
    assert (row["outcome"], row["landed_in"]) == ("landed", landed)
    assert any("lacks its changes to tests/test_lib.py" in note for note in row["notes"]) != bool(
        test
    )


def test_a_series_of_tests_alone_is_judged_by_them(empty, up):
    empty.start(up, (TEST, "Test"))
    assert check(empty)["outcome"] == "clean"
    landed = up.commit(TEST)
    assert check(empty)["outcome"] == "landed"
    edited = up.commit({"tests/test_lib.py": module("test_one", test_two="edited")})
    assert fate(empty) == ("edited", landed, edited, 11, 12)


def test_a_test_that_upstream_lacks_is_not_dropped_with_the_patch_before_it(empty, up):
    both = lib(first="a", third="c")
    empty.start(up, (lib(first="a"), "First"), (TEST, "Test the third"), (both, "Third"))
    up.commit(lib(first="a"))
    assert [each["patch"] for each in check(empty)["dropped"]] == ["0001-first.patch"]


def test_half_of_a_patch_is_not_landed(empty, up):
    empty.start(up, ({**lib(second=MENDED), "toy/new.py": "x = 1\n"}, "Mend"))
    up.commit(lib(second=MENDED))
    row = empty.ok("rebase").row
    assert row["outcome"] == "clean"
    assert "0001-mend.patch no longer changes toy/lib.py" in row["notes"][0]
    assert "lib.py" not in (empty.series / "0001-mend.patch").read_text()


def test_a_state_from_before_the_bug_is_not_a_landing(empty, up):
    before_the_bug = git(up.path, "rev-parse", "main")
    up.commit(lib(second="the bug"))
    empty.start(up, (lib(), "Undo the bug"))
    stored = empty.stored()
    assert "not because upstream took it" in empty.fails(2, "rebase", "--onto", before_the_bug)
    assert empty.stored() == stored


def test_a_series_with_no_net_change_is_never_landed(started, upstream):
    upstream.commit({"new": ""})
    assert started.ok("rebase").row["outcome"] == "clean"
    started.ok("apply", "toy/fix")
    started.commit({"README": "there\n"})
    started.commit({"README": "toy\n"})
    started.ok("export")
    upstream.commit({"newer": ""})
    assert started.ok("rebase").row["outcome"] == "clean"


@pytest.mark.parametrize(
    ("message", "mark"),
    [
        ("Mend the Second function (#12)", "the title"),
        ("Other words\n\nDifferential Revision: D4242", "the trailer"),
        ("Other words (#77)", "the pull request #77"),
        (
            "Other words\n\nPull Request resolved: https://example.org/o/r/pull/77",
            "the pull request",
        ),
    ],
)
def test_a_name_alone_is_only_probably_landed_and_retires_nothing(one, up, message, mark):
    replace(
        next(one.series.glob("*.patch")), "---\ndiff", "Differential Revision: D4242\n---\ndiff"
    )
    one.set(pull_request="https://example.org/o/r/pull/77")
    altered = up.commit({"toy/their_way.py": "x\n"}, message)
    row = one.ok("rebase").row
    assert (row["outcome"], row["landed_in"], row["probably_landed_in"]) == ("clean", None, altered)
    assert f"probably landed, altered: {altered[:12]} has {mark}" in row["notes"][0]
    assert one.settings()["state"] == "active"


def test_a_common_title_in_other_files_is_no_sign(empty, up):
    empty.start(up, (lib(second=MENDED), "Fix lint"))
    up.commit({"README": "x\n"}, "Fix lint (#3)")
    assert check(empty)["probably_landed_in"] is None


def with_call(before, **bodies):
    """The module with one more line, above the line that holds `before`."""
    text = lib(**bodies)["toy/lib.py"]
    return {
        "toy/lib.py": text.replace(f"    value = {before}", f"    call()\n    value = {before}")
    }


def test_the_removal_of_added_lines_is_not_hidden_by_edits_to_the_tests(empty, up):
    empty.start(up, ({**with_call("second_step_1"), **TEST}, "Guard"))
    up.commit({**with_call("second_step_1"), **TEST})
    edited = {"tests/test_lib.py": module("test_one", test_two="edited")}
    up.commit({**with_call("second_step_1", third="other"), **edited})
    assert check(empty)["outcome"] == "landed"
    undone = up.commit(lib(third="other"))
    row = check(empty)
    assert (row["outcome"], row["taken_back_in"]) == ("conflict", undone)


def test_added_lines_that_leave_one_of_several_files_are_an_edit(empty, up):
    empty.start(up, ({**with_call("second_step_1"), "toy/new.py": module("call")}, "Add a call"))
    landed = up.commit({**with_call("second_step_1"), "toy/new.py": module("call")})
    up.commit({**lib(third="other"), "toy/new.py": module(call="registered")})
    assert fate(empty)[:2] == ("edited", landed)


def test_a_removal_lands_when_upstream_removes_the_line_and_not_when_it_moves_it(empty, up):
    up.commit(with_call("second_step_0"))
    empty.start(up, (lib(), "Remove the call"))
    up.commit(with_call("second_step_3"))
    up.commit(with_call("second_step_3", first="other"))
    assert "moved the lines" in empty.fails(2, "rebase")
    landed = up.commit(lib(first="other"))
    assert check(empty)["landed_in"] == landed


def test_a_removal_lands_though_upstream_added_the_same_line_elsewhere(empty, up):
    up.commit(with_call("second_step_0"))
    empty.start(up, (lib(), "Remove the call"))
    text = with_call("second_step_0")["toy/lib.py"]
    up.commit(
        {
            "toy/lib.py": text.replace(
                "    value = third_step_3", "    call()\n    value = third_step_3"
            )
        }
    )
    landed = up.commit(with_call("third_step_3"))
    assert check(empty)["landed_in"] == landed


@pytest.mark.parametrize(
    "elsewhere",
    ["def run():\n    call()\n", "class Runner:\n    def run(self):\n        call()\n"],
    ids=["as it was", "indented"],
)
def test_a_removal_does_not_land_when_upstream_moves_the_line_to_another_file(empty, up, elsewhere):
    up.commit(with_call("second_step_0"))
    empty.start(up, (lib(), "Remove the call"))
    up.commit({**lib(), "toy/other.py": elsewhere})
    assert "moved the lines" in empty.fails(2, "rebase")
    up.commit(lib(first="later"))
    assert "moved the lines" in empty.fails(2, "rebase")
    up.commit(with_call("second_step_0", first="later") | {"toy/other.py": None})
    landed = up.commit(lib(first="later"))
    assert check(empty)["landed_in"] == landed


def test_a_removed_function_does_not_land_when_upstream_moves_it(empty, up):
    without = {"toy/lib.py": module("first", "third")}
    empty.start(up, (without, "Remove the second"))
    up.commit({**without, "toy/other.py": module(second="edited on the way")})
    assert "moved the lines" in empty.fails(2, "rebase")


def test_a_removal_lands_though_a_test_or_a_renamed_file_has_the_line(empty, up):
    other = module("fourth") + "    call()\n"
    up.commit({**with_call("second_step_0"), "toy/other.py": other})
    empty.start(up, (lib(), "Remove the call"))
    up.commit({"toy/unrelated.py": "call()\n"})
    renamed = {"toy/other.py": None, "toy/renamed.py": other}
    landed = up.commit(
        {**lib(), **renamed, "tests/test_call.py": "call()\n", "NEWS.md": "call()\n"}
    )
    assert check(empty)["landed_in"] == landed


def test_a_series_that_moves_to_before_its_landing_is_active_until_it_passes_it(one, up):
    before = up.commit(lib(first="other"))
    landed = up.commit(lib(first="other", second=MENDED))
    one.ok("rebase")
    row = one.ok("rebase", "toy/fix", "--onto", before).row
    assert (row["outcome"], row["notes"]) == ("clean", ["it is active again"])
    assert (one.settings()["state"], "landed_in" in one.settings()) == ("active", False)
    assert one.ok("rebase").row["landed_in"] == landed


def test_an_edited_series_stays_as_it_is_and_says_how_much_is_left(empty, up):
    empty.start(up, (lib(first=MENDED, third="also"), "Mend both"))
    landed, stored = up.commit(lib(first=MENDED, third="also")), empty.stored()
    edited = up.commit(lib(first=MENDED))
    shown = empty.text("rebase")
    story = f"landed in {landed[:12]}, edited in {edited[:12]}: 1 of 2 changed lines left"
    assert (shown.code, story in shown.out, empty.stored()) == (3, True, stored)
    assert not empty.checkout.exists()
    assert f"edited, {story}" in empty.text("status").out
    up.commit(lib(third="other"))
    assert fate(empty) == ("edited", landed, edited, 0, 2)
    up.commit(lib(first=MENDED, third="also"))
    assert fate(empty) == ("landed", landed, None, None, None)


def test_reapply_merges_an_edited_series_again(empty, up):
    empty.start(up, (lib(first=MENDED, third="also"), "Mend both"))
    up.commit(lib(first=MENDED, third="also"))
    edited = up.commit(lib(third="also"))
    assert empty.ok("rebase", "--reapply").row["outcome"] == "clean"
    assert empty.settings()["pin"]["commit"] == edited
    assert empty.applied("toy/lib.py") == lib(first=MENDED, third="also")["toy/lib.py"]


def test_an_edit_beside_a_fix_matters_neither_in_its_landing_nor_later(one, up):
    text = lib(second=MENDED)["toy/lib.py"]
    landed = up.commit({"toy/lib.py": text.replace("second_step_3", "beside")})
    up.commit({"toy/lib.py": text.replace("second_step_3", "again")})
    assert one.ok("rebase").row["landed_in"] == landed


def test_a_removed_line_that_returns_beside_a_kept_fix_is_an_edit(empty, up):
    up.commit(with_call("second_step_0"))
    empty.start(up, (lib(third="also"), "Mend the third, and tidy up"))
    landed = up.commit(lib(third="also"))
    edited = up.commit(with_call("second_step_1", third="also"))
    assert fate(empty) == ("edited", landed, edited, 1, 2)


def test_a_removal_does_not_land_when_upstream_copies_its_code_first(empty, up):
    up.commit(with_call("second_step_0"))
    empty.start(up, (lib(), "Remove the call"))
    up.commit({"toy/other.py": with_call("second_step_0")["toy/lib.py"].split("\n\n\n")[1] + "\n"})
    up.commit(lib())
    assert "moved the lines" in empty.fails(2, "rebase")


def test_the_removal_of_a_doubled_line_lands(empty, up):
    once = with_call("second_step_1")
    up.commit({"toy/lib.py": once["toy/lib.py"].replace("    call()\n", "    call()\n" * 2)})
    empty.start(up, (once, "Call it once"))
    assert up.commit(once) == check(empty)["landed_in"]


def test_an_import_that_upstream_has_too_does_not_make_a_moved_line_a_removed_one(empty, up):
    up.commit(with_call("second_step_0"))
    empty.start(up, ({"toy/lib.py": "import os\n" + lib()["toy/lib.py"]}, "Remove the call"))
    up.commit({"toy/lib.py": "import os\n" + with_call("third_step_3")["toy/lib.py"]})
    assert "moved the lines" in empty.fails(2, "rebase")


def test_a_corrected_import_lands_though_another_file_gains_the_wrong_one(empty, up):
    up.commit({"toy/a.py": "import os\nfrom old import name\n"})
    empty.start(up, ({"toy/a.py": "import os\nfrom new import name\n"}, "Import it from new"))
    theirs = {"toy/a.py": "import re\nfrom new import name\n", "toy/b.py": "from old import name\n"}
    assert up.commit(theirs) == check(empty)["landed_in"]


def test_a_renamed_and_a_binary_file_each_count_as_a_whole(empty, up):
    moved = {"toy/lib.py": None, "toy/core.py": lib()["toy/lib.py"], "toy/data": b"\0mine"}
    empty.start(up, (moved, "Move"))
    landed = up.commit(moved)
    up.commit({"toy/core.py": lib(first="later")["toy/lib.py"]})
    assert check(empty)["outcome"] == "landed"
    edited = up.commit({"toy/data": b"\0theirs"})
    assert fate(empty) == ("edited", landed, edited, 2, 3)


def test_a_removal_conflicts_when_upstream_moves_its_function_to_another_file(empty, up):
    up.commit(with_call("second_step_0"))
    empty.start(up, (lib(), "Remove the call"))
    first, second, third = with_call("second_step_0")["toy/lib.py"].split("\n\n\n")
    up.commit({"toy/lib.py": f"{first}\n\n\n{third}", "toy/other.py": f"{second}\n"})
    (conflict,) = check(empty)["conflicts"]
    assert [move["path"] for move in conflict["moved"]] == ["toy/other.py"]
