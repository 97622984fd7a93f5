import json
import runpy
import subprocess
import sys

import pytest

from support import PROJECT, Workspace, snapshot, stand_in, write
from upstreamer.cli.main import upstreamer


def command(*args, cwd=None, options=()):
    line = [sys.executable, *options, "-m", "upstreamer", *args]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True)


def modules_loaded(*args):
    lines = command(*args, options=["-X", "importtime"]).stderr.splitlines()
    loaded = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    assert "upstreamer.cli.main" in loaded
    return loaded


def test_help_and_status_load_nothing_heavy_and_run_loads_no_torch(ws):
    ws.add_validation()
    heavy = {"git", "jinja2", "requests", "filelock", "torch"}
    assert not heavy & modules_loaded("--help")
    assert not heavy & modules_loaded("-C", ws.root, "status")
    assert heavy & modules_loaded("-C", ws.root, "run") == {"git", "jinja2", "filelock"}


def command_names(group):
    for name, each in getattr(group, "commands", {}).items():
        yield name
        yield from (f"{name} {below}" for below in command_names(each))


@pytest.mark.parametrize("name", list(command_names(upstreamer)))
def test_every_command_prints_one_json_object_even_outside_a_workspace(name, tmp_path):
    document = Workspace(tmp_path / "home").text(*name.split(), "--json").json
    assert (document["format"], document["series"]) == (1, [])
    if name not in ("init", "doctor"):
        assert set(document["error"]) == {"kind", "message", "hint"}


def test_the_workspace_is_found_from_inside_a_checkout_with_its_own_patches_folder(ws):
    ws.ok("apply", "toy/fix")
    (ws.checkout / "patches").mkdir()
    found = json.loads(command("status", "--json", cwd=ws.checkout / "patches").stdout)
    assert [row["name"] for row in found["series"]] == ["toy/fix"]


def test_run_prints_verdicts_on_standard_output_and_progress_on_standard_error(ws):
    ws.add_validation()
    outcome = ws.text("run", "toy")
    lines = outcome.out.splitlines()
    assert lines[0] == "toy/fix: proven"
    assert lines[1].split()[:2] == ["cpu", "fixed:"]
    assert "AssertionError: the bug" in lines[2]
    assert lines[-1] == "description: work space/.upstreamer/rendered/toy/fix/description.md"
    assert outcome.err == "toy/fix: cpu: before, on 2 ranks\ntoy/fix: cpu: after, on 2 ranks\n"


def test_init_again_keeps_every_edit(tmp_path):
    workspace = Workspace(tmp_path / "new")
    write(workspace.root, {".gitignore": "mine"})
    assert "torchrec/empty-batch" in workspace.ok("init", "--examples").rows
    assert (workspace.root / ".gitignore").read_text() == "mine\n.upstreamer/\n"
    series = workspace.root / "patches/torchrec/empty-batch"
    write(series, {"description.md": "mine"})
    next(series.glob("0001-*")).unlink()
    before = snapshot(workspace.root)
    assert workspace.ok("init", "--examples").json["kept"] == [
        "patches/torchrec/empty-batch/description.md"
    ]
    assert snapshot(workspace.root) == before


def test_doctor_passes_a_good_machine_and_names_what_is_missing(ws, monkeypatch, tmp_path):
    def problems(outcome):
        checks = outcome.json["checks"]
        return {check["name"]: check["detail"] for check in checks if check["status"] == "problem"}

    assert problems(ws.ok("doctor")) == {}
    stand_in(monkeypatch, tmp_path, "git", "echo git version 2.25.1")
    monkeypatch.setenv("UPSTREAMER_CACHE", str(ws.toml))
    found = problems(ws.run("doctor", "--python", "no-such-python"))
    assert set(found) == {"git", "python", "cache"}
    assert "too old" in found["git"]


def test_without_git_the_exit_code_is_4(ws, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "git is not on PATH" in ws.fails(4, "apply", "toy/fix")


def test_the_command_reference_is_up_to_date():
    made = runpy.run_path(str(PROJECT / "scripts/reference.py"))["render"]()
    assert (PROJECT / "docs/reference.md").read_text() == made, "run `make docs`"
    assert "\n### evidence export\n" in made
    assert "| `-o, --output FILE` | The bundle to write. Required. |" in made
