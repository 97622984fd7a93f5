import json
import runpy
import subprocess
import sys

import pytest

from support import PROJECT, Workspace, snapshot, stand_in, write
from upstreamer.cli.main import COMMANDS, load_command

EVERY_COMMAND = {name: load_command(name) for name in COMMANDS}
EVERY_COMMAND |= {f"evidence {n}": c for n, c in load_command("evidence").commands.items()}


def command(*args, cwd=None, options=()):
    line = [sys.executable, *options, "-m", "upstreamer", *args]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True)


def modules_loaded(*args):
    lines = command(*args, options=["-X", "importtime"]).stderr.splitlines()
    loaded = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    assert "upstreamer.cli.main" in loaded
    return loaded


@pytest.mark.parametrize("arguments", ["--help", "status"])
def test_quick_commands_load_nothing_heavy(ws, arguments):
    heavy = {"git", "jinja2", "requests", "filelock", "detect_secrets", "torch"}
    assert not heavy & modules_loaded("-C", ws.root, arguments)


@pytest.mark.slow
def test_the_command_that_runs_ranks_loads_no_torch_itself(ws):
    ws.add_validation()
    assert "torch" not in modules_loaded("-C", ws.root, "run")
    assert ws.ok("status").row["result"] == "proven"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_of_commands_has_the_summary_that_the_command_gives(name):
    assert load_command(name).help.partition("\n")[0] == COMMANDS[name]


@pytest.mark.parametrize("name", EVERY_COMMAND)
def test_every_command_prints_one_json_object_even_outside_a_workspace(name, tmp_path):
    document = Workspace(tmp_path / "home").text(*name.split(), "--json").json
    assert (document["format"], document["series"]) == (1, [])
    if name not in ("init", "doctor"):
        assert set(document["error"]) == {"kind", "message", "hint"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("new toy/top --depends-on fix --depends-on=other", "--depends-on takes one value"),
        ("import toy/fix -p1 --strip 2 x.patch", "--strip takes one value"),
        ("evidence export -o a --output b", "--output takes one value"),
        ("evidence -C elsewhere list", "-C takes one value"),
        ("validate --env A=1 --env A=2", "A was given two values"),
        ("validate --with six==1 --with Six==2", "six was given twice"),
    ],
)
def test_a_second_value_is_refused_and_not_dropped(ws, arguments, cause):
    before = ws.stored()
    assert cause in ws.fails(2, *arguments.split())
    assert ws.stored() == before


def test_the_same_value_may_be_given_twice(ws):
    ws.ok("new", "toy/top", "--depends-on", "fix", "--depends-on", "fix", "-C", ws.root, "--json")
    assert ws.settings("toy/top")["depends_on"] == "fix"


def test_every_command_reports_all_bad_names_before_any_work(ws, upstream):
    ws.add_validation()
    ws.ok("apply", "toy/fix")
    upstream.commit({"README": "newer\n"})
    before = snapshot(ws.root)
    taking_several = [
        name.split()
        for name, command in EVERY_COMMAND.items()
        if any(param.name == "names" for param in command.params)
    ]
    assert ["rebase"] in taking_several
    for words in taking_several:
        more = ["-o", "runs.tar.gz"] if words == ["evidence", "export"] else []
        outcome = ws.run(*words, "toy/fix", "toy/fx", "../up", *more)
        assert (outcome.code, list(outcome.rows)) == (2, ["toy/fx", "../up"]), words
        assert outcome.rows["toy/fx"]["error"]["hint"] == "Did you mean 'toy/fix'?"
    assert snapshot(ws.root) == before


def test_the_workspace_is_found_from_inside_a_checkout_with_its_own_patches_folder(ws):
    ws.ok("apply", "toy/fix")
    (ws.checkout / "patches").mkdir()
    found = json.loads(command("status", "--json", cwd=ws.checkout / "patches").stdout)
    assert [row["name"] for row in found["series"]] == ["toy/fix"]


@pytest.mark.slow
def test_run_prints_verdicts_on_standard_output_and_progress_on_standard_error(ws):
    ws.add_validation()
    outcome = ws.text("run", "toy")
    lines = outcome.out.splitlines()
    assert lines[0] == "toy/fix: proven"
    assert lines[1].split()[:2] == ["cpu", "fixed:"]
    assert "AssertionError: the bug" in lines[2]
    assert lines[-1] == "description: work space/.upstreamer/rendered/toy/fix/description.md"
    sides = ("before", "after", "control")
    assert outcome.err == "".join(f"toy/fix: cpu: {side}, on 2 ranks\n" for side in sides)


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


@pytest.mark.slow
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
    assert (PROJECT / "docs/reference/commands.md").read_text() == made, "run `make docs`"
    assert "\n### evidence export\n" in made
    assert "| `-o, --output FILE` | The bundle to write. Required. |" in made
