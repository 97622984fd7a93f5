"""From the checkout's commits back to patch files, and comparing versions of them."""

import shutil

import pytest

from support import Workspace, git, lib, replace, snapshot, write

FIRST = "0001-mend-the-second-function.patch"
HOSTILE = """
[core]
autocrlf = true
abbrev = 20
quotePath = false
compression = 1
[diff]
noprefix = true
mnemonicPrefix = true
algorithm = patience
context = 9
renames = false
suppressBlankEmpty = true
[format]
signOff = true
signature = mine
[log]
showSignature = true
[i18n]
logOutputEncoding = latin1
[color]
ui = always
"""


@pytest.fixture
def two(one):
    one.ok("apply", "toy/fix")
    one.commit({"notes": "a\n"}, "Add notes")
    one.ok("export", "toy/fix")
    return one


def test_exporting_an_untouched_checkout_changes_nothing(one):
    before = one.stored()
    one.ok("apply", "toy/fix")
    assert one.ok("export", "toy/fix").row["changed"] is False
    assert one.stored() == before


def test_an_export_ends_the_refusals_and_can_be_repeated(two):
    assert two.settings()["patches"] == [FIRST, "0002-add-notes.patch"]
    two.commit({"notes": "b\n"}, "Change notes")
    assert two.ok("export").row["written"] == [str(two.series / "0003-change-notes.patch")]
    assert two.ok("clean").json["removed"] == [str(two.checkout)]
    assert two.applied("notes") == "b\n"


def test_reordering_and_dropping_rename_the_files_and_spare_all_others(two):
    write(two.series, {"0001-add-notes.patch": "not listed, and mine\n"})
    replace(two.toml, f'"{FIRST}",', f'"{FIRST}", # the real fix')
    git(two.checkout, "-c", "sequence.editor=sed -i 1{h\\;d}\\;2G", "rebase", "-i", "pin")
    two.ok("export", "toy/fix")
    assert two.settings()["patches"] == ["0001-add-notes-2.patch", FIRST.replace("1", "2")]
    git(two.checkout, "reset", "--hard", "HEAD~1")
    two.ok("export", "toy/fix")
    assert sorted(path.name for path in two.series.iterdir()) == [
        "0001-add-notes-2.patch",
        "0001-add-notes.patch",
        "description.md",
        "series.toml",
    ]
    assert (two.series / "0001-add-notes.patch").read_text() == "not listed, and mine\n"
    assert "# the real fix" in two.toml.read_text()


def test_an_empty_commit_is_left_out_with_a_note(two):
    git(two.checkout, "commit", "--allow-empty", "-m", "Nothing")
    assert "'Nothing'" in two.ok("export", "toy/fix").row["notes"][0]
    assert len(two.settings()["patches"]) == 2
    two.ok("export", "--check")


def merge(checkout):
    git(checkout, "checkout", "-b", "side", "pin")
    git(checkout, "commit", "--allow-empty", "-m", "Side")
    git(checkout, "checkout", "series")
    git(checkout, "merge", "--no-edit", "side")


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda checkout: write(checkout, {"notes": "edited\n"}), "commit first"),
        (lambda checkout: write(checkout, {"forgotten.py": ""}), "forgotten.py"),
        (lambda checkout: git(checkout, "checkout", "HEAD~1"), "commits that HEAD lacks"),
        (merge, "not one line"),
        (shutil.rmtree, "has no checkout"),
    ],
)
def test_export_refuses_what_would_leave_work_out(two, work, cause):
    work(two.checkout)
    before = two.stored()
    assert cause in two.fails(2, "export", "toy/fix")
    assert two.stored() == before


def test_export_refuses_after_a_pull_and_set_aside_keeps_both_changes(two):
    two.commit({"mine": "x\n"}, "Mine")
    replace(two.series / FIRST, "+    return fixed(", "+    return pulled(")
    before = two.stored(), snapshot(two.checkout)
    assert "changed since `apply`" in two.fails(2, "export", "toy/fix")
    assert (two.stored(), snapshot(two.checkout)) == before

    (note,) = two.ok("apply", "toy/fix", "--set-aside").row["notes"]
    git(two.checkout, "cherry-pick", note.split()[-1])
    two.ok("export", "toy/fix")
    assert two.applied("toy/lib.py") == lib(second="pulled(value)")["toy/lib.py"]
    assert two.applied("mine") == "x\n"


def test_a_checkout_exports_after_the_cache_is_lost(two, tmp_path):
    two.commit({"mine": "x\n"})
    shutil.rmtree(tmp_path / "cache")
    assert len(two.ok("export", "toy/fix").row["patches"]) == 3


def test_setup_patches_stay_out_of_the_checkout_and_survive_an_export(two, up):
    two.add_validation()
    two.ok("import", "toy/fix", "--setup", "cpu", up.patch(({"shim.py": "x\n"}, "Shim")))
    two.ok("apply", "toy/fix")
    assert not (two.checkout / "shim.py").exists()
    git(two.checkout, "reset", "--hard", "pin")
    assert two.ok("export", "toy/fix").row["patches"] == []
    assert (two.series / "setup/0001-shim.patch").exists()


def test_the_bytes_are_the_same_under_any_git_settings(one, tmp_path):
    one.ok("apply", "toy/fix")
    git(one.checkout, "mv", "README", "naïve name")
    one.commit({**lib(first="1", second="2"), "data": bytes(range(256)) * 9}, "Naïve")
    other = Workspace(tmp_path / "other")
    shutil.copytree(one.root, other.root, symlinks=True)
    one.ok("export", "toy/fix")
    write(tmp_path, {"home/.gitconfig": HOSTILE})
    with (other.checkout / ".git/config").open("a") as file:
        file.write(HOSTILE.replace("autocrlf = true", ""))
    other.ok("export", "toy/fix")
    assert sorted(other.stored().values()) == sorted(one.stored().values())


def test_check_needs_no_checkout_and_follows_the_context_width(one):
    one.ok("export", "--check")
    one.set(context=1)
    before = one.stored()
    outcome = one.run("export", "--check")
    assert (outcome.code, outcome.row["written"]) == (1, [str(one.series / FIRST)])
    assert one.stored() == before
    assert not one.checkout.exists()
    one.ok("apply", "toy/fix")
    one.ok("export", "toy/fix")
    assert "@@ -13,3 +13,3 @@" in (one.series / FIRST).read_text()
    one.ok("export", "--check")


@pytest.mark.parametrize("committed", [True, False])
def test_check_fails_on_unexported_work(two, committed):
    two.commit({"mine": "x\n"}) if committed else write(two.checkout, {"mine": "x\n"})
    outcome = two.run("export", "toy/fix", "--check")
    assert (outcome.code, len(outcome.row["written"])) == (1, committed)


def test_a_new_message_keeps_evidence_current_and_a_new_diff_does_not(one):
    one.add_validation(device="cuda")
    description = one.run("run").row["description"]
    git(one.checkout, "commit", "--amend", "-m", "Better words")
    one.ok("export", "toy/fix")
    assert one.ok("status").row["stale"] is False
    one.ok("describe", "toy/fix")
    one.commit({"more": "x\n"})
    one.ok("export", "toy/fix")
    assert one.ok("status").row["stale"] is True
    assert description not in map(str, snapshot(one.root))


def test_diff_compares_with_the_last_commit_or_any_revision(one, up, tmp_path):
    assert "Keep the workspace in git" in one.fails(2, "diff", "toy/fix")
    git(tmp_path, "init", "-q")  # the workspace is a folder inside the repository
    git(tmp_path, "commit", "--allow-empty", "-m", "Before the series")
    git(one.root, "add", "patches")
    git(one.root, "commit", "-m", "Add the series")
    assert one.ok("diff", "toy/fix").row["changed"] is False

    up.commit(lib(first="newer"))
    one.ok("rebase")
    one.ok("apply", "toy/fix")
    write(one.checkout, lib(first="newer", second="better(value)"))
    git(one.checkout, "commit", "-a", "--amend", "--no-edit")
    assert "unexported" in one.ok("diff", "toy/fix").row["notes"][0]
    one.ok("export", "toy/fix")
    shown = one.text("diff", "toy/fix").out
    assert shown.startswith("pin: ")
    assert "-+    return fixed(value)\n    ++    return better(value)" in shown
    assert "newer" not in shown

    row = one.ok("diff", "toy/fix", "HEAD~1").row
    assert row["old_pin"] is None
    assert row["range_diff"].startswith("-:  ------- > 1:")
    assert "no commit 'nope'" in one.fails(2, "diff", "toy/fix", "nope")


def test_check_sees_a_new_date_as_export_does(one):
    one.ok("apply", "toy/fix")
    git(one.checkout, "commit", "--amend", "--no-edit", "--date=2020-01-01T00:00:00Z")
    checked = one.run("export", "--check")
    assert (checked.code, checked.row["written"]) == (1, one.ok("export").row["written"])
    one.ok("export", "--check")
