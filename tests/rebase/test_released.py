"""A landed series is watched until a release holds it."""

import pytest

from support import git, lib
from support.reporting import Report

MENDED = lib(second="fixed(value)")


def release_branch(up, name, start, files):
    git(up.path, "checkout", "-q", "-B", "cut", start)
    up.commit({"VERSION": name, **files})
    git(up.path, "tag", "-a", "-m", name, name)
    git(up.path, "checkout", "-q", "main")


def released(workspace):
    return workspace.ok("rebase", "--check").row["released_in"]


def test_the_first_release_with_the_content_is_named_and_ends_the_watch(one, up):
    git(up.path, "tag", "v0.1.0")
    landed = up.commit(MENDED)
    one.ok("rebase")
    stored = one.stored()
    release_branch(up, "v0.2.0", "v0.1.0", {})  # later, but cut from before the landing
    release_branch(up, "v0.2.1", landed, lib())  # it has the commit, and undoes it
    for tag in ("v0.3.0rc1", "v2026.01.05.00", "nightly-0.3"):
        git(up.path, "tag", tag)
    assert released(one) is None
    release_branch(up, "v0.2.2", "v0.2.0", MENDED)  # it lacks the commit, and has the change
    release_branch(up, "v0.10.0", landed, lib(second="edited(value)"))
    assert released(one) == "v0.2.2"
    assert one.stored() == stored
    assert one.ok("status").row["released_in"] == "v0.2.2"
    assert "is in the release v0.2.2" in one.text("rebase").out
    assert one.settings()["released_in"] == "v0.2.2"
    assert Report(one).everywhere("drop the patch from v0.2.2 on")
    up.commit(lib())
    assert one.ok("rebase").json["series"] == []
    one.ok("retire", "toy/fix", "--as", "active")
    assert "released_in" not in one.settings()


def test_a_backport_waits_for_a_release_of_its_own_line(one, up):
    git(up.path, "branch", "release/0.1")
    one.ok("rebase", "--onto", "release/0.1")
    up.commit(MENDED)
    git(up.path, "tag", "v0.2.0")
    git(up.path, "branch", "-f", "release/0.1")
    assert released(one) is None
    git(up.path, "tag", "v0.1.1")
    assert released(one) == "v0.1.1"


@pytest.mark.parametrize("way", ["revert", "conflict", "force-push", "retired by hand"])
def test_taking_it_back_first_is_loud_everywhere(one, up, way):
    up.commit(MENDED)
    one.ok(*(("retire", "toy/fix", "--as", "landed") if "hand" in way else ("rebase",)))
    if way == "force-push":
        git(up.path, "reset", "--hard", "HEAD~")
    up.commit(lib())
    if way == "conflict":
        up.commit(lib(second="other(value)"))
    stored, code = one.stored(), 3 if way == "conflict" else 1
    checked = one.text("rebase", "--check")
    assert (checked.code, "TAKEN BACK" in checked.err, one.stored()) == (code, True, stored)
    if way == "force-push":
        assert one.run("rebase", "toy/fix", "--check").code == code
    assert "TAKEN BACK" in one.text("status").out
    report = Report(one)
    assert report.outcome.row["standing"] == "taken back"
    assert report.cases()["(rebase check)"] == "failure"
    assert report.everywhere("taken back")
    assert (one.run("rebase").code, one.settings()["state"]) == (code, "active")


def test_a_nightly_that_lags_has_taken_nothing_back(one, up):
    git(up.path, "branch", "nightly")
    with one.upstream_toml.open("a") as file:
        file.write('nightly = "nightly"\n')
    landed = up.commit(MENDED)
    one.ok("rebase", "--onto", "main")
    assert (one.ok("rebase").row["landed_in"], one.settings()["state"]) == (landed, "landed")


def test_a_series_that_upstream_fixed_in_another_way_is_left_alone(one, up):
    up.commit(lib(second="their_way(value)"))
    one.ok("retire", "toy/fix", "--as", "landed")
    assert one.ok("rebase").json["series"] == []


@pytest.mark.slow
def test_a_wheel_is_judged_by_its_files_and_not_by_its_tag(empty, up, index):
    empty.ok("add", "toy", "--git", up.path, "--pypi", "toy")
    empty.start(up, (MENDED, "Mend"))
    up.commit(MENDED)
    assert "is not known" in empty.ok("rebase").row["notes"][0]
    git(up.path, "tag", "v1.0")
    index.wheel("toy", "1.0", lib())
    index.wheel("toy", "1.1rc1", MENDED)
    assert released(empty) is None
    for version in ("1.1", "1.2"):
        index.wheel("toy", version, lib(second="fixed(value)", third=f"v{version}"))
    index.wheel("toy", "1.3", {"other/rewritten.py": ""})
    assert released(empty) == "1.1"


@pytest.mark.slow
def test_a_release_from_before_the_bug_is_not_named(empty, up, index):
    git(up.path, "tag", "v1.0")
    index.wheel("toy", "1.0", lib())
    up.commit(lib(second="bug(value)"))
    empty.ok("add", "toy", "--git", up.path, "--pypi", "toy")
    empty.start(up, (lib(), "Undo the bug"))
    up.commit(lib())
    assert released(empty) is None
    git(up.path, "tag", "v1.1")
    index.wheel("toy", "1.1", lib())
    assert released(empty) == "1.1"


@pytest.mark.slow
def test_a_release_with_an_edited_version_is_named_only_if_the_proof_passes_there(ws, upstream):
    ws.add_validation(ranks=1)
    upstream.commit({"toy/__init__.py": ws.applied("toy/__init__.py")})
    ws.ok("retire", "toy/fix", "--as", "landed")
    for tag, is_fixed in (("v1.0", "None"), ("v1.1", "1")):
        text = ws.applied("toy/__init__.py").replace("True", is_fixed)
        upstream.commit({"toy/__init__.py": text})
        git(upstream.path, "tag", tag)
        if tag == "v1.0":  # the edit has brought the bug back
            assert ws.run("rebase", "--check", "--validate").code != 0
            assert Report(ws).cases()["(rebase check)"] == "failure"
    assert released(ws) is None
    assert ws.ok("rebase", "--check", "--validate").row["released_in"] == "v1.1"


def test_a_tag_of_something_else_in_the_repository_is_no_release(one, up):
    git(up.path, "tag", "v1.0.0")
    up.commit(MENDED)
    git(up.path, "tag", "helm-chart-0.3.0")
    assert released(one) is None
    git(up.path, "tag", "toy_r1.1.0")
    assert released(one) == "toy_r1.1.0"


def test_an_altered_landing_that_upstream_reverts_is_taken_back(one, up):
    up.commit(lib(second="altered(value)"), "Mend the second function")
    one.ok("retire", "toy/fix", "--as", "landed")
    assert one.ok("rebase", "--check").json["series"] == []
    git(up.path, "revert", "--no-edit", "HEAD")
    checked = one.run("rebase", "--check")
    assert (checked.code, checked.row["taken_back_in"]) == (1, git(up.path, "rev-parse", "HEAD"))
