"""What a run records, and when the record is stale."""

import hashlib
import shutil
import sys
from pathlib import Path

import pytest

from support import Workspace, git, replace, write

PATCH = "patches/toy/fix/0001-divide-by-the-size.patch"
TOML = "patches/toy/fix/series.toml"
SCRIPT = "validation/toy/cpu.py"


@pytest.fixture
def proven(ws, tmp_path_factory):
    """A proven series whose script has two helpers. One real run serves all tests here."""
    saved = tmp_path_factory.getbasetemp() / "proven-workspace"
    if not saved.exists():
        write(ws.root, {"validation/toy/helper.py": "X = 1\n", "lib/by_path.py": "Y = 1\n"})
        prelude = "import helper, toy\nexec(open(__file__[:-21] + 'lib/by_path.py').read())"
        body = "print('rank', RANK)\nassert toy.FIXED, 'the bug'"
        assert (
            ws.validate(body, prelude=prelude, fails_with="the bug", shows="Old words.").code == 0
        )
        shutil.copytree(ws.root, saved)
    moved = Workspace(shutil.copytree(saved, ws.root.parent / "moved"))
    shutil.copy(ws.upstream_toml, moved.upstream_toml)
    return moved


def test_a_run_records_its_inputs_machine_and_ranks(proven):
    (run,) = proven.records()
    proven.ok("apply", "toy/fix")
    (pair,) = run["pairs"]
    assert run["format"] == 1
    assert run["inputs"]["pin"] == {"commit": git(proven.checkout, "rev-parse", "pin")}
    assert pair["before"]["tree"] == git(proven.checkout, "rev-parse", "pin^{tree}")
    assert pair["after"]["tree"] == git(proven.checkout, "rev-parse", "HEAD^{tree}")
    diff = (proven.root / PATCH).read_bytes().split(b"\n---\n")[1]
    assert run["inputs"]["diffs"][0]["sha256"] == hashlib.sha256(diff).hexdigest()
    assert sorted(run["inputs"]["files"]) == ["lib/by_path.py", SCRIPT, "validation/toy/helper.py"]
    assert run["command"][0] == sys.executable
    assert run["versions"]["torch"].startswith("2.")
    assert run["hardware"]["cores"] > 0
    assert run["started"] < run["finished"]
    sides = pair["before"], pair["after"]
    assert [rank["exit_code"] for side in sides for rank in side["ranks"]] == [1, 1, 0, 0]
    logs = proven.ok("status").validation["after"]["logs"]
    assert [Path(log).read_text() for log in logs] == ["rank 0\n", "rank 1\n"]


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        (PATCH, "total / size", "total // size", "0001-divide-by-the-size.patch changed"),
        (PATCH, "+    return", "+  return", "0001-divide-by-the-size.patch changed"),
        (TOML, '"0001-divide-by-the-size.patch",', "", "was removed"),
        (TOML, "ranks = 2", "ranks = 3", "settings changed (ranks)"),
        (TOML, '"the bug"', '"bug"', "settings changed (fails_with)"),
        (TOML, "ranks = 2", 'ranks = 2\ndevice = "cuda"', "settings changed (device)"),
        (TOML, "format = 1", 'format = 1\ntorch = "2.9.0"', "requirements changed (torch)"),
        (TOML, "ranks = 2", 'ranks = 2\nrequirements = ["six"]', "requirements changed"),
        (SCRIPT, "print", "repr", f"script {SCRIPT} changed"),
        ("validation/toy/helper.py", "1", "2", "helper validation/toy/helper.py changed"),
        ("lib/by_path.py", "1", "2", "helper lib/by_path.py changed"),
        ("patches/toy/upstream.toml", "# import_path", "import_path", "import settings changed"),
    ],
)
def test_a_changed_input_is_named_and_changing_it_back_restores_the_evidence(
    proven, file, old, new, named
):
    original = (proven.root / file).read_bytes()
    replace(proven.root / file, old, new)
    message = proven.fails(1, "describe", "toy/fix")
    assert "stale" in message
    assert named in message
    status = proven.ok("status")
    assert (status.row["stale"], status.row["result"]) == (True, None)
    assert "stale, was fixed" in proven.text("status").out
    (proven.root / file).write_bytes(original)
    assert proven.ok("status").row["result"] == "proven"


def test_a_moved_pin_is_stale(proven):
    replace(proven.toml, proven.ok("status").row["pin"]["commit"], "1" * 40)
    assert "the pin moved" in proven.fails(1, "describe", "toy/fix")


def test_a_deleted_helper_is_stale_and_the_old_description_is_set_aside(proven):
    rendered = Path(proven.ok("describe", "toy/fix").row["description"])
    text = rendered.read_text()
    (proven.root / "validation/toy/helper.py").unlink()
    assert "helper.py is gone" in proven.fails(1, "describe", "toy/fix")
    assert not rendered.exists()
    assert rendered.with_name("description.stale.md").read_text() == text


def test_words_names_line_ends_and_unrelated_files_do_not_make_it_stale(proven):
    replace(proven.root / PATCH, "Divide by the size", "Take the mean")
    replace(proven.root / PATCH, "never turned", "not turned")
    (proven.root / PATCH).rename(proven.series / "0001-other.patch")
    replace(proven.toml, "0001-divide-by-the-size", "0001-other")
    replace(proven.toml, '"Old words."', '"New words."\ndevice = "cpu"  # a default\nsetup = []')
    write(proven.root, {"validation/toy/unrelated.py": ""})
    for path in (proven.toml, proven.root / SCRIPT, proven.series / "0001-other.patch"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    description = proven.description()
    assert description.startswith("# Take the mean\n\nThe sum was not turned")
    assert "New words." in description


def test_status_and_describe_need_no_git_cache_or_upstream(proven, monkeypatch, tmp_path):
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "upstream")
    monkeypatch.setenv("PATH", "")
    row = proven.ok("status").row
    assert (row["state"], row["result"], row["stale"]) == ("active", "proven", False)
    assert "**fixed**" in proven.description()


def test_a_validation_that_never_ran_blocks_the_description(proven):
    proven.add_validation(name="later", role="guard")
    assert "no evidence yet of later" in proven.fails(1, "describe", "toy/fix")
    assert proven.ok("status").row["result"] is None


@pytest.mark.slow
def test_an_edited_log_is_not_quoted(proven):
    replace(Path(proven.ok("status").validation["before"]["logs"][0]), "the bug", "a worse bug")
    assert "damaged" in proven.fails(2, "describe", "toy/fix")
    assert proven.run("doctor").code == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"format":1', '"format":2', "newer"), ('"pairs"', "pairs", "damaged")],
)
def test_an_unreadable_record_is_reported_and_goes_only_by_name(proven, old, new, cause):
    (record,) = proven.series.glob("evidence/*.json")
    replace(record, old, new)
    assert cause in proven.fails(2, "status")
    proven.ok("clean", "--cache")
    assert "no run" in proven.fails(2, "clean", "--run", "..")
    assert record.exists()
    proven.ok("clean", "--run", record.name.partition(".")[0])
    assert "no evidence" in proven.fails(1, "describe", "toy/fix")
