"""The tool installed as a user would, running a shipped series. This downloads through pip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PROJECT, Outcome, git

pytestmark = [pytest.mark.usefixtures("real_index"), pytest.mark.examples]
VERDICTS = {"cpu": "fixed", "empty-lengths": "holds", "cuda": "skipped"}


def check_description(outcome, tmp_path):
    text = Path(outcome.row["description"]).read_text()
    unfolded = text.split("<details>")[0]
    assert "RuntimeError: cannot reshape tensor of 0 elements" in unfolded
    assert "With this change, it passes on every rank." in unfolded
    assert "The GPU check `cuda` did not run" in unfolded
    assert "2 ranks on CPU (gloo)" in unfolded
    for local in (tmp_path.parent, PROJECT, Path.home(), sys.base_prefix):
        assert f"{local}/" not in text


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_it_works_installed_outside_the_checkout(tmp_path, source):
    """The new environment has no torch, so the first of these also installs it into the cache."""
    copy = tmp_path / "copy"
    for name in ("patches", "templates", "tooling", "validation"):
        shutil.copytree(PROJECT / name, copy / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(PROJECT / name, copy)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, copy], check=True)
        (target,) = tmp_path.glob("*.whl")
    else:
        for arguments in (["init"], ["add", "-A"], ["commit", "--no-gpg-sign", "-nm", "Copy"]):
            git(copy, *arguments)
        target = f"git+{copy.as_uri()}"
    tools = tmp_path / "venv/bin"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tools.parent], check=True)
    install = [sys.executable, "-m", "pip", "--python", tools / "python", "install"]
    subprocess.run([*install, "-c", PROJECT / "constraints.txt", target], check=True)
    shutil.rmtree(copy)

    def upstreamer(*args, **env):
        line = [tools / "upstreamer", "--json", *args]
        done = subprocess.run(
            line, cwd=tmp_path / "home", env={**os.environ, **env}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr + done.stdout
        return Outcome(done.returncode, done.stdout, done.stderr)

    upstreamer("init", "--examples")
    # Once the cache has torch, the run must need no index at all.
    warm = any(Path(os.environ["UPSTREAMER_CACHE"]).glob("*/environments/torch-*"))
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.devnull}
    outcome = upstreamer("run", "torchrec/empty-batch", **(offline if warm else {}))
    assert ("has no torch; installing torch==2.13.0" in outcome.err) != warm
    assert outcome.verdicts == VERDICTS
    check_description(outcome, tmp_path)
