"""The key `needs`."""

from pathlib import Path

import pytest

from support import FIXED, cache_entries, write


@pytest.mark.parametrize(
    ("path", "where"),
    [
        ("assets/tokenizer", "neither in the upstream's tree nor in the workspace"),
        ("/no/such/data", "not on this machine"),
        ("~/data", "not on this machine"),
    ],
)
def test_a_missing_path_skips_before_anything_is_installed(ws, path, where):
    outcome = ws.validate(needs=["README", path], requirements=["absent-package"])
    assert (outcome.code, outcome.validation["verdict"]) == (4, "skipped")
    assert outcome.validation["reason"] == f"needs {path}, which is {where}"
    assert not cache_entries("environments")


def test_a_file_that_only_the_patches_add_cannot_make_a_proof(empty, upstream):
    empty.start(upstream, ({"toy/__init__.py": FIXED, "data/x": "1"}, "Fix, and add data"))
    validation = empty.validate("open('data/x')", needs=["data"]).validation
    assert validation["verdict"] == "skipped"
    assert "neither in the before side's tree" in validation["reason"]


@pytest.mark.slow
def test_it_runs_once_every_path_is_there(ws):
    needs = ["toy/", "README", "data/x", "~/data"]
    reason = ws.validate(needs=needs, ranks=1).validation["reason"]
    assert [path for path in needs if f" {path}," in reason] == ["data/x", "~/data"]
    write(ws.root, {"data/x": ""})
    (Path.home() / "data").mkdir()
    assert ws.ok("validate").validation["verdict"] == "fixed"


def test_it_is_an_input_only_where_it_is_set(ws):
    ws.validate(device="cuda")
    assert "needs" not in ws.records()[0]["inputs"]["settings"]
    ws.toml.write_text(ws.toml.read_text() + 'needs = ["README"]\n')
    assert "settings changed (needs)" in ws.text("status", "toy/fix").out


@pytest.mark.parametrize("path", ["", "../data", "/a\0b", {"path": "data"}])
def test_a_bad_path_is_refused(ws, path):
    ws.add_validation(needs=[path])
    assert "needs" in ws.fails(2, "validate", "toy/fix")
