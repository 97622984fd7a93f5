"""Environments that follow the tree's files, share packages, and say when they cannot run."""

import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support import FIXED, cache_entries, replace, stand_in, write
from support.cluster import add_profile
from upstreamer.upstream import pip
from upstreamer.validate.environments import interpreters, layers
from upstreamer.validate.environments.imports import unmet_imports
from upstreamer.validate.environments.leaving_out import PipError, all_that_work
from upstreamer.validate.environments.wanted import Wanted
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs

pytestmark = pytest.mark.slow


def release(index, name, version="1.0", requires=(), **files):
    index.wheel(
        name, version, {f"{name}.py": f"VERSION = {version!r}\n", **files}, requires=requires
    )


def prepared(*requirements):
    needs = Needs(requirements=requirements)
    return layers.prepare(Cache(lambda _: None), interpreters.inspect(None), needs).python


def reports(ws):
    ws.run("report", "--output", ws.root / "out")
    return [path.read_text() for path in (ws.root / "out").iterdir()]


def test_requirements_follow_the_patches_and_a_rebase(empty, upstream, index):
    for name, version in (("helper", "1.0"), ("helper", "2.0"), ("added", "1.0"), ("toy", "9.0")):
        release(index, name, version, requires=["toy>=9"] if name == "added" else [])
    upstream.commit({"requirements.txt": "helper==1.0\ntorch==0.1\n", "more.txt": ""})
    empty.start(upstream, ({"toy/__init__.py": FIXED, "more.txt": "added\n"}, "Fix it"))
    empty.set(requirements=["requirements.txt", "more.txt"])
    assert empty.validate(prelude="import helper, added, toy", ranks=1).code == 0
    assert "pip install" in (text := empty.description())
    assert "added==1.0 helper==1.0" in text
    (environment,) = cache_entries("environments")
    assert not list(environment.rglob("toy.*"))  # though `added` depends on it

    upstream.commit({"requirements.txt": "helper==2.0\n"})
    empty.ok("rebase", "toy/fix", "--onto", "main")
    assert empty.ok("status").row["stale"]
    empty.ok("validate")
    assert [run["versions"]["helper"] for run in empty.records()] == ["1.0", "2.0"]


def test_listed_packages_that_cannot_be_had_are_left_out_and_named_offline_too(
    empty, upstream, index, monkeypatch
):
    release(index, "helper", requires=["torchvision"])
    index.wheel("torchvision", "1.0", {"torchvision/__init__.py": "raise RuntimeError('no nms')"})
    release(index, "picky", requires=["torch<1"])
    index.wheel("torch", "0.1", {"torch/__init__.py": ""})
    upstream.commit({"requirements.txt": "gpu-only\nhelper\npicky\n"})
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix it"))
    empty.set(requirements=["requirements.txt"])
    prelude = "import helper, toy, importlib.util as u; assert not u.find_spec('torchvision')"
    validation = empty.validate(prelude=prelude, ranks=1).validation
    assert validation["verdict"] == "fixed"
    assert [note.split()[0] for note in validation["notes"]] == ["gpu-only", "picky", "torchvision"]
    assert "torch<1" in validation["notes"][1]

    empty.ok("clean", "--cache")
    assert "gpu-only could not be fetched" in empty.ok("fetch").row["notes"][1]
    shutil.rmtree(index.path)
    lose_the_network(monkeypatch)
    assert empty.ok("validate").validation["verdict"] == "fixed"


def lose_the_network(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        closed = server.getsockname()[1]
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_RETRIES", "1")
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{closed}/simple")


def test_a_failed_installation_is_kept_with_its_log_and_leaves_nothing_out(
    empty, upstream, index, monkeypatch
):
    upstream.commit({"requirements.txt": "helper\n"})
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix it"))
    empty.set(requirements=["requirements.txt"])
    empty.add_validation(prelude="import helper, toy", ranks=1)
    lose_the_network(monkeypatch)
    message = empty.fails(4, "validate")
    assert "did not answer" in message
    assert cache_entries("environments") == []
    side = empty.ok("status").validation["after"]
    assert side["cause"]["kind"] == "environment"
    (log,) = side["logs"]
    assert log in message
    assert "Retrying" in Path(log).read_text()
    assert "the environment cannot run" in (status := empty.text("status").out)
    assert "environment.log" in status
    assert all(
        "cannot run" in text and "No matching distribution" in text for text in reports(empty)
    )

    release(index, "helper")
    assert empty.ok("validate").validation["verdict"] == "fixed"
    # It says nothing of the code, so it does not take back what was proven.
    empty.ok("clean", "--cache")
    shutil.rmtree(index.path)
    empty.fails(4, "validate")
    assert empty.ok("status").row["result"] == "proven"


def test_an_index_that_refuses_is_not_taken_for_one_that_lacks_the_package(monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(429)

    def install(arguments):
        return pip.pip("download", *arguments)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/simple")
        with pytest.raises(PipError) as raised:
            all_that_work(install, Wanted(listed=("helper",)))
        server.shutdown()
    assert "429" in pip.complaint(raised.value.result)


def test_all_missing_modules_are_named_at_once_and_none_is_installed(empty, upstream, index):
    for name in ("first", "second", "third"):
        release(index, name)
    test = "import first\nfrom toy import FIXED, inner\ndef test_it():\n    assert FIXED\n"
    inner = "import second\nfrom . import deep\nwith suppress(ImportError):\n    import optional\n"
    inner = f"from contextlib import suppress\n{inner}"
    upstream.commit(
        {"toy/inner.py": inner, "toy/deep.py": "import third\n", "tests/test_a.py": test}
    )
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix it"))
    empty.add_table(pytest=["tests"], ranks=1)
    outcome = empty.text("validate")
    assert (
        "inconclusive: the environment cannot run: it lacks the modules first, second, third\n"
        in outcome.out
    )
    line = 'requirements = ["first", "second", "third"]'
    assert line in outcome.out
    assert line in empty.text("status").out
    assert cache_entries("environments") == []
    replace(empty.toml, "format = 1", f"format = 1\n{line}")
    assert empty.ok("validate").validation["verdict"] == "fixed"


def test_a_dependency_that_fails_to_load_is_not_taken_for_the_bug(ws, index):
    index.wheel("helper", "1.0", {"helper.py": "raise OSError('undefined symbol: x')\n"})
    validation = ws.validate(
        prelude="import toy, helper", requirements=["helper"], ranks=1
    ).validation
    assert validation["verdict"] == "inconclusive"
    assert "`import helper` fails with OSError: undefined symbol: x" in validation["reason"]
    assert validation["before"]["cause"]["kind"] == "environment"
    assert all("helper.py" in text for text in reports(ws))
    ws.ok("evidence", "export", "toy/fix", "--output", ws.root / "bundle.tar.gz")


def test_a_patch_that_imports_an_unlisted_package_is_still_a_regression(empty, upstream):
    empty.start(upstream, ({"toy/__init__.py": "import unlisted\n"}, "Use a package"))
    validation = empty.validate("pass", role="guard", ranks=1).validation
    assert validation["verdict"] == "regressed"
    assert 'requirements = ["unlisted"]' in validation["notes"][0]


def test_an_import_that_ends_the_process_hides_no_other(tmp_path):
    write(
        tmp_path, {"site/crash.py": "import os\nos.abort()", "own/run.py": "import crash, absent"}
    )
    env = {"PYTHONPATH": str(tmp_path / "site")}
    unmet = unmet_imports(interpreters.inspect(None), [tmp_path / "own/run.py"], [], env)
    assert [failure.statement for failure in unmet.failures] == ["import crash", "import absent"]
    assert unmet.missing == ["absent"]


def test_one_more_requirement_installs_only_that_one(index):
    script = {"big-1.0.data/scripts/tool": "#!python\nimport small\n"}
    release(index, "big", requires=["inner"], **script)
    release(index, "inner")
    first = prepared("big")
    for wheel in index.path.iterdir():
        wheel.unlink()
    release(index, "small")
    second = prepared("big", "small")
    for name in ("big.py", "inner.py"):
        assert Path(first.purelib, name).samefile(Path(second.purelib, name))
    assert "small" not in interpreters.inspect(first.executable).installed
    assert Path(second.prefix, "bin/tool").read_text().startswith(f"#!{second.executable}")
    shutil.rmtree(first.prefix)
    assert prepared("big", "small") == second


def test_an_earlier_environment_passes_on_no_extra_package_old_version_or_damage(index):
    for name, version in (("open", "1.0"), ("open", "2.0"), ("shared", "1.0")):
        release(index, name, version)
    release(index, "strict", requires=["open<2"])
    assert prepared("open", "shared", "strict").installed["open"] == "1.0"
    later = prepared("open", "shared")
    assert (later.installed["open"], later.installed.get("strict")) == ("2.0", None)
    Path(later.purelib, "shared.py").write_text("damaged")
    assert "VERSION" in Path(prepared("shared").purelib, "shared.py").read_text()


def test_without_torch_of_its_own_it_takes_the_python_on_path_and_installs_no_torch(
    tmp_path, monkeypatch
):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    with_torch, said = sys.executable, []
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bare/bin/python"))
    stand_in(monkeypatch, tmp_path, "python3", f'exec "{with_torch}" "$@"')
    assert interpreters.choose(None, Needs(), lambda text: said.append(text)).torch
    assert with_torch in said[0]
    assert interpreters.choose(sys.executable, Needs(), print).torch is None
    assert interpreters.choose(None, Needs(torch="2"), print).torch is None


def test_a_failed_installation_for_a_cluster_is_kept_too(ws, tmp_path, monkeypatch):
    for name in ("scontrol", "sinfo"):  # nothing is submitted
        stand_in(monkeypatch, tmp_path, name, "")
    add_profile(ws, ranks_per_node=2)
    ws.add_validation(requirements=["absent"])
    assert "absent" in ws.fails(4, "validate", "--on", "two")
    assert "the environment cannot run" in ws.ok("status").validation["reason"]
