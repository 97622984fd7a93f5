"""The checkout is the user's: no command discards work in it."""

import shutil

import pytest

from support import FIXED, git, replace, snapshot, write


def edit(checkout):
    write(checkout, {"toy/__init__.py": FIXED + "MINE = 1\n"})


def commit(checkout):
    edit(checkout)
    git(checkout, "commit", "-qam", "Mine")


def commit_and_look_away(checkout):
    commit(checkout)
    git(checkout, "checkout", "-q", "HEAD~1")


UNEXPORTED = {
    "an edit": edit,
    "a new file": lambda checkout: write(checkout, {"toy/new.py": ""}),
    "a commit": commit,
    "a commit that is not checked out": commit_and_look_away,
    "a new message": lambda checkout: git(checkout, "commit", "--amend", "-qm", "Reworded"),
    "a dropped commit": lambda checkout: git(checkout, "reset", "--hard", "pin"),
    "a rebase": lambda checkout: git(
        checkout, "-c", "sequence.editor=echo break >>", "rebase", "-i", "pin"
    ),
}
ASIDE = {
    "a stash": lambda checkout: (edit(checkout), git(checkout, "stash")),
    "a commit left behind": lambda checkout: (
        git(checkout, "checkout", "--detach"),
        commit(checkout),
        git(checkout, "checkout", "series"),
    ),
    "a branch": lambda checkout: git(checkout, "branch", "idea"),
    "an ignored file": lambda checkout: write(
        checkout, {".git/info/exclude": "notes\n", "notes": "x"}
    ),
    "a hidden edit": lambda checkout: (
        git(checkout, "update-index", "--assume-unchanged", "toy/__init__.py"),
        edit(checkout),
    ),
}


def test_apply_gives_one_commit_per_patch_and_follows_the_files(ws, upstream):
    assert ws.ok("apply", "toy/fix").row["checkout"] == str(ws.checkout)
    ws.ok("import", "toy/fix", upstream.patch(({"new": "x\n"}, "Second")))
    ws.ok("apply", "toy/fix")
    assert git(ws.checkout, "log", "--format=%s", "pin..") == "Second\nDivide by the size"
    assert git(ws.checkout, "rev-parse", "pin") == git(upstream.path, "rev-parse", "main")
    assert git(ws.checkout, "status", "--porcelain") == ""


@pytest.mark.parametrize("work", UNEXPORTED)
def test_unexported_work_stops_apply_and_validate_and_survives_clean(ws, work):
    ws.ok("apply", "toy/fix")
    UNEXPORTED[work](ws.checkout)
    before = snapshot(ws.checkout)
    for command in ("apply", "validate", "run"):
        assert "unexported" in ws.fails(2, command, "toy/fix")
    assert ws.ok("clean", "--cache").json["kept"][0]["path"] == str(ws.checkout)
    assert snapshot(ws.checkout) == before
    git(ws.checkout, "fsck", "--full")


@pytest.mark.parametrize("work", ASIDE)
def test_clean_keeps_a_checkout_with_work_put_aside(ws, work):
    ws.ok("apply", "toy/fix")
    ASIDE[work](ws.checkout)
    assert ws.ok("clean").json["removed"] == []
    assert ws.checkout.is_dir()


def test_clean_removes_only_what_can_be_rebuilt(ws):
    ws.add_validation(device="cuda")
    description = ws.run("run").row["description"]
    write(ws.checkout, {"toy/__pycache__/x.pyc": ""})
    before = snapshot(ws.root)
    assert len(ws.ok("clean", "--dry-run").json["removed"]) == 2
    assert snapshot(ws.root) == before
    ws.ok("clean")
    gone = set(before) - set(snapshot(ws.root))
    assert {str(path) for path in gone if not path.is_relative_to(ws.checkout)} == {description}
    assert not ws.checkout.exists()


@pytest.mark.parametrize("gone", ["series", "upstream"])
def test_clean_keeps_a_checkout_whose_source_is_gone(ws, upstream, gone):
    ws.ok("apply", "toy/fix")
    shutil.rmtree(ws.series if gone == "series" else upstream.path)
    assert "could not be rebuilt" in ws.ok("clean").json["kept"][0]["reason"]


@pytest.mark.slow
def test_validate_can_be_told_which_to_use_and_the_files_stay_the_truth(ws, tmp_path):
    ws.add_validation("assert toy.MINE", fails_with="MINE")
    ws.ok("apply", "toy/fix")
    edit(ws.checkout)
    assert "commit first" in ws.fails(2, "validate", "--use", "checkout")
    commit(ws.checkout)
    assert ws.ok("validate", "--use", "checkout").validation["verdict"] == "fixed"
    assert "stale" in ws.fails(1, "describe", "toy/fix")
    assert ws.run("run", "--use", "patches").validation["verdict"] == "still-failing"

    ws.ok("import", "toy/fix", git(ws.checkout, "format-patch", "-1", "-o", tmp_path))
    ws.ok("apply", "toy/fix")
    assert ws.ok("status").row["result"] == "proven"


def test_a_stored_patch_that_does_not_apply_is_a_conflict(ws):
    replace(ws.series / "0001-divide-by-the-size.patch", "-FIXED = False", "-FIXED = 0")
    assert "0001-divide-by-the-size.patch does not apply" in ws.fails(3, "apply", "toy/fix")
    assert not ws.checkout.exists()


def test_git_settings_and_an_enclosing_repository_change_nothing(
    ws, upstream, tmp_path, monkeypatch
):
    head = ws.ok("apply", "toy/fix").row["head"]
    second = upstream.patch(({"new": "x \n"}, "Second"))
    ws.ok("clean", "--cache")
    hook = tmp_path / "hooks/post-checkout"
    write(tmp_path, {"hooks/post-checkout": f"#!/bin/sh\ntouch {tmp_path}/hooked\n"})
    hook.chmod(0o755)
    settings = f"[core]\nautocrlf=true\nhooksPath={hook.parent}\n[diff]\nnoprefix=true\n"
    write(
        tmp_path,
        {"home/.gitconfig": settings + "[commit]\ngpgsign=true\n[apply]\nwhitespace=fix\n"},
    )
    git(ws.root, "init", "-q")
    outer = snapshot(ws.root / ".git")
    with monkeypatch.context() as inside_a_hook:
        inside_a_hook.setenv("GIT_DIR", str(ws.root / ".git"))
        inside_a_hook.setenv("GIT_INDEX_FILE", str(ws.root / ".git/index"))
        assert ws.ok("apply", "toy/fix").row["head"] == head
        ws.ok("import", "toy/fix", second)
        ws.ok("apply", "toy/fix")
    assert (ws.checkout / "new").read_bytes() == b"x \n"
    assert snapshot(ws.root / ".git") == outer
    assert not (tmp_path / "hooked").exists()
    assert ".upstreamer" not in git(ws.root, "status", "--porcelain")


def test_an_upstreams_attributes_do_not_make_a_fresh_checkout_dirty(empty, upstream):
    upstream.commit({"make.bat": "a\r\n"})
    write(upstream.path, {".gitattributes": "*.bat text eol=crlf\n"})
    git(upstream.path, "add", ".gitattributes")
    git(upstream.path, "commit", "-qm", "Attributes")
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    empty.ok("apply", "toy/fix")
    (empty.checkout / "make.bat").touch()
    assert git(empty.checkout, "status", "--porcelain") == ""
