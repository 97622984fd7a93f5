"""What each side runs: its own tree, setup patches, and torchrun's environment."""

import json
import os
import py_compile
import subprocess
import sys
from pathlib import Path

import pytest

from support import BROKEN, FIXED, Upstream, git, replace, write

pytestmark = pytest.mark.slow


def test_ranks_get_the_variables_that_torchrun_gives(ws, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    body = "os.write(1, json.dumps([sys.argv[1:], __name__, dict(os.environ)]).encode() + b'\\n')"
    script = ws.add_validation(body, prelude="import json, toy", args=["a b"], env={"MINE": "1"})
    logs = ws.run("validate").validation["after"]["logs"]
    args, name, ours = json.loads(Path(logs[1]).read_text())
    assert (args, name, ours["MINE"], ours["MASTER_ADDR"]) == (
        ["a b"],
        "__main__",
        "1",
        "127.0.0.1",
    )
    assert not {"GITHUB_TOKEN", "PYTHONOPTIMIZE"} & set(ours)

    for variable in ("GITHUB_TOKEN", "PYTHONOPTIMIZE", "PYTEST_CURRENT_TEST"):
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PYTHONPATH", ws.ok("apply", "toy/fix").row["checkout"])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    out = subprocess.run(
        [*torchrun, "--redirects=0:1", script], capture_output=True, check=True, env=os.environ
    )
    theirs = json.loads(out.stdout)[2]
    assert set(theirs) <= set(ours)
    same = [name for name in theirs if name.endswith(("RANK", "WORLD_SIZE", "NUM_THREADS"))]
    assert {name: ours[name] for name in same} == {name: theirs[name] for name in same}
    assert ours["RANK"] == "1"


@pytest.mark.parametrize("launcher", ["fork", "torchrun"])
def test_everything_listens_on_loopback_only(ws, launcher):
    body = """
        dist.init_process_group("gloo")
        dist.barrier()
        top = next(p for p in psutil.Process().parents() if "supervisor.main" in str(p.cmdline()))
        sockets = [each for one in top.children(recursive=True) for each in one.net_connections()]
        listening = [each.laddr.ip for each in sockets if each.status == "LISTEN"]
        assert len(listening) >= 3 and set(listening) == {"127.0.0.1"}, listening
        dist.barrier()
        dist.destroy_process_group()
    """
    prelude = "import psutil, toy, torch.distributed as dist"
    outcome = ws.validate(body, prelude=prelude, role="guard", launcher=launcher)
    assert outcome.validation["verdict"] == "holds"


def test_the_tree_comes_before_a_copy_on_the_path_or_beside_the_script(ws, tmp_path, monkeypatch):
    write(tmp_path, {"other/toy/__init__.py": FIXED})
    write(ws.root, {"validation/toy/toy.py": FIXED})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "other"))
    assert ws.validate().validation["verdict"] == "fixed"


@pytest.mark.parametrize("when", ["by the script", "at start-up"])
def test_a_package_from_elsewhere_is_inconclusive(ws, tmp_path, when):
    other = tmp_path / "other"
    divert = f"import sys; sys.path.insert(0, {str(other)!r}); import toy"
    write(other, {"toy/__init__.py": FIXED, "sitecustomize.py": divert})
    keys = {"prelude": divert} if when == "by the script" else {"env": {"PYTHONPATH": str(other)}}
    validation = ws.validate(role="guard", **keys).validation
    assert validation["verdict"] == "inconclusive"
    assert str(other / "toy") in validation["before"]["cause"]["message"]
    assert str(tmp_path) not in ws.description()


def test_a_script_that_never_imports_the_package_is_inconclusive(ws):
    body = "importlib.util.find_spec('toy'); exec(compile('', 'generated.py', 'exec'))"
    validation = ws.validate(body, prelude="import importlib.util", role="guard").validation
    assert validation["verdict"] == "inconclusive"
    assert "imported nothing" in validation["reason"]


def test_a_src_layout_needs_import_path_and_an_installed_copy_is_noticed(
    empty, tmp_path, monkeypatch
):
    upstream = Upstream(tmp_path / "up", {"src/toy/__init__.py": BROKEN})
    write(tmp_path, {"installed/toy/__init__.py": BROKEN})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    empty.ok("import", "toy/fix", upstream.patch(({"src/toy/__init__.py": FIXED}, "Fix")))
    assert "installed/toy" in empty.validate().validation["reason"]
    replace(empty.upstream_toml, "# import_path", "import_path")
    assert empty.run("validate").validation["verdict"] == "fixed"


def test_an_import_that_fails_can_be_the_bug(started, upstream):
    started.ok("import", "toy/fix", upstream.patch(({"extra.py": "X = 1\n"}, "Add a module")))
    outcome = started.validate("", prelude="import extra", fails_with="ModuleNotFoundError")
    assert outcome.validation["verdict"] == "fixed"


def test_a_run_never_touches_the_checkout_or_the_next_side(ws):
    ws.add_validation("os.mkdir('litter')\nassert toy.FIXED", ranks=1, fails_with="Assertion")
    assert ws.ok("run").validation["verdict"] == "fixed"
    assert git(ws.checkout, "status", "--porcelain", "--ignored") == ""
    assert not (ws.checkout / "litter").exists()


def test_tests_from_patch_gives_the_before_side_the_new_test(started, upstream):
    files = {"toy/__init__.py": FIXED, "toy/check.py": "import toy\nassert toy.FIXED, 'the bug'\n"}
    started.ok("import", "toy/fix", upstream.patch((files, "Fix, with a test")))
    outcome = started.validate(
        "import toy.check", fails_with="the bug", tests_from_patch=["toy/check.py"]
    )
    assert outcome.validation["verdict"] == "fixed"
    assert "patched version of `toy/check.py`" in started.description()


def test_a_setup_patch_goes_on_both_sides_of_its_validation_only(ws, upstream):
    ws.add_validation("assert toy.READY\nassert toy.FIXED, 'the bug'", fails_with="the bug")
    ws.add_validation("assert not hasattr(toy, 'READY')", name="plain", role="guard")
    # Its context lines are ones that the fix changes.
    ready = BROKEN.replace("\n\n\n", "\n\nREADY = True\n\n")
    patch = upstream.patch(({"toy/__init__.py": ready}, "Get ready"))
    ws.ok("import", "toy/fix", patch, "--setup", "cpu")
    assert ws.ok("run").verdicts == {"cpu": "fixed", "plain": "holds"}
    assert "READY" not in (ws.checkout / "toy/__init__.py").read_text()
    assert "setup patch, which is not part of this change: `Get ready`" in ws.description()

    replace(ws.series / "setup/0001-get-ready.patch", " FIXED = False", " GONE = 1")
    assert "setup patch setup/0001-get-ready.patch changed" in ws.fails(1, "describe", "toy/fix")
    outcome = ws.run("validate")
    assert outcome.verdicts == {"cpu": "inconclusive", "plain": "holds"}
    assert outcome.row["validations"][0]["before"]["cause"]["kind"] == "setup"


def test_a_script_that_changes_during_the_run_does_not_count(ws):
    body = "assert toy.FIXED or open(__file__, 'a').write('# edited\\n') < 0"
    validation = ws.validate(body, ranks=1).validation
    assert validation["verdict"] == "inconclusive"
    assert "changed during the run" in validation["reason"]


def test_a_process_that_the_script_starts_is_watched_too(ws, tmp_path):
    write(
        tmp_path,
        {"site/sitecustomize.py": "import os; os.environ['CUSTOMISED'] = str(os.getpid())"},
    )
    child = "import os, toy; assert os.environ['CUSTOMISED'] == str(os.getpid()) and toy.FIXED"
    write(ws.root, {"validation/toy/child.py": child})
    body = "subprocess.run([sys.executable, os.path.dirname(__file__) + '/child.py'], check=True)"
    env = {"PYTHONPATH": str(tmp_path / "site"), "GLOO_SOCKET_IFNAME": "lo"}
    assert ws.validate(body, prelude="import subprocess", env=env).validation["verdict"] == "fixed"
    write(ws.root, {"validation/toy/child.py": ""})
    assert "child.py changed" in ws.fails(1, "describe", "toy/fix")


def test_a_helper_behind_a_link_is_an_input_and_its_old_bytecode_is_not_run(ws, tmp_path):
    helper = tmp_path / "elsewhere/helper.py"
    write(tmp_path, {"elsewhere/helper.py": "WANT = 0\n"})
    (ws.root / "validation/toy").symlink_to(helper.parent)
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    helper.write_text("WANT = 1\n")
    outcome = ws.validate("assert toy.FIXED == helper.WANT", prelude="import helper, toy")
    assert outcome.validation["verdict"] == "fixed"
    helper.write_text("WANT = 2\n")
    assert "validation/toy/helper.py changed" in ws.fails(1, "describe", "toy/fix")


def test_writing_or_mending_a_helper_starts_afresh(ws):
    assert (
        "lacks the module helper" in ws.validate(prelude="import toy, helper").validation["reason"]
    )
    write(ws.root, {"validation/toy/helper.py": "def ("})
    assert "helper.py was added" in ws.fails(1, "describe", "toy/fix")
    assert ws.run("validate").validation["verdict"] == "still-failing"
    write(ws.root, {"validation/toy/helper.py": ""})
    assert ws.run("validate").validation["verdict"] == "fixed"
