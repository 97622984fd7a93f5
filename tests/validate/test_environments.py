import importlib.metadata
import subprocess
import sys

import pytest

from support import cache_entries, replace
from upstreamer.base.seals import SEAL
from upstreamer.validate.environments import interpreters, layers
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs

pytestmark = pytest.mark.slow

TORCH = importlib.metadata.version("torch")


def test_with_no_settings_nothing_is_installed(ws):
    assert ws.validate().code == 0
    assert cache_entries("environments") == []


def test_requirements_are_installed_once_beside_the_interpreters_torch(ws, index):
    wheels = [
        index.wheel("helper", "1.0", {"helper.py": ""}, requires=["torch", "inner"]),
        index.wheel("inner", "1.0", {"inner.py": ""}),
    ]
    ws.set(torch=TORCH.partition("+")[0], requirements=["helper==1.0"])
    first = ws.validate(prelude="import helper, inner, toy")
    assert first.code == 0
    assert "installing" in first.err
    assert "helper==1.0" in first.err
    assert ws.records()[0]["versions"]["helper"] == "1.0"
    (environment,) = cache_entries("environments")
    assert not list(environment.glob("lib/*/site-packages/torch*"))

    for wheel in wheels:
        wheel.unlink()
    assert "installing" not in ws.ok("validate").err


def test_a_requirement_cannot_bring_another_torch(ws, index):
    index.wheel("torch", "0.1", {"torch/__init__.py": ""})
    index.wheel("helper", "1.0", {"helper.py": ""}, requires=["torch<1"])
    ws.set(requirements=["helper"])
    ws.add_validation(prelude="import helper, toy")
    assert "torch<1" in ws.fails(4, "validate")
    assert cache_entries("environments") == []
    ws.set(dependencies=False)
    assert ws.ok("validate").validation["verdict"] == "fixed"


def test_another_torch_is_announced_and_shared_by_environments(index):
    index.wheel("torch", "0.1+cpu", {"torch/__init__.py": ""})
    for name in ("one", "two"):
        index.wheel(name, "1.0", {f"{name}.py": ""}, requires=["torch"])
    said = []
    chosen = interpreters.inspect(None)
    one, two, again = (
        layers.prepare(Cache(said.append), chosen, Needs(torch="0.1", requirements=(name,))).python
        for name in ("one", "two", "one")
    )
    assert f"has torch {TORCH}; installing torch==0.1" in said[0]
    assert len(said) == len(cache_entries("environments")) == 3
    assert (one.torch, one.torch_file) == ("0.1+cpu", two.torch_file)
    assert one == again
    assert not {"two", "pytest"} & set(one.installed)
    assert interpreters.inspect(None) == chosen


def test_an_environment_left_half_made_is_built_again(index):
    index.wheel("one", "1.0", {"one.py": ""})
    arguments = Cache(lambda _: None), interpreters.inspect(None), Needs(requirements=("one",))
    layers.prepare(*arguments)
    (folder,) = cache_entries("environments")
    for path in (folder / SEAL, *folder.glob("lib/*/site-packages/one.py")):
        path.unlink()
    python = layers.prepare(*arguments).python.executable
    assert subprocess.run([python, "-c", "import one"]).returncode == 0


def test_a_version_range_and_a_validation_override_the_requirements(empty, index):
    index.wheel("toy", "2.0", {"toy/__init__.py": ""})
    empty.ok("add", "toy", "--pypi", "toy")
    empty.ok("new", "toy/fix", "--pin", "2.0")
    overrides = [{"versions": ">=2", "requirements": ["new"]}, {"versions": "<2", "torch": "1"}]
    empty.set(torch="2", requirements=["old"])
    with empty.toml.open("a") as file:
        for override in overrides:
            file.write("[[override]]\n" + "".join(f"{k} = {v!r}\n" for k, v in override.items()))
    empty.add_validation(name="a", device="cuda")
    empty.add_validation(name="b", device="cuda", requirements=["own"])
    empty.run("validate")
    assert [run["inputs"]["requirements"] for run in empty.records()] == [
        {"torch": "2", "requirements": ["new"]},
        {"torch": "2", "requirements": ["own"]},
    ]


@pytest.mark.parametrize("how", ["key", "flag"])
def test_as_is_installs_nothing_and_discloses_what_differs(ws, how):
    ws.set(
        torch="1.0",
        requirements=["absent==1"],
        **({"environment": "as-is"} if how == "key" else {}),
    )
    ws.add_validation()
    ws.ok("validate", *["--as-is"] * (how == "flag"))
    assert cache_entries("environments") == []
    text = ws.description()
    assert f"ran with torch {TORCH}, where the series names torch==1.0" in text
    assert "ran with no absent" in text


def test_an_interpreter_that_cannot_serve_is_named(ws, tmp_path):
    ws.add_validation()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    assert "has no torch" in ws.fails(4, "validate", "--python", "bare/bin/python")
    assert "no Python interpreter" in ws.fails(4, "validate", "--python", tmp_path / "none")
    assert "does not work as Python" in ws.fails(4, "validate", "--python", "true")
    replace(ws.toml, "format = 1", 'format = 1\ntorch = "0.0.1"')
    assert "torch==0.0.1" in ws.fails(4, "validate", "--python", "bare/bin/python")
    assert cache_entries("environments") == []
