"""What a pull request's reviewer sees and does."""

import os
import re
import subprocess
import sys
import tempfile
from html import unescape
from pathlib import Path

from support import html


def unfolded(description):
    """The text that shows before any fold is opened."""
    page, folds = html(description), 1
    while folds:
        page, folds = re.subn(r"(?s)<details>((?!<details>).)*?</details>", "", page)
    return " ".join(unescape(re.sub(r"<.*?>", "", page)).split())


def script_of(description):
    """What GitHub's copy button gives."""
    section = html(description).partition("To reproduce")[2]
    return unescape(re.search(r'(?s)<pre lang="sh"><code>(.*?)</code>', section)[1])


def paste(description, tmp_path, **variables):
    """Paste "To reproduce" into an interactive bash, and return its output and its summary."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        ["bash", "--norc", "-i"],
        input=f'exec 3>&1\nbash() {{ command bash "$@" 2>&3; }}\n{script_of(description)}'
        'echo "still in $PWD"\n',
        cwd=(folder := tempfile.mkdtemp(dir=tmp_path)),
        env={**env, "PATH": path, **variables},
        capture_output=True,
        text=True,
        timeout=300,
        start_new_session=True,
    )
    assert done.stdout.endswith(f"still in {folder}\n"), done.stdout + done.stderr
    return done.stdout, re.findall(r"(?m)^.* the change.*: (?:PASS|FAIL).*", done.stdout)
