"""A linked copy of a series on another branch or release."""

import pytest

from support import git, lib, replace, write

BRANCH, COPY = "release/0.3", "toy/old"
MENDED = lib(second="fixed(value)")
BACKPORT = ("backport", "toy/fix", "--onto", BRANCH, "--as", COPY)
AGAIN = ("backport", "toy/fix", "--as", "old")


def on_branch(up, files):
    git(up.path, "checkout", "-q", BRANCH)
    commit = up.commit(files)
    git(up.path, "checkout", "-q", "main")
    return commit


@pytest.fixture(autouse=True)
def cut(up):
    git(up.path, "branch", BRANCH)
    return on_branch(up, {"VERSION": "0.3\n"})


def edit(workspace, files, name="toy/fix"):
    workspace.ok("apply", name)
    workspace.commit(files, f"Improve {name}", name)
    workspace.ok("export", name)


def original(workspace, name=COPY):
    return workspace.ok("status", name).row["original"]


def source(workspace, name=COPY):
    return {"toy/lib.py": workspace.applied("toy/lib.py", name)}


def resolve(workspace, files):
    checkout = workspace.checkout.with_name("old")
    write(checkout, files)
    git(checkout, "add", "-A")
    return checkout


def test_a_copy_has_the_validations_and_nothing_that_happened_to_the_original(one, up, cut):
    one.validate(device="cuda")
    one.set(pull_request="https://forge.example/org/toy/pull/7")
    up.commit(MENDED)
    one.ok("rebase")
    before = one.stored()
    row = one.ok(*BACKPORT).row
    assert (row["name"], row["outcome"], row["onto"]["commit"]) == (COPY, "clean", cut)
    assert before.items() <= one.stored().items()
    settings = one.settings(COPY)
    assert settings["validation"] == one.settings()["validation"]
    assert (settings["state"], settings["tracks"]) == ("active", BRANCH)
    assert (settings["backport_of"], settings["related"]) == (
        "toy/fix",
        [one.settings()["pull_request"]],
    )
    assert not {"pull_request", "landed_in"} & set(settings)
    assert one.ok("status", COPY).validation["verdict"] is None
    assert source(one) == MENDED
    assert one.ok("rebase").rows[COPY]["outcome"] == "clean"
    landed = on_branch(up, MENDED)
    assert one.ok("rebase").rows[COPY]["landed_in"] == landed


def test_a_copy_on_a_tag_or_commit_of_main_does_not_follow_the_nightly(one, up):
    commit = git(up.path, "rev-parse", "main")
    git(up.path, "tag", "v0.4.0")
    for name, onto, tracks in [
        ("a", "v0.4.0", "v0.4.*"),
        ("b", commit, commit),
        ("c", "main", None),
    ]:
        assert one.ok("backport", "toy/fix", "--onto", onto, "--as", name).row["tracks"] == tracks


def test_nothing_is_made_where_the_base_has_the_fix_or_the_input_is_bad(one, up):
    before, landed = one.stored(), on_branch(up, MENDED)
    row = one.ok(*BACKPORT).row
    assert (row["outcome"], row["landed_in"]) == ("landed", landed)
    on_branch(up, lib(second="edited(value)"))
    edited = one.run(*BACKPORT)
    assert (edited.code, edited.row["outcome"]) == (3, "edited")
    assert "no branch, tag or commit" in one.fails(2, *AGAIN, "--onto", "nope")
    assert "--onto" in one.fails(2, *AGAIN)
    assert "no backport of" in one.fails(2, *BACKPORT[:-1], "fix")
    assert "another upstream" in one.fails(2, *BACKPORT[:-1], "other/old")
    assert one.stored() == before


def test_a_conflict_is_aborted_without_a_trace_or_continued(one, up):
    before = one.stored()
    on_branch(up, lib(second="older(value)"))
    assert one.run(*BACKPORT).code == 3
    assert one.ok("rebase", "--abort").row["checkout"] is None
    assert one.stored() == before

    assert one.run(*BACKPORT).row["conflicts"][0]["path"] == "toy/lib.py"
    checkout = resolve(one, lib(second="draft"))
    write(one.root, {f"patches/{COPY}/description.md": "My words\n"})
    one.ok("rebase", "--abort")
    assert one.stored() == before
    assert git(checkout, "branch", "--list", "aborted-*")
    assert next(one.root.glob(".upstreamer/aborted/*/*/description.md")).read_text() == "My words\n"

    one.run(*BACKPORT)
    resolve(one, lib(second="fixed(older(value))"))
    one.ok("rebase", "--continue")
    assert (source(one), original(one)) == (lib(second="fixed(older(value))"), "same")

    edit(one, lib(second="better(value)"))
    before = one.stored()
    assert one.run(*AGAIN).code == 3
    one.ok("rebase", "--abort")
    assert one.stored() == before
    assert (checkout / "toy/lib.py").read_text() == lib(second="fixed(older(value))")["toy/lib.py"]


def test_only_a_change_to_the_originals_change_counts(one, up):
    one.ok(*BACKPORT)
    text = lib()["toy/lib.py"].replace("second_step_2", "near")
    up.commit({"toy/lib.py": None, "toy/moved.py": f"import os\n{text}"})
    on_branch(up, {"toy/lib.py": "import sys\n" + lib()["toy/lib.py"]})
    one.ok("rebase")
    assert original(one) == "same"
    edit(one, {"toy/more.py": "x = 1\n"})
    up.commit({"README": "later\n"})
    one.ok("rebase")
    assert "backport of toy/fix, which has changed since" in one.text("status", COPY).out
    one.ok(*one.ok("status", COPY).row["next"].split()[1:])
    assert (one.applied("toy/more.py", COPY), original(one)) == ("x = 1\n", "same")
    assert "fixed(value)" in one.applied("toy/lib.py", COPY)


def test_the_copys_own_work_is_never_replaced_unasked(one):
    one.ok(*BACKPORT)
    edit(one, {"toy/own.py": "x = 1\n"}, COPY)
    edit(one, lib(second="better(value)"))
    assert "--use copy" in one.fails(2, *AGAIN)
    one.ok(*AGAIN, "--use", "copy")
    assert (source(one), original(one)) == (MENDED, "same")
    one.ok(*AGAIN, "--use", "original")
    assert source(one) == lib(second="better(value)")
    checkout = one.checkout.with_name("old")
    kept = git(checkout, "branch", "--list", "replaced-*")
    assert git(checkout, "show", f"{kept}:toy/own.py") == "x = 1"


def test_a_patch_that_lands_on_main_alone_is_not_taken_from_the_copy(one, up):
    edit(one, lib(second="fixed(value)", third="also"))
    one.ok(*BACKPORT)
    up.commit(MENDED)
    assert one.ok("rebase", "toy/fix").row["outcome"] == "partly-landed"
    assert original(one) == "same"
    edit(one, lib(second="fixed(value)", third="better"))
    assert "would lose them" in one.fails(2, *AGAIN)


def test_an_original_that_is_broken_or_renamed_is_named_and_can_be_linked_again(one):
    one.ok(*BACKPORT)
    replace(one.toml, "format", "?format")
    assert original(one) == "unreadable"
    replace(one.toml, "?format", "format")
    one.series.rename(one.series.with_name("renamed"))
    assert original(one) == "gone"
    one.ok("backport", "toy/renamed", "--as", COPY)
    assert (one.settings(COPY)["backport_of"], original(one)) == ("toy/renamed", "same")


def test_a_stacked_series_brings_its_parent_or_goes_on_the_parents_copy(one, up):
    better = lib(second="better(fixed(value))")
    one.ok("new", "toy/top", "--depends-on", "fix")
    edit(one, better, "toy/top")
    top = ("backport", "toy/top", "--onto", BRANCH, "--as")
    one.ok(*top, "alone")
    one.ok(*BACKPORT)
    one.ok(*top, "stacked")
    for name, parent, count in [("toy/alone", None, 2), ("toy/stacked", COPY, 1)]:
        settings = one.settings(name)
        assert (settings.get("depends_on"), len(settings["patches"])) == (parent, count)
        assert (source(one, name), original(one, name)) == (better, "same")
    on_branch(up, MENDED)
    assert f"rebase {COPY} --onto {BRANCH}" in one.fails(2, *top, "late")
    one.ok("rebase", COPY)
    assert one.ok(*top, "late").row["outcome"] == "partly-landed"
    assert source(one, "toy/late") == better


def test_a_setup_patch_is_carried_to_the_branch(one, up):
    setup = up.patch((lib(first="ready"), "Get ready"))
    write(one.series, {"setup/ready.patch": setup.read_bytes()})
    one.add_validation(setup=["setup/ready.patch"])
    on_branch(up, {"toy/lib.py": lib()["toy/lib.py"].replace("first_step_2", "older")})
    assert one.ok(*BACKPORT).row["notes"] == []
    assert "older(" in (one.root / f"patches/{COPY}/setup/ready.patch").read_text()
