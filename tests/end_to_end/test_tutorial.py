"""docs/tutorial.md, run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import PROJECT, git

_STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.S)


@pytest.mark.forge
def test_the_tutorial_does_what_it_says(gitea, tmp_path, monkeypatch):
    gitea.create_repository("maintainer/mylib")
    token = gitea.tokens["maintainer"]
    helper = f"!f() {{ echo username=maintainer; echo password={token}; }}; f"
    git(tmp_path, "config", "--global", "credential.helper", helper)
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "URL": f"{gitea.url}/maintainer/mylib.git",
        "GITHUB_API_URL": gitea.api,
        "GITHUB_TOKEN": token,
    }
    steps = _STEP.findall((PROJECT / "docs/tutorial.md").read_text())
    script = "exec 2>&1\n" + "".join(f"{commands}echo NEXT STEP\n" for commands, _ in steps)
    done = subprocess.run(["bash", "-eu", "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

    assert sum(bool(shown) for _, shown in steps) >= 7
    for (_, shown), printed in zip(steps, done.stdout.split("NEXT STEP\n")[:-1], strict=True):
        lines = iter(printed.splitlines())
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert any(re.fullmatch(pattern, each) for each in lines), f"no {line!r} in\n{printed}"
