"""rebase --validate, and other versions of torch and of requirements."""

import sys

import pytest

from support import BROKEN, FIXED, git, replace, write

pytestmark = pytest.mark.slow

MEAN = "assert toy.mean(4, 2) == 2, 'wrong mean'"
KEYS = {"ranks": 1, "fails_with": "wrong mean"}
END = "\n\n# Upstream's changes go below.\n"
FAR = BROKEN + END
CONFLICTING = BROKEN.replace("return total", "return +total")
STATES = {
    "needed": ({"README": "new\n"}, "clean", 0),
    "not-needed": ({"toy/__init__.py": FAR + "mean = lambda a, b: a / b\n"}, "clean", 1),
    "no-longer-fixes": ({"toy/__init__.py": FAR + "mean = lambda a, b: a\n"}, "clean", 1),
    "unknown": ({"toy/__init__.py": FAR + "import gone\n"}, "clean", 1),
    "still-fails": ({"toy/__init__.py": CONFLICTING}, "conflict", 3),
}


@pytest.fixture
def ws(empty, upstream):
    upstream.commit({"toy/__init__.py": FAR})
    empty.start(upstream, ({"toy/__init__.py": FIXED + END}, "Fix"))
    return empty


@pytest.mark.parametrize("finding", STATES)
def test_a_check_says_whether_the_fix_is_still_needed_and_changes_nothing(ws, upstream, finding):
    files, outcome, code = STATES[finding]
    ws.add_validation(MEAN, **KEYS)
    upstream.commit(files)
    stored = ws.stored()
    checked = ws.run("rebase", "--check", "--validate")
    assert (checked.row["finding"], checked.row["outcome"], checked.code) == (
        finding,
        outcome,
        code,
    )
    assert ("lacks the module gone" in checked.row["reason"]) == (finding == "unknown")
    assert ws.stored() == stored
    status = ws.ok("status")
    assert (status.row["last_check"]["finding"], status.validation["verdict"]) == (finding, None)


def test_upstreams_own_fix_is_found_behind_a_conflict_with_the_setup_patch_on(ws, upstream):
    ws.add_validation("import ready\n" + MEAN, **KEYS)
    ws.ok("import", "toy/fix", upstream.patch(({"ready.py": "X = 1\n"}, "Ready")), "--setup", "cpu")
    upstream.commit({"toy/__init__.py": BROKEN.replace("return total", "return total * size**-1")})
    shown = ws.text("rebase", "--check", "--validate")
    assert shown.code == 3
    assert "cpu no longer fails without the patches, in 1 run" in shown.out


def test_the_pin_moves_only_where_the_series_is_proven_and_that_run_is_its_evidence(ws, upstream):
    ws.add_validation(MEAN, **KEYS)
    good = upstream.commit(STATES["needed"][0])
    upstream.commit(STATES["not-needed"][0])
    stored = ws.stored()
    refused = ws.run("rebase", "--validate")
    assert (refused.code, refused.row["moved"], ws.stored()) == (1, False, stored)
    assert not ws.ok("status").row["stale"]
    assert ws.ok("rebase", "--validate", "--onto", good).row["moved"]
    assert ws.settings()["pin"]["commit"] == good
    assert "**fixed**" in ws.description()
    replace(ws.toml, "wrong mean", "wrong")
    assert ws.ok("status").row["stale"]


def test_a_resolution_is_validated_too_and_can_be_mended(ws, upstream):
    ws.add_validation(MEAN, **KEYS)
    new = upstream.commit({"toy/__init__.py": CONFLICTING})
    assert ws.run("rebase", "--validate").code == 3
    write(ws.checkout, {"toy/__init__.py": FIXED.replace("/", "*")})
    git(ws.checkout, "add", "-A")
    refused = ws.run("rebase", "--continue")
    assert (refused.code, refused.row["finding"]) == (1, "no-longer-fixes")
    assert ws.settings()["pin"]["commit"] != new
    write(ws.checkout, {"toy/__init__.py": FIXED})
    git(ws.checkout, "commit", "-qa", "--amend", "--no-edit")
    assert ws.ok("rebase", "--continue").row["finding"] == "needed"
    assert ws.settings()["pin"]["commit"] == new


def test_an_edit_during_the_validation_stops_the_rebase(ws, upstream):
    ws.ok("apply", "toy/fix")
    edit = f"open({str(ws.checkout / 'README')!r}, 'w').write('mine')\n"
    ws.add_validation(edit + MEAN, **KEYS)
    upstream.commit({"README": "new\n"})
    stored = ws.stored()
    assert "edited meanwhile" in ws.fails(1, "rebase", "--validate")
    assert (ws.stored(), (ws.checkout / "README").read_text()) == (stored, "mine")


def test_a_stacked_series_is_checked_on_its_parents_patches(ws, upstream):
    ws.add_validation(MEAN, **KEYS)
    ws.start(upstream, ({"toy/more.py": "X = 1\n"}, "More"), name="toy/top")
    ws.set("toy/top", depends_on="fix")
    write(ws.root, {"validation/top.py": "import toy\nassert toy.FIXED\nimport toy.more\n"})
    with (ws.root / "patches/toy/top/series.toml").open("a") as file:
        file.write('[[validation]]\nname = "top"\nscript = "validation/top.py"\nranks = 1\n')
        file.write('fails_with = "toy.more"\n')
    upstream.commit({"README": "new\n"})
    rows = ws.ok("rebase", "--check", "--validate").rows
    assert [row["finding"] for row in rows.values()] == ["needed", "needed"]


def test_run_options_need_validate(ws):
    assert "only with --validate" in ws.fails(2, "rebase", "--repeat", 2)


def test_with_keeps_its_evidence_beside_the_pinned_one(ws, index):
    for version in ("1.0", "2.0"):
        index.wheel("helper", version, {"helper.py": f"VERSION = {version}\n"})
    ws.set(requirements=["helper==1.0"])
    ws.validate("assert toy.FIXED or helper.VERSION == 2", prelude="import helper, toy", ranks=1)
    other = ws.run("validate", "--with", "helper==2.0").validation
    assert (other["verdict"], other["overrides"]) == ("not-reproduced", {"with": ["helper==2.0"]})
    assert "ran with helper 2.0, where the series names helper==1.0" in other["deviations"]
    assert ws.ok("status").row["result"] == "proven"
    assert "with --with helper==2.0, the verdict is not-reproduced" in ws.description()
    assert "--with" in ws.fails(2, "validate", "--with", "not a requirement")


def test_several_interpreters_each_run_with_their_own_torch(ws, tmp_path):
    metadata = "Metadata-Version: 2.1\nName: torch\nVersion: 99.0\n"
    other = f'#!/bin/sh\nPYTHONPATH="{tmp_path}/site" exec "{sys.executable}" "$@"\n'
    write(tmp_path, {"site/torch-99.0.dist-info/METADATA": metadata, "python": other})
    (tmp_path / "python").chmod(0o755)
    ws.set(torch="2.13.0")
    ws.add_validation(ranks=1)
    row = ws.ok("validate", "--python", sys.executable, "--python", tmp_path / "python").row
    assert [each["overrides"] for each in row["validations"]] == [{}, {"with": ["torch==99.0"]}]
    assert len(ws.ok("status").validation["runs"]) == 1
    replace(ws.toml, "ranks = 1", "ranks = 2")
    assert ws.ok("status").row["stale"]


def test_a_test_that_upstream_deleted_does_not_make_the_fix_needless(empty, upstream):
    fine = "import toy\ndef test_fine(): pass\n"
    bug = "def test_bug(): assert toy.FIXED, 'the bug'\n"
    upstream.commit({"test_toy.py": fine + bug})
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    empty.add_table(pytest=["test_toy.py"], ranks=1)
    upstream.commit({"test_toy.py": fine})
    assert empty.run("rebase", "--check", "--validate").row["finding"] == "unknown"

    empty.add_validation(name="gpu", device="cuda", ranks=64)
    upstream.commit({"test_toy.py": fine + bug, "toy/__init__.py": "FIXED = 1\n"})
    row = empty.run("rebase", "--check", "--validate").row
    assert row["finding"] == "not-needed"
    assert "gpu did not run" in row["reason"]


def test_status_drops_a_finding_once_its_proof_changes(ws, upstream):
    script = ws.add_validation(MEAN, prelude="import helper, toy", **KEYS)
    write(script.parent, {"helper.py": "X = 1\n"})
    upstream.commit(STATES["still-fails"][0])
    ws.run("rebase", "--check", "--validate")
    edits = (script, "4", "6"), (script.parent / "helper.py", "1", "2"), (ws.toml, "wrong", "bad")
    for path, old, new in edits:
        assert ws.ok("status").row["last_check"]["finding"] == "still-fails"
        replace(path, old, new)
        check = ws.ok("status").row["last_check"]
        assert (check["outcome"], check["finding"], check["reason"]) == ("conflict", None, None)
        replace(path, new, old)


def test_a_finding_that_rests_on_an_override_says_so_in_status(ws, upstream):
    ws.add_validation(MEAN, **KEYS)
    upstream.commit({"README": "new\n"})
    ws.ok("rebase", "--check", "--validate", "--env", "MODE=1")
    assert "the patches fix it; ran with --env MODE=1" in ws.text("status").out


def test_a_proof_that_passes_on_the_old_pin_too_says_nothing(ws, upstream):
    ws.add_validation("pass", **KEYS)
    upstream.commit({"README": "new\n"})
    row = ws.run("rebase", "--check", "--validate").row
    assert (row["finding"], "passes on the old pin too" in row["reason"]) == ("unknown", True)


def test_a_race_is_run_as_often_as_its_known_rate_calls_for(ws, upstream):
    ws.add_validation(f"if int(os.environ['UPSTREAMER_SEED']) % 4: {MEAN}", **KEYS)
    ws.ok("validate", "--seed", 0, "--repeat", 8)
    upstream.commit({"README": "new\n"})
    lucky = ("rebase", "--check", "--validate", "--seed", 0)
    assert ws.ok(*lucky).row["finding"] == "needed"
    upstream.commit({"toy/__init__.py": "mean = lambda a, b: a / b\n"})
    row = ws.run(*lucky).row
    assert (row["finding"], "in 4 runs" in row["reason"]) == ("not-needed", True)


def test_a_plain_check_keeps_the_finding_on_the_same_commit_only(ws, upstream):
    ws.add_validation(MEAN, **KEYS)
    upstream.commit(STATES["still-fails"][0])
    ws.run("rebase", "--check", "--validate")
    for wanted in ("still-fails", None):
        ws.run("rebase", "--check")
        assert ws.ok("status").row["last_check"]["finding"] == wanted
        upstream.commit({"README": "new\n"})


@pytest.mark.parametrize("options", [[], ["--validate"]])
def test_a_landed_series_is_retired_only_once_its_proof_passes(ws, upstream, options):
    ws.add_validation(MEAN, **KEYS)
    landed = upstream.commit({"toy/__init__.py": FIXED + END + "mean = lambda a, b: a\n"})
    held = ws.run("rebase", *options)
    assert (held.code, held.row["outcome"], held.row["finding"]) == (1, "landed", "still-fails")
    assert (held.row["retired"], ws.settings()["state"]) == (False, "active")
    upstream.commit({"toy/__init__.py": FIXED + END})
    assert ws.ok("rebase", *options).row["retired"]
    assert ws.settings()["landed_in"] == landed


def test_a_failure_that_took_an_option_to_see_holds_up_later_rebases(ws, upstream):
    ws.add_validation(f"assert 'HARD' not in os.environ, 'wrong mean'\n{MEAN}", **KEYS)
    upstream.commit({"toy/__init__.py": FIXED + END})
    ws.run("rebase", "--check", "--validate", "--env", "HARD=1")
    ws.run("rebase", "--check")
    assert (ws.run("rebase").code, ws.settings()["state"]) == (1, "active")
    assert ws.ok("rebase", "--validate").row["retired"]


def test_an_edited_series_is_retired_once_it_is_found_not_needed(ws, upstream):
    ws.add_validation(MEAN, **KEYS)
    landed = upstream.commit({"toy/__init__.py": FIXED + END})
    upstream.commit({"toy/__init__.py": FIXED.replace("/", "*") + END})
    stored, failing = ws.stored(), ws.run("rebase", "--validate")
    assert (failing.code, failing.row["finding"], ws.stored()) == (3, "still-fails", stored)
    upstream.commit({"toy/__init__.py": FIXED.replace("/", "//") + END})
    assert (ws.ok("rebase", "--check", "--validate").row["outcome"], ws.stored()) == (
        "edited",
        stored,
    )
    ws.ok("rebase", "--validate")
    assert (ws.settings()["state"], ws.settings()["landed_in"]) == ("landed", landed)
    assert "1 of 2 changed lines left" in ws.settings()["reason"]
