"""Moving a pin: where to, from which sources, and what stays as it was."""

import shutil

import pytest

from support import BROKEN, FIXED, Upstream, Workspace, git, lib, module, replace, snapshot, write

MENDED = "fixed(value)"


def test_a_rebase_moves_the_pin_and_leaves_unmoved_hunks_byte_for_byte(one, up):
    replace(one.toml, 'state = "active"', 'state = "active"  # for now')
    (patch,) = one.series.glob("*.patch")
    before = patch.read_bytes()
    newer = up.commit(lib(third="newer"))
    row = one.ok("rebase").row
    assert (row["outcome"], row["landed_in"], row["onto"]["commit"]) == ("clean", None, newer)
    assert one.settings()["pin"] == {"commit": newer}
    assert patch.read_bytes() == before
    assert "# for now" in one.toml.read_text()
    assert not one.checkout.exists()
    stored = one.stored()
    assert one.ok("rebase").row["outcome"] == "clean"
    assert one.stored() == stored


def test_a_renamed_file_keeps_its_patch_byte_for_byte_when_upstream_edits_it(empty, up):
    moved = {"toy/lib.py": None, "toy/core.py": lib(first="1")["toy/lib.py"]}
    empty.start(up, (moved, "Move"))
    before = (empty.series / "0001-move.patch").read_bytes()
    up.commit({"toy/lib.py": lib()["toy/lib.py"] + module(*"abcdefg")})
    empty.ok("rebase")
    assert (empty.series / "0001-move.patch").read_bytes() == before
    assert "def g(" in empty.applied("toy/core.py")


def test_the_merge_follows_a_rename_and_passes_a_look_alike(one, up):
    twin = module("second").replace("def second", "def twin")
    up.commit({"toy/lib.py": None, "toy/core.py": f"{twin}\n\n{lib()['toy/lib.py']}"})
    one.ok("apply", "toy/fix")
    assert one.ok("rebase").row["outcome"] == "clean"
    expected = f"{twin}\n\n{lib(second=MENDED)['toy/lib.py']}"
    assert (one.checkout / "toy/core.py").read_text() == expected
    one.ok("export", "--check")


def test_a_change_that_follows_its_lines_into_another_function_is_pointed_out(one, up):
    up.commit({"toy/lib.py": lib()["toy/lib.py"].replace("def second", "def other")})
    assert "now changes other in place of second" in one.ok("rebase").row["notes"][0]


def test_onto_takes_a_branch_a_tag_or_a_commit_in_either_direction(one, up):
    commits = [up.commit({"README": f"{number}\n"}) for number in range(4)]
    git(up.path, "branch", "stable", commits[0])
    git(up.path, "tag", "-a", "-m", "Release", "v2", commits[2])
    for onto, at in (("v2", 2), ("stable", 0), (commits[1][:10], 1), ("main", 3), (commits[0], 0)):
        one.ok("rebase", "toy/fix", "--onto", onto)
        assert one.settings()["pin"]["commit"] == commits[at]
    assert "Did you mean 'stable'" in one.fails(2, "rebase", "--onto", "stabel")
    assert "not a valid revision" in one.fails(2, "rebase", "--onto=--upload-pack=x")
    assert "no other option" in one.fails(2, "rebase", "--continue", "--check")
    assert "no rebase" in one.fails(2, "rebase", "--abort")


@pytest.fixture
def nightlies(one, up):
    """Five new commits, which branches and tags name in the ways that nightlies are named."""
    commits = [up.commit({"README": f"{number}\n"}) for number in range(5)]
    git(up.path, "branch", "contribute", commits[0])
    for tag, at in (
        ("w9", 3),
        ("w10", 2),
        ("w10-rc1", 3),
        ("w10.0b2", 3),
        ("w10.a1", 3),
        ("x11", 3),
    ):
        git(up.path, "tag", tag, commits[at])
    subject = f"2026-01-02 nightly release ({commits[1]})"
    git(up.path, "branch", "nightly", git(up.path, "commit-tree", "main^{tree}", "-m", subject))
    return commits


@pytest.mark.parametrize(
    ("setting", "at"),
    [
        ("", 4),
        ('nightly = "contribute"', 0),
        ('nightly = { branch = "nightly", names_commit = true }', 1),
        ('nightly.tags = "w*"', 2),
    ],
)
def test_upstream_toml_says_what_nightly_is(one, nightlies, setting, at):
    one.upstream_toml.write_text(f"{one.upstream_toml.read_text()}{setting}\n")
    assert one.ok("rebase", "--check").row["onto"]["commit"] == nightlies[at]
    if setting:  # without one, `new` takes the word for the name of a branch
        assert one.ok("new", "toy/other", "--pin", "nightly").row["pin"]["commit"] == nightlies[at]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('nightly = { branch = "main", names_commit = true }', "names no commit"),
        ('nightly.tags = "z*"', "no tag"),
        ("nightly.prerelease = true", "needs the source pypi"),
        ('nightly = { branch = "main", tags = "w*" }', "exactly one"),
        ('nightly.brunch = "main"', "Did you mean 'branch'"),
    ],
)
def test_a_nightly_that_cannot_be_found_names_the_cause(one, setting, cause):
    one.upstream_toml.write_text(f"{one.upstream_toml.read_text()}{setting}\n")
    assert cause in one.fails(2, "rebase", "toy/fix", "--check")


def test_check_prints_one_table_changes_no_series_and_shows_in_status(one, up):
    one.start(up, (lib(first="a"), "First"), name="toy/taken")
    one.start(up, (lib(third="b"), "Third"), name="toy/torn")
    one.start(up, (lib(third="b"), "Third"), name="toy/broken")
    write(one.root, {"patches/toy/broken/0001-third.patch": ""})
    landed = up.commit(lib(first="a"))
    up.commit(lib(first="a", third="c"))
    before = one.stored()
    outcome = one.text("rebase", "--check")
    table = [line.split() for line in outcome.out.partition("\n\n")[0].splitlines()]
    assert [[row[0], *row[3:]] for row in table[1:4]] == [
        ["toy/fix", "clean"],
        ["toy/taken", "landed", "in", landed[:12]],
        ["toy/torn", "conflict", "toy/lib.py"],
    ]
    assert (table[4], outcome.code) == (["toy/broken", "error"], 2)
    assert one.stored() == before
    assert not (one.root / ".upstreamer/checkouts").exists()
    assert one.ok("status", "toy/taken").row["last_check"]["landed_in"] == landed
    assert "conflict, toy/lib.py" in one.text("status", "toy/torn").out
    one.ok("rebase", "toy/fix")
    assert one.ok("status", "toy/fix").row["last_check"] is None


def test_what_earlier_checks_remembered_never_changes_an_answer(one, up, tmp_path):
    states = [lib(third="x"), lib(second=MENDED), lib(second="edited"), lib(), lib(second="other")]
    for state, wanted in zip(
        states, ["clean", "landed", "edited", "clean", "conflict"], strict=True
    ):
        up.commit(state)
        warm = one.run("rebase", "--check").row
        (memo,) = (tmp_path / "cache").rglob("memo-*")
        kept = memo.read_bytes()
        memo.write_bytes(b"damaged" * 1000)
        assert one.run("rebase", "--check").row == warm
        assert warm["outcome"] == wanted
        memo.write_bytes(kept)
    git(memo.parent, "gc", "--quiet", "--prune=now")
    assert one.run("rebase", "--check").row == warm


@pytest.mark.parametrize("commit", [True, False])
def test_unexported_work_stops_a_rebase_but_not_a_check(one, up, commit):
    one.ok("apply", "toy/fix")
    one.commit({"mine": "x\n"}) if commit else write(one.checkout, {"README": "mine\n"})
    up.commit({"new": ""})
    before = one.stored(), snapshot(one.checkout)
    assert "unexported" in one.fails(2, "rebase")
    one.ok("rebase", "--check")
    assert (one.stored(), snapshot(one.checkout)) == before


@pytest.mark.slow
def test_setup_patches_follow_and_one_that_conflicts_spoils_only_its_validation(ws, upstream):
    ws.add_validation(name="good")
    ws.add_validation(name="torn")
    ws.ok("import", "toy/fix", "--setup", "good", upstream.patch(({"README": "toy\nx\n"}, "Good")))
    ws.ok("import", "toy/fix", "--setup", "torn", upstream.patch(({"shim": "mine\n"}, "Torn")))
    upstream.commit({"README": None, "README.md": "toy\n", "shim": "theirs\n"})
    row = ws.ok("rebase").row
    assert row["outcome"] == "clean"
    assert [note.split(":")[0] for note in row["notes"]] == [
        "the validation torn will be inconclusive"
    ]
    assert ws.run("validate").verdicts == {"good": "fixed", "torn": "inconclusive"}
    upstream.commit({"toy/__init__.py": FIXED})
    assert ws.ok("rebase").row["outcome"] == "landed"


def test_a_rebase_makes_evidence_stale(ws, upstream):
    ws.add_validation(device="cuda")
    ws.run("run")
    upstream.commit({"toy/other.py": BROKEN})
    ws.ok("rebase")
    assert "the pin moved" in ws.fails(1, "describe", "toy/fix")


def test_retire_changes_the_state_and_keeps_the_files(one):
    one.ok("retire", "toy/fix", "--as", "superseded", "--reason", 'By "another" fix')
    assert one.ok("rebase").json["series"] == []
    row = one.ok("status").row
    assert (row["state"], row["reason"]) == ("superseded", 'By "another" fix')
    assert MENDED in one.applied("toy/lib.py")
    one.ok("retire", "toy/fix", "--as", "active")
    assert "reason" not in one.settings()
    assert one.ok("rebase").row["outcome"] == "clean"


def cloned(tmp_path, up, *options):
    git(up.path, "config", "uploadpack.allowFilter", "true")
    git(up.path, "config", "uploadpack.allowAnySHA1InWant", "true")
    git(tmp_path, "clone", "-q", *options, up.path.as_uri(), "source")
    workspace = Workspace(tmp_path / "other")
    workspace.ok("init")
    workspace.ok("add", "toy", "--git", tmp_path / "source")
    workspace.start(up, (lib(second=MENDED), "Mend"))
    return workspace, tmp_path / "source"


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
def test_shallow_and_partial_clones_work_as_sources(tmp_path, up, option):
    up.commit(lib(first="older"))
    up.commit(lib())
    workspace, source = cloned(tmp_path, up, option)
    up.commit(lib(third="newer"))
    git(source, "pull", "-q")
    assert workspace.ok("rebase").row["outcome"] == "clean"
    assert workspace.applied("toy/lib.py") == lib(second=MENDED, third="newer")["toy/lib.py"]
    landed = up.commit(lib(second=MENDED, third="newer"))
    up.commit(lib(second=MENDED, third="edited"))
    git(source, "pull", "-q")
    assert workspace.ok("rebase").row["landed_in"] == landed


def test_a_gap_in_a_shallow_source_is_admitted_and_closes_when_it_is_deepened(tmp_path, up):
    workspace, source = cloned(tmp_path, up, "--depth=1")
    landed = up.commit(lib(second=MENDED))
    later = up.commit({"README": "later\n"})
    git(source, "fetch", "-q", "--depth=1")
    git(source, "reset", "-q", "--hard", "origin/main")
    row = workspace.ok("rebase", "--check").row
    assert row["landed_in"] == later
    assert "shallow" in row["notes"][0]
    git(source, "fetch", "-q", "--unshallow")
    assert workspace.ok("rebase", "--check").row["landed_in"] == landed


def test_a_partial_clone_works_when_its_origin_is_gone(tmp_path, up):
    up.commit(lib(first="older"))
    up.commit(lib())
    workspace, source = cloned(tmp_path, up, "--filter=blob:none")
    up.commit(lib(third="passed over"))
    up.commit(lib(third="newer"))
    git(source, "pull", "-q")
    shutil.rmtree(up.path)
    assert workspace.ok("rebase").row["outcome"] == "clean"


def test_a_sha256_repository_rebases(empty, tmp_path):
    up = Upstream(tmp_path / "up", lib(), "--object-format=sha256")
    empty.start(up, (lib(second=MENDED), "Mend"))
    up.commit(lib(first="newer"))
    empty.ok("rebase")
    assert empty.applied("toy/lib.py") == lib(first="newer", second=MENDED)["toy/lib.py"]
