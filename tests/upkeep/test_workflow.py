"""The nightly workflow: where it is written, what it installs, and what its steps do."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support import BROKEN, FIXED, Workspace, git, stand_in, write
from support.browser import program

FILE = ".github/workflows/upstreamer-nightly.yml"
SOURCE = "git+https://forge.example/tools/upstreamer@v1"


def workflow(ws, *options):
    return Path(ws.ok("init", "--github-actions", *options).json["workflow"]).read_text()


def step(text, name):
    (found,) = (each for each in text.split("\n      - ") if each.startswith(f"name: {name}"))
    return found


def run_step(ws, name, **env):
    """In the shell that a runner uses."""
    script = step(workflow(ws), name).partition("run: ")[2].removeprefix("|\n")
    env.update(RUNNER_TEMP=ws.root.parent, GITHUB_STEP_SUMMARY=ws.root.parent / "summary")
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", textwrap.dedent(script)]
    return subprocess.run(
        command, cwd=ws.root, env={**os.environ, **env}, capture_output=True, text=True
    )


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """`python` and `upstreamer` are this environment's, whatever PATH had."""
    stand_in(monkeypatch, tmp_path, "python", f'exec "{sys.executable}" "$@"')
    stand_in(monkeypatch, tmp_path, "upstreamer", 'exec python -m upstreamer "$@"')


@pytest.mark.browser
@pytest.mark.parametrize("options", [(), ("--install-from", SOURCE)])
def test_actionlint_finds_no_fault(tmp_path, options):
    git(tmp_path, "init", "-q")
    workflow(Workspace(tmp_path / "it's: #1"), *options)
    command = [program("actionlint"), "-shellcheck", program("shellcheck"), tmp_path / FILE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_it_goes_to_the_top_of_the_repository_and_never_over_a_users_file(tmp_path):
    git(tmp_path, "init", "-q")
    ws = Workspace(tmp_path / "our fixes")
    assert ws.ok("init").json["workflow"] is None
    assert not (tmp_path / ".github").exists()
    assert 'working-directory: "our fixes"' in workflow(ws)
    assert ws.ok("init", "--github-actions").json["kept"] == []
    write(tmp_path, {FILE: "mine"})
    assert ws.ok("init", "--github-actions").json["kept"] == [f"../{FILE}"]
    assert (tmp_path / FILE).read_text() == "mine"


def test_only_the_sync_gets_a_token_and_the_report_follows_any_failure(empty):
    text = workflow(empty)
    assert re.findall(r"permissions:\n((?: .*\n)+)", text) == ["  contents: read\n"]
    assert "persist-credentials: false" in text
    assert re.findall(r"github\.token|secrets\.", text) == ["github.token"]
    assert re.search(r"github\.token }}\s+run: upstreamer status --sync\n", text)
    assert "!cancelled()" in step(text, "Validate")
    assert all("always()" in step(text, f"{verb} the report") for verb in ("Write", "Upload"))


@pytest.mark.parametrize(
    "source", ["upstreamer", "upstreamer==1", "./a' || b", "git+https://me:secret@forge.example/a"]
)
def test_a_source_that_is_a_name_or_holds_a_secret_is_refused(tmp_path, source):
    ws = Workspace(tmp_path / "new")
    said = ws.fails(2, "init", "--github-actions", "--install-from", source)
    assert "--install-from" in said
    assert "secret" not in said
    assert not ws.root.exists()


@pytest.mark.parametrize(
    ("url", "default"),
    [
        ("https://me:secret@forge.example/a", " || 'git+https://forge.example/a@abc123'"),
        ("ssh://git@forge.example/a", ""),
        ("file:///home/someone/a", ""),
    ],
)
def test_pips_record_is_the_source_if_a_runner_can_reach_it(
    empty, tmp_path, monkeypatch, url, default
):
    origin = json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc123"}})
    record = {"METADATA": "Name: upstreamer\nVersion: 1\n", "direct_url.json": origin}
    write(tmp_path / "site/upstreamer-1.dist-info", record)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert ("UPSTREAMER_SOURCE" in empty.ok("init", "--github-actions").err) == (not default)
    assert f"${{{{ vars.UPSTREAMER_SOURCE{default} }}}}" in workflow(empty)


def test_the_install_step_never_asks_an_index_for_the_name(empty, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "python", 'echo "$@"')
    for source in ("", "upstreamer"):
        done = run_step(empty, "Install", UPSTREAMER_SOURCE=source)
        assert done.returncode == 1
        assert done.stdout.startswith("::error::Set the repository variable UPSTREAMER_SOURCE")
    done = run_step(empty, "Install", UPSTREAMER_SOURCE=SOURCE)
    assert (done.returncode, done.stdout) == (0, f"-m pip install {SOURCE}\n")


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_a_night_starts_from_the_earlier_ones_and_sees_a_landing_undone(ws, upstream, tmp_path):
    def night(number):
        git(tmp_path, "clone", "-q", ws.root, f"night-{number}")
        runner = Workspace(tmp_path / f"night-{number}")
        assert run_step(runner, "Unpack the earlier nights").returncode == 0
        asked = run_step(runner, "Ask whether each fix")
        runner.run("validate", "--repeat", number)
        assert run_step(runner, "Pack this night").returncode == 0
        assert git(runner.root, "diff", "--name-only") == ""
        return runner, asked

    ws.add_validation(name="gpu", device="cuda")
    assert "rebase --check --validate" in step(workflow(ws), "Ask whether each fix")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Our fixes"]):
        git(ws.root, *command)
    upstream.commit({"toy/__init__.py": FIXED})
    first, asked = night(1)
    assert asked.returncode == 0
    upstream.commit({"toy/__init__.py": BROKEN})
    second, asked = night(2)
    assert (asked.returncode, "TAKEN BACK" in asked.stderr) == (1, True)
    earlier, later = ({run["id"] for run in each.records()} for each in (first, second))
    assert set() < earlier < later


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_a_missing_gpu_is_a_warning_but_a_missing_download_fails_and_is_reported(ws):
    ws.add_validation(name="gpu", device="cuda")
    done = run_step(ws, "Validate")
    assert (done.returncode, done.stdout.partition(" ")[0]) == (0, "::warning::Some")
    ws.add_validation(requirements=["not-in-the-index"])
    done = run_step(ws, "Validate")
    assert (done.returncode, done.stdout) == (4, "")

    write(ws.root, {"patches/toy/broken/series.toml": "?"})
    assert run_step(ws, "Write the report").returncode == 2
    summary = (ws.root.parent / "summary").read_text()
    assert "**1 error**, **1 failed**" in summary
    assert "No matching distribution found for not-in-the-index" in summary
    assert (ws.root.parent / "report/report.html").is_file()
