"""Series on releases, and their moves to and from git history."""

import pytest

from support import git, lib, module, replace, write

pytestmark = pytest.mark.slow

MENDED = lib(second="fixed(value)")
TESTS = "tests/test_lib.py"
OLD_TEST = {TESTS: module("test_one", "test_two")}
NEW_TEST = {TESTS: module("test_one", test_two="fixed")}
FIX = ({**MENDED, **NEW_TEST}, "Mend and test")


def release(index, version, **bodies):
    return index.wheel("toy", version, {**lib(**bodies), "toy/__init__.py": ""})


@pytest.fixture
def both(empty, up, index):
    """An upstream with git history and release 1.0, which does not ship the tests."""
    up.commit(OLD_TEST)
    release(index, "1.0")
    empty.ok("add", "toy", "--git", up.path, "--pypi", "toy")
    return empty


def patches(workspace):
    return {path.name: path.read_bytes() for path in workspace.series.glob("*.patch")}


def test_parts_that_a_release_lacks_survive_any_edit_and_apply_on_git(both, up):
    both.ok("new", "toy/fix", "--pin", "1.0")
    later_test = {TESTS: module(test_one="more", test_two="fixed")}
    imported = both.ok("import", "toy/fix", up.patch(FIX, (later_test, "Test more")))
    assert f"does not ship {TESTS}" in imported.row["notes"][0]
    assert both.applied("toy/lib.py") == MENDED["toy/lib.py"]
    assert not (both.checkout / TESTS).exists()
    both.ok("export", "--check")

    git(both.checkout, "reset", "--soft", "pin")
    both.commit(lib(second="better(value)"), "All in one")
    assert TESTS in both.ok("export", "toy/fix").row["notes"][0]
    assert b"unshipped" not in patches(both)["0001-all-in-one.patch"]

    up.commit({TESTS: OLD_TEST[TESTS].replace("test_two_step_2", "newer")})
    assert both.ok("rebase").row["outcome"] == "clean"
    assert both.applied(TESTS) == later_test[TESTS].replace("test_two_step_2", "newer")
    assert git(both.checkout, "diff", "--name-only", "pin").split() == [TESTS, "toy/lib.py"]


def test_a_missing_module_or_a_wrong_prefix_is_not_taken_for_an_unshipped_file(both, up):
    up.commit({"toy/newer.py": "a\n", "src/toy/lib.py": "a\n"})
    both.ok("new", "toy/fix", "--pin", "1.0")
    module_patch = up.patch(({**MENDED, "toy/newer.py": "b\n"}, "Mend"))
    assert "toy/newer.py" in both.fails(3, "import", "toy/fix", module_patch)
    prefixed = up.patch(({"src/toy/lib.py": "b\n"}, "Mend"))
    assert "release_prefix" in both.fails(3, "import", "toy/fix", prefixed)


def test_there_and_back_again_gives_the_same_files(both, up):
    both.start(up, FIX, ({"README": "mine\n", "tests/test_new.py": "x\n"}, "Say so"))
    before = both.stored()
    row = both.ok("rebase", "--onto", "1.0").row
    assert (row["outcome"], row["onto"]["version"]) == ("clean", "1.0")
    assert f"does not ship README, {TESTS}" in row["notes"][0]
    assert set(both.settings()["pin"]) == {"version", "file", "sha256"}
    assert both.applied("toy/lib.py") == MENDED["toy/lib.py"]
    both.ok("rebase", "--onto", "main")
    assert both.stored() == before


def test_a_conflict_on_a_release_keeps_the_unshipped_parts(both, up, index):
    both.start(up, FIX)
    for version, theirs in (("1.1", "theirs"), ("1.2", "again")):
        release(index, version, second=theirs)
        (conflict,) = both.run("rebase", "--onto", version).row["conflicts"]
        assert (conflict["path"], conflict["commits"][0]["id"]) == ("toy/lib.py", version)
        write(both.checkout, lib(second=f"fixed({theirs})"))
        git(both.checkout, "add", "-A")
        both.ok("rebase", "--continue")
        assert b"+    return fixed\n" in patches(both)["0001-mend-and-test.patch"]


def test_a_module_that_a_release_deleted_is_a_conflict(both, up, index):
    both.start(up, FIX)
    index.wheel("toy", "2.0", {"toy/__init__.py": ""})
    assert (
        both.run("rebase", "--check", "--onto", "2.0").row["conflicts"][0]["path"] == "toy/lib.py"
    )


def test_a_series_of_unshipped_files_alone_never_lands_in_a_release(both, up):
    both.start(up, (NEW_TEST, "Only a test"))
    assert both.ok("rebase", "--onto", "1.0").row["outcome"] == "clean"
    assert len(patches(both)) == 1


def test_an_unshipped_part_that_fits_no_version_says_how_to_mend_it(both, up):
    both.start(up, FIX, pin="1.0")
    replace(both.series / "0001-mend-and-test.patch", "test_two_step_3", "nowhere")
    assert ".upstreamer-unshipped" in both.fails(3, "rebase")


def test_the_first_release_with_the_change_is_named_without_asking_git(both, up, index):
    both.start(up, ({**FIX[0], "tests/test_new.py": "x\n"}, "Mend"), pin="1.0")
    up.path.rename(up.path.with_name("gone"))
    release(index, "1.1", first="newer")
    release(index, "1.2.dev1", second="fixed(value)")
    release(index, "1.2", second="fixed(value)")
    release(index, "1.3", second="edited")
    row = both.run("rebase", "--check", "--onto", "1.3").row
    assert (row["outcome"], row["landed_in"]) == ("edited", "1.2")
    assert row["edited_in"] == "1.3"
    assert "not compared" in row["notes"][0]
    release(index, "1.4.dev1")
    both.upstream_toml.write_text(both.upstream_toml.read_text() + "nightly.prerelease = true\n")
    row = both.ok("rebase").row
    assert (row["outcome"], row["taken_back_in"]) == ("clean", "1.4.dev1")


def test_from_git_the_first_release_with_the_change_is_named(both, up, index):
    both.start(up, FIX)
    release(index, "1.1", second="fixed(value)")
    release(index, "1.2", second="edited")
    assert both.run("rebase", "--onto", "1.2").row["landed_in"] == "1.1"


def test_a_release_from_before_the_bug_is_not_a_landing(both, up):
    up.commit(lib(second="the bug"))
    both.start(up, (lib(), "Undo the bug"))
    assert "not because upstream took it" in both.fails(2, "rebase", "--onto", "1.0")


@pytest.mark.parametrize("known_by", ["its commit", "its tag", "its files", "its date"])
def test_from_a_release_the_search_starts_where_it_was_cut(both, up, index, monkeypatch, known_by):
    up.commit(MENDED, "An old state, which is no landing")
    cut = up.commit(lib())
    stamp = "" if known_by == "its files" else "# stamped when it was packed\n"
    index.wheel("toy", "1.1", {"toy/lib.py": lib()["toy/lib.py"] + stamp})
    both.start(up, (MENDED, "Mend"), pin="1.1")
    if known_by == "its commit":
        replace(both.toml, "pin.file", f'pin.commit = "{cut}"  # where it was cut\npin.file')
    if known_by == "its tag":
        git(up.path, "tag", "v1.1", cut)
    if known_by == "its date":
        monkeypatch.setenv("GIT_COMMITTER_DATE", "2090-01-01T00:00:00Z")
    up.commit(lib(first="newer"))
    assert both.ok("rebase", "--check").row["notes"] == []
    landed = up.commit(lib(first="newer", second="fixed(value)"))
    up.commit(lib(first="newer", second="edited"))
    assert both.run("rebase", "--check").row["landed_in"] == landed
    both.ok("rebase", "--onto", cut)
    assert ("# where it was cut" in both.toml.read_text()) == (known_by == "its commit")


@pytest.mark.parametrize("pin", ["main", "1.0"])
@pytest.mark.parametrize("apart", [True, False], ids=["in its own patch", "in the same patch"])
def test_source_that_a_release_lacks_keeps_a_series_from_landing(both, up, index, pin, apart):
    up.commit({"csrc/k.cpp": "int k = 0;\n"})
    kernel = {"csrc/k.cpp": "int k = 1;\n"}
    commits = [FIX, (kernel, "Mend the kernel")] if apart else [({**MENDED, **kernel}, "Mend")]
    both.start(up, *commits, pin=pin)
    release(index, "1.1", second="fixed(value)")
    row = both.ok("rebase", "--onto", "1.1").row
    assert row["outcome"] == ("partly-landed" if apart else "clean")
    assert any("cannot show whether the changes to csrc/k.cpp" in note for note in row["notes"])
    assert both.settings()["state"] == "active"
    (kept,) = patches(both).values()
    assert b"+int k = 1;\n" in kept


def test_patches_of_tests_and_docs_alone_do_not_hold_up_a_landing(both, up, index):
    docs = {"README": "mine\n", "CHANGELOG.md": "mine\n", "docs/conf.py": "x\n"}
    both.start(up, (MENDED, "Mend"), (NEW_TEST, "Test"), (docs, "Say so"))
    release(index, "1.1", second="fixed(value)")
    assert both.ok("rebase", "--onto", "1.1").row["landed_in"] == "1.1"


def test_a_new_test_does_not_follow_its_unshipped_folder_to_a_look_alike(both, up, index):
    both.start(up, ({**MENDED, "tests/test_new.py": "x\n"}, "Mend"))
    index.wheel(
        "toy", "1.1", {**lib(), "toy/__init__.py": "", "toy/extra/test_lib.py": OLD_TEST[TESTS]}
    )
    assert both.ok("rebase", "--onto", "1.1").row["outcome"] == "clean"
    (patch,) = patches(both).values()
    assert (b"+++ b/tests/test_new.py" in patch, b"test_lib" in patch) == (True, False)


def test_a_fix_stays_landed_when_a_release_renames_its_file_and_edits_beside_it(both, up, index):
    both.start(up, (MENDED, "Mend"), pin="1.0")
    release(index, "1.1", second="fixed(value)")
    index.wheel("toy", "1.2", {"toy/core.py": MENDED["toy/lib.py"].replace("second_step_3", "x")})
    assert both.ok("rebase", "--onto", "1.2").row["landed_in"] == "1.1"


def test_an_older_release_is_not_blamed_for_a_conflict(both, up, index):
    release(index, "0.9", second="older")
    both.start(up, (MENDED, "Mend"), pin="1.0")
    assert both.run("rebase", "--check", "--onto", "0.9").row["conflicts"][0]["commits"] == []
