"""`status` remembers its answers, and must never give one that the files no longer support."""

import io
import os
import shutil
import subprocess
import sys

import pytest

from recorded import BUNDLE, HELPER, REAL, RUNS, SKIPPED, add_run, publish, with_runs
from support import PROJECT, cache_entries, replace, snapshot, wait_for, write
from upstreamer.adapters.store.answers import Answers, Sources
from upstreamer.adapters.store.rebases import PENDING, record_check
from upstreamer.adapters.store.series import load_series
from upstreamer.harness.protocol import ABSENT, source_digest
from upstreamer.model.rebase import Report
from upstreamer.ops import status
from upstreamer.ops.context import Context

PATCH = "0001-divide-by-the-size.patch"
PULL = {"at": "2026-01-01T00:00:00Z", "number": 7, "url": "u", "title": "t", "head": "h"}


@pytest.fixture
def stack(tmp_path):
    """toy/fix, and toy/child on it, whose run looked for a helper and ran a folder of tests."""
    workspace = with_runs(tmp_path / "work")
    shutil.copytree(workspace.series, workspace.series.with_name("child"))
    workspace.set("toy/child", depends_on="fix")
    write(workspace.root, {"checks/deep/a.py": ""})
    files = {"absent.py": ABSENT, "checks/": source_digest(b"deep/a.py")}
    parents = workspace.records()[0]["inputs"]["diffs"]
    add_run(workspace, "own", inputs={"parents": parents, "files": files})
    (child := (workspace.root / RUNS).with_name("child")).mkdir()
    (workspace.root / RUNS / "own").rename(child / "own")
    return workspace


def output(workspace):
    return workspace.text("status"), workspace.run("status")


def remembered(workspace, monkeypatch):
    """The output, once no series is worked out any more."""
    real = status.status

    def attempt():
        calls = []
        with monkeypatch.context() as patched:
            patched.setattr(status, "status", lambda *args: calls.append(args) or real(*args))
            found = output(workspace)
        return not calls and found

    return wait_for(attempt)


def forgetful(workspace, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("UPSTREAMER_CACHE", str(workspace.toml))  # nothing can be stored below it
        return output(workspace)


def edit(file, old, new):
    """In place, and with the same size and time."""

    def change(workspace):
        before = (path := workspace.root / file).stat()
        replace(path, old, new)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size

    return change


def create(file, text=""):
    return lambda workspace: write(workspace.root, {file: text})


def check(workspace):
    store = Context.find(workspace.root, lambda _: None).workspace
    series = load_series(store, "toy/fix")
    pin = series.settings.pin
    record_check(store, series, Report(outcome="clean", pin=pin, onto=pin))


CHANGES = {
    "rebase check": check,
    "helper": edit(HELPER, "2", "3"),
    "script": edit("validation/toy/gpu.py", "pass", "fail"),
    "settings": edit("patches/toy/fix/series.toml", "stall = 30", "stall = 31"),
    "parent's patch": edit(f"patches/toy/fix/{PATCH}", "total / size", "total * size"),
    "setup patch": create("patches/toy/fix/setup/0001-get-ready.patch"),
    "upstream": edit("patches/toy/upstream.toml", "# import_path", "  import_path"),
    "missing helper": create("absent.py"),
    "folder": create("checks/deep/b.py"),
    "damaged run": edit(f"{RUNS}/{REAL}/run.json", '"pairs"', "'pairs'"),
    "new run": lambda workspace: add_run(workspace, "red", red=True),
    "removed run": lambda workspace: workspace.ok("clean", "--run", SKIPPED),
    "published": lambda ws: publish(ws, pull={**PULL, "state": "open", "draft": False}),
    "checkout": create(".upstreamer/checkouts/toy/fix/file"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_every_change_shows_as_it_does_without_the_cache(stack, monkeypatch, case):
    before = remembered(stack, monkeypatch)
    assert before == forgetful(stack, monkeypatch)
    CHANGES[case](stack)
    assert before != output(stack) == forgetful(stack, monkeypatch)


def test_imports_and_rebases_show_from_any_folder_and_nothing_is_written_here(stack, monkeypatch):
    shutil.rmtree(stack.root / RUNS)
    write(stack.checkout, {".git/HEAD": ""})
    files = snapshot(stack.root)
    remembered(stack, monkeypatch)
    assert snapshot(stack.root) == files
    stack.ok("evidence", "import", BUNDLE)
    assert remembered(stack, monkeypatch)[1].rows["toy/fix"]["result"] == "proven"
    write(stack.checkout, {PENDING: ""})
    assert remembered(stack, monkeypatch)[1].rows["toy/fix"]["rebasing"]
    monkeypatch.chdir(stack.series)
    assert output(stack) == forgetful(stack, monkeypatch)
    for entry in cache_entries("answers/*"):
        replace(entry, "fixed", "holds")
    assert output(stack) == forgetful(stack, monkeypatch)


def test_status_names_every_file_that_it_looks_at_as_a_source(stack, monkeypatch):
    context, seen = Context.find(stack.root, lambda _: None), set()

    def spy(real):
        return lambda path, *args, **more: seen.add(str(path)) or real(path, *args, **more)

    with monkeypatch.context() as patched:
        for module, name in ((os, "stat"), (os, "scandir"), (os, "listdir"), (io, "open")):
            patched.setattr(module, name, spy(getattr(module, name)))
        patched.setattr("builtins.open", io.open)
        files, folders, evidence = status.status(context, "toy/child").sources
    ours = {path for path in seen if path.startswith(str(stack.root))}
    assert str(stack.series / PATCH) in ours
    assert {path for path in ours if not path.startswith((*folders, *evidence))} <= set(files)


def test_an_edit_while_the_answer_is_worked_out_is_not_remembered(tmp_path):
    write(tmp_path, {"in/file": "old"})
    file, answers = tmp_path / "in/file", Answers(tmp_path / "cache", tmp_path)
    sources = Sources([str(file)])

    def overtaken():
        read = file.read_text()
        file.write_text("new")
        return [read], sources

    assert answers.recall("a", overtaken) == ["old"]
    assert answers.recall("a", lambda: ([file.read_text()], sources)) == ["new"]


def test_a_remembered_answer_loads_no_model_and_other_code_does_not_use_it(stack, tmp_path):
    package = shutil.copytree(PROJECT / "tooling/upstreamer", tmp_path / "upstreamer")
    line = [sys.executable, "-X", "importtime", "-m", "upstreamer", "-C", stack.root, "status"]

    def run():
        return subprocess.run(line, capture_output=True, text=True, check=True)

    wait_for(lambda: "msgspec" not in run().stderr)
    replace(package / "cli/views.py", "stacked on", "resting on")
    assert "resting on toy/fix" in run().stdout
