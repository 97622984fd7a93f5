"""Fetch on one machine, and validate on another that has no network."""

import shutil

import pytest

from support import Workspace, cache_entries, replace, write
from upstreamer.validate.environments import interpreters, layers
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs

pytestmark = pytest.mark.slow


def test_copies_of_the_workspace_and_the_cache_validate_with_no_remote_and_no_index(
    ws, upstream, index, tmp_path, monkeypatch
):
    index.wheel("helper", "1.0", {"helper.py": ""}, requires=["inner"])
    index.wheel("inner", "1.0", {"inner.py": ""})
    index.wheel("torch", "0.1", {"torch/__init__.py": ""})
    write(ws.root, {"patches/toy/upstream.toml": 'format = 1\ngit = "../upstream"\n'})
    ws.add_validation(prelude="import helper, inner, toy", requirements=["helper"], ranks=1)
    ws.add_validation(name="gpu", device="cuda", torch="0.1")
    monkeypatch.setenv("UPSTREAMER_CACHE", str(tmp_path / "kit"))
    row = ws.ok("fetch").row
    assert [each.split("/")[-1].split("-")[0] for each in row["wheels"]] == [
        "helper",
        "inner",
        "torch",
    ]
    assert row["notes"] == ["cpu names no torch: the interpreter must have one"]
    assert cache_entries("environments") == []

    there = Workspace(shutil.copytree(ws.root, tmp_path / "far/away/work"))
    shutil.copytree(tmp_path / "kit", tmp_path / "far/kit", symlinks=True)
    for gone in (upstream.path, index.path, ws.root, tmp_path / "kit", tmp_path / "cache"):
        shutil.rmtree(gone)
    monkeypatch.setenv("UPSTREAMER_CACHE", str(tmp_path / "far/kit"))
    assert there.ok("fetch").err == ""
    assert there.ok("validate").verdicts == {"cpu": "fixed", "gpu": "skipped"}
    arguments = Cache(lambda _: None), interpreters.inspect(None), Needs(torch="0.1")
    assert layers.prepare(*arguments).python.torch == "0.1"

    replace(there.toml, '"helper"', '"unheard-of"')
    assert "unheard-of" in there.fails(4, "fetch")
