"""Each command's whole output, as text and as JSON, and the files that it renders.

After an intended change, run `make snapshots` and read the diff of the folder `snapshots`.
"""

import os
import re
import shutil
from pathlib import Path

import pytest

from support import FIXED, GLOO, Workspace, git, lib, write
from support.recorded import HELPER, with_runs

SNAPSHOTS = Path(__file__).with_name("snapshots")
# What differs between runs or machines, and what stands for it.
_MASKS = {
    r"\d{8}T\d{6}Z-[0-9a-f]{8}": "<run>",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|\+00:00)?": "<time>",
    r"\b\d+\.\d s\b": "<seconds> s",
    r'"(seconds|seed)": [\d.e-]+': r'"\1": <number>',
    r"(?<=seed )\d+|(?<=SEED=)\d+": "<seed>",
    r"127\.0\.0\.1:\d+": "<server>",
    r"toy-[0-9a-f]{8}\b": "toy-<id>",
    r"toy-[0-9a-f]{16}\b": "toy-<hash>",
    r'"against": "\w+"': '"against": "<commit>"',
    r'"torch": "2[^"]+"': '"torch": "<version>"',
    r"(?s)<style>.*</style>": "<style/>",
}


class Transcript:
    """Runs commands, and keeps what a user would see of them."""

    def __init__(self, form, folder):
        self._form, self._folder, self._parts = form, folder, []

    def run(self, workspace, *args):
        outcome = workspace.run(*args) if self._form == "json" else workspace.text(*args)
        self._parts.append(f"$ upstreamer {' '.join(map(str, args))}\n{outcome.out}")
        if self._form == "text":
            # How far the ranks have come is reported by the clock.
            lines = [line for line in outcome.err.splitlines() if not line.startswith("  rank")]
            self._parts += [f"stderr: {line}\n" for line in lines]
        self._parts.append(f"exit code {outcome.code}\n\n")

    def show(self, path):
        if self._form == "text":
            self._parts.append(f"$ cat {path}\n{path.read_text()}\n")

    def compare(self, name):
        text = "".join(self._parts).replace(str(self._folder), "<folder>")
        for pattern, mask in _MASKS.items():
            text = re.sub(pattern, mask, text)
        snapshot = SNAPSHOTS / f"{name}-{self._form}.txt"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            snapshot.write_text(text)
        assert text == snapshot.read_text()


@pytest.fixture(params=["text", "json"])
def transcript(request, tmp_path):
    return Transcript(request.param, tmp_path)


def test_editing_a_series(transcript, upstream, tmp_path):
    ws = Workspace(tmp_path / "work")
    transcript.run(ws, "init")
    transcript.run(ws, "add", "toy", "--git", upstream.path)
    transcript.run(ws, "new", "toy/fix", "--pin", "main")
    transcript.run(ws, "import", "toy/fix", upstream.fix())
    git(ws.root, "init", "-q")
    git(ws.root, "add", "-A")
    git(ws.root, "commit", "-q", "-m", "Start")
    transcript.run(ws, "apply", "toy/fix")
    ws.commit({"README": "toy, which divides\n"}, "Say that it divides")
    transcript.run(ws, "validate")
    transcript.run(ws, "export", "--check")
    transcript.run(ws, "export")
    transcript.run(ws, "diff", "toy/fix")
    transcript.run(ws, "new", "toy/top", "--depends-on", "fix")
    transcript.run(ws, "retire", "toy/top", "--as", "withdrawn", "--reason", "Not wanted")
    transcript.run(ws, "status")
    transcript.run(ws, "status", "toy/fx")
    transcript.run(ws, "describe", "toy/fix")
    transcript.run(ws, "fetch")
    transcript.run(ws, "collect")
    transcript.run(ws, "clean")
    for name in ("series.toml", "0002-say-that-it-divides.patch"):
        transcript.show(ws.series / name)
    transcript.compare("editing")


def test_stored_evidence_and_what_is_rendered_from_it(transcript, tmp_path):
    ws = with_runs(tmp_path / "work")
    rendered = ws.root / ".upstreamer/rendered"
    transcript.run(ws, "status")
    transcript.run(ws, "describe", "toy/fix")
    transcript.show(rendered / "toy/fix/description.md")
    transcript.run(ws, "report")
    for name in ("report.html", "report.md", "report.xml"):
        transcript.show(rendered / name)
    transcript.run(ws, "evidence", "list")
    transcript.run(ws, "evidence", "export", "-o", "runs.tar.gz")
    shutil.rmtree(ws.root / ".upstreamer/evidence")
    transcript.run(ws, "evidence", "import", "runs.tar.gz")
    write(ws.root, {HELPER: "EDITED = True\n"})
    transcript.run(ws, "status")
    transcript.run(ws, "describe", "toy/fix")
    transcript.run(ws, "evidence", "prune", "--keep", "0")
    transcript.compare("evidence")


def test_rebasing(transcript, up, tmp_path):
    ws = Workspace(tmp_path / "work")
    ws.ok("init")
    for name in ("first", "second", "third"):
        ws.start(up, (lib(**{name: "fixed(value)"}), f"Mend {name}"), name=f"toy/{name}")
    ws.start(up, ({"toy/new.py": "ONE = 1\nTWO = 2\n"}, "Add numbers"), name="toy/numbers")
    up.commit(lib(first="fixed(value)"), "Mend first (#1)")
    up.commit(lib(first="fixed(value)", second="other(value)"), "Change second")
    up.commit({"toy/new.py": "ONE = 1\nTWO = 2\n"}, "Add numbers (#2)")
    up.commit({"toy/new.py": "ONE = 1\nTWO = 2.0\n"}, "Use a float")
    transcript.run(ws, "rebase", "--check")
    transcript.run(ws, "status")
    transcript.run(ws, "rebase")
    transcript.run(ws, "rebase", "--abort")
    transcript.run(ws, "status")
    transcript.compare("rebasing")


@pytest.mark.slow
def test_running_ranks(transcript, upstream, tmp_path):
    ws = Workspace(tmp_path / "work")
    ws.ok("init")
    ws.start(upstream, ({"toy/__init__.py": FIXED, "README": "toy, which divides\n"}, "Divide"))
    ws.add_validation("assert toy.FIXED, 'the bug'", ranks=1, fails_with="the bug")
    ws.add_validation(
        "print('loss: 1.5')", "same", ranks=1, role="guard", figure=[{"name": "loss"}]
    )
    ws.add_validation(name="gpu", device="cuda")
    transcript.run(ws, "run")
    transcript.run(ws, "describe", "toy/fix", "--check")
    transcript.run(ws, "ablate", "toy/fix")
    upstream.commit({"README": "a toy\n"}, "Reword")
    upstream.commit({"toy/__init__.py": "FIXED = 1\n"}, "Mend it in another way")
    transcript.run(ws, "bisect", "toy/fix", "--to", "main")
    transcript.run(ws, "rebase", "--check", "--validate")
    transcript.compare("ranks")


@pytest.mark.slow
def test_a_hang(ws, tmp_path):
    transcript = Transcript("text", tmp_path)
    body = "dist.barrier() if RANK == 2 and not toy.FIXED else dist.all_reduce(torch.ones(4))"
    ws.add_validation(f"{body}\ndist.barrier()", prelude=GLOO, ranks=3, fails_with="^hang")
    transcript.run(ws, "validate")
    transcript.compare("hang")


@pytest.mark.forge
@pytest.mark.parametrize("server", ["github"], indirect=True)
def test_publishing(transcript, ready):
    transcript.run(ready, "publish", "toy/fix")
    transcript.run(ready, "publish", "toy/fix", "--allow-unproven", "--yes")
    transcript.run(ready, "status", "--sync")
    transcript.compare("publishing")
