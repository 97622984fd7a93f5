"""Workspaces with evidence and no launch: the stored fixture, and variations of its real run."""

import hashlib
import json
import shutil
from datetime import UTC, datetime, timedelta

from support import PROJECT, Workspace, git, snapshot, write

FIXTURE = PROJECT / "tests/fixtures/format-1"
BUNDLE = PROJECT / "tests/fixtures/bundle-format-1.tar.gz"
REAL, SKIPPED = "20261225T064401Z-549ea2f5", "20261225T064403Z-dc2d4219"
RUNS = ".upstreamer/evidence/toy/fix"
HELPER = "validation/toy/helper.py"


def bare(root):
    return Workspace(shutil.copytree(FIXTURE, root, ignore=shutil.ignore_patterns("evidence")))


def with_runs(root):
    workspace = bare(root)
    shutil.copytree(FIXTURE / "evidence", root / ".upstreamer/evidence")
    return workspace


def stored(workspace):
    folder = workspace.root / ".upstreamer/evidence"
    found = {path: data for path, data in snapshot(folder).items() if path.name != ".shared"}
    return {str(path.relative_to(folder)): data for path, data in found.items()}


def record(run_id=REAL):
    return json.loads((FIXTURE / "evidence/toy/fix" / run_id / "run.json").read_text())


def add_run(
    workspace,
    run_id,
    *,
    like=REAL,
    days=0,
    red=False,
    inputs=None,
    message=None,
    log=None,
    **fields,
):
    """A copy of a recorded run. A red one fails with the patches too.

    `message` is added to the before side's error, and `log` replaces the log of its rank 0.
    """
    run, when = record(like), (datetime.now(UTC) - timedelta(days)).isoformat()
    run.update(id=run_id, started=when, finished=when, **fields)
    run["inputs"].update(inputs or {})
    if red:
        run["pairs"][0]["after"] = run["pairs"][0]["before"]
    folder = shutil.copytree(FIXTURE / "evidence/toy/fix" / like, workspace.root / RUNS / run_id)
    if message:
        run["pairs"][0]["before"]["cause"]["message"] += f"; {message}"
    if log:
        hashed = run["pairs"][0]["before"]["ranks"][0]["log"]
        hashed["sha256"] = hashlib.sha256(log.encode()).hexdigest()
        write(folder, {hashed["name"]: log})
    write(folder, {"run.json": json.dumps(run)})


def add_gpu_run(workspace, run_id, **fields):
    """What the fixture's `gpu` validation would record on a machine with the devices."""
    inputs = record(SKIPPED)["inputs"]
    inputs["files"][HELPER] = record()["inputs"]["files"][HELPER]
    hardware = {**record()["hardware"], "accelerators": ["NVIDIA H100"] * 2}
    add_run(workspace, run_id, validation="gpu", inputs=inputs, hardware=hardware, **fields)


def publish(workspace, *cited, **fields):
    text = json.dumps({"format": 1, "cited": cited, **fields})
    write(workspace.root, {".upstreamer/published/toy/fix.json": text})


def commit(workspace):
    """Commit all that git does not ignore, in a repository that is made if need be."""
    git(workspace.root, "init", "-q", "-b", "main")
    write(workspace.root, {".upstreamer/.gitignore": "*\n"})  # as any command leaves it
    git(workspace.root, "add", "-A")
    git(workspace.root, "commit", "-q", "--allow-empty", "-m", "Keep the work")


def clone(workspace, root):
    git(workspace.root, "clone", "-q", ".", root)
    return Workspace(root)


def pull(workspace, other):
    git(workspace.root, "pull", "-q", "--no-rebase", "--no-edit", other.root, "main")


def tracked_text(workspace):
    names = git(workspace.root, "ls-files").splitlines()
    return "".join((workspace.root / name).read_text() for name in names)
