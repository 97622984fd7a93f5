"""SIGKILL at each step of a command leaves the old series or the new one, whole."""

import itertools
import os
import shutil
import signal
import sys

import pytest

from support import git, lib, write

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]
CHANGES = {"os.rename", "os.remove", "os.rmdir", "shutil.rmtree"}
WRITES = {"checkout", "rebase", "commit", "update-ref"}


def run_killed(workspace, args, step):
    """Kill the command just before its nth change to a file of the workspace, or its nth git in a
    checkout. Nothing else that it does can leave a trace there. False once it ends first."""
    if (child := os.fork()) == 0:
        steps = itertools.count()

        def watch(event, details):
            counts = event in CHANGES or (event == "subprocess.Popen" and WRITES & set(details[1]))
            here = counts and "work space" in str(details) and "locks" not in str(details)
            if here and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(watch)
            workspace.run(*args)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def state(workspace):
    """The pin and the patches that series.toml lists, wherever they lie."""
    settings = workspace.settings()
    return settings["pin"], [(workspace.series / name).read_bytes() for name in settings["patches"]]


def kill_at_every_step(workspace, args, recover):
    saved = workspace.root.with_name("saved")
    shutil.copytree(workspace.root, saved, symlinks=True)
    old = state(workspace)
    workspace.ok(*args)
    new, files = state(workspace), workspace.stored()
    seen = []
    for step in itertools.count():
        shutil.rmtree(workspace.root)
        shutil.copytree(saved, workspace.root, symlinks=True)
        if not run_killed(workspace, args, step):
            break
        seen.append([old, new].index(state(workspace)))
        workspace.ok("status")
        recover()
        assert workspace.stored() == files, f"after step {step}"
    assert seen == sorted(seen)
    assert set(seen) == {0, 1}


@pytest.fixture
def three(empty, up):
    """A rebase drops the first patch, renames the others, and moves their hunks."""
    states = [{"first": "a"}, {"first": "a", "second": "b"}]
    empty.start(up, (lib(**states[0]), "Same"), (lib(**states[1]), "Same"), ({"x": "x\n"}, "New"))
    empty.ok("apply", "toy/fix")
    return empty


def test_rebase(three, up):
    up.commit({"toy/lib.py": "import os\n" + lib(first="a")["toy/lib.py"]})
    kill_at_every_step(three, ["rebase"], lambda: three.ok("rebase"))


def test_continue(three, up):
    up.commit(lib(first="a", second="theirs"))
    three.run("rebase")

    def resolve():
        write(three.checkout, lib(first="a", second="both"))
        git(three.checkout, "add", "-A")

    def recover():
        if three.run("rebase", "--continue").code != 0:
            three.run("rebase", "--abort")
            three.ok("rebase")

    resolve()
    kill_at_every_step(three, ["rebase", "--continue"], recover)


def test_export(three):
    git(three.checkout, "reset", "--soft", "HEAD~2")
    three.commit(lib(first="a", second="c"), "Same")
    kill_at_every_step(three, ["export"], lambda: three.ok("export"))


def test_import(three, up):
    patch = up.patch(({"y": "y\n"}, "One more"), ({"z": "z\n"}, "And another"))
    kill_at_every_step(
        three, ["import", "toy/fix", patch], lambda: three.run("import", "toy/fix", patch)
    )
