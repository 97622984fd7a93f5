"""The combined wheel, from a wheel, a source archive and git."""

import base64
import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.utils import parse_wheel_filename

from support import Upstream, Workspace, git, lib
from support.combining import add_check, add_series

LIBRARY = {**lib(), "toy/__init__.py": "", "toy/old.py": "OLD = 1\n"}
ON_RELEASE = ("--pin", "1.0")
# A build backend that needs nothing from an index. Its wheels differ with the time and the umask.
BACKEND = """
import glob, os, zipfile
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(folder + "/toy-1.0.dist-info")
    with open(folder + "/toy-1.0.dist-info/METADATA", "w") as file:
        file.write(open("metadata.txt").read())
    return "toy-1.0.dist-info"
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(folder + "/toy-1.0-py3-none-any.whl", "w") as wheel:
        for path in glob.glob("toy/*.py"):
            wheel.writestr(path, open(path).read().replace("@HERE@", os.getcwd()))
        wheel.write("metadata.txt", "toy-1.0.dist-info/METADATA")
        wheel.writestr("toy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        wheel.writestr("toy-1.0.dist-info/RECORD", "")
    return "toy-1.0-py3-none-any.whl"
"""
METADATA = "Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n"
PROJECT = {
    **LIBRARY,
    "backend.py": BACKEND,
    "metadata.txt": METADATA,
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\n'
    'backend-path = ["."]\n',
}


def make(workspace, *names):
    return Path(workspace.ok("combine", *(names or ["toy"]), "--wheel", "dist").json["wheel"])


def members(wheel):
    """Its files by name, after checking them against its RECORD."""
    with zipfile.ZipFile(wheel) as archive:
        held = {name: archive.read(name) for name in archive.namelist()}
    record = f"toy-{parse_wheel_filename(wheel.name)[1]}.dist-info/RECORD"
    expected = [[record, "", ""]]
    for name in held.keys() - {record}:
        digest = base64.urlsafe_b64encode(hashlib.sha256(held[name]).digest()).decode()
        expected.append([name, f"sha256={digest.rstrip('=')}", str(len(held[name]))])
    assert sorted(csv.reader(held[record].decode().splitlines())) == sorted(expected)
    info = record.removesuffix("RECORD")
    return {name.replace(info, "info/"): data.decode() for name, data in held.items()}


def made_elsewhere(workspace, monkeypatch, tmp_path, *names):
    """From a copy of the workspace's files, with another cache, umask, time zone and user."""
    shutil.copytree(workspace.root / "patches", tmp_path / "clone/patches")
    monkeypatch.chdir(tmp_path / "clone")
    monkeypatch.setenv("UPSTREAMER_CACHE", str(tmp_path / "other cache"))
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("GIT_COMMITTER_NAME", "Another")
    umask = os.umask(0o077)
    try:
        return make(Workspace(tmp_path / "clone"), *names)
    finally:
        os.umask(umask)


def test_a_release_wheel_is_patched_the_same_way_everywhere(empty, index, monkeypatch, tmp_path):
    index.wheel("toy", "1.0", {**LIBRARY, "toy-1.0.data/scripts/toy": "#!python\n"})
    empty.ok("add", "toy", "--pypi", "toy")
    add_series(empty, "a", lib(first="a(value)"), {"toy/old.py": None}, start=ON_RELEASE)
    new = {"toy/new/a,b.json": "{}\n", "toy/__init__.py": "import helper\n", "helper.py": "X = 1\n"}
    beside = {"tests/test_new.py": "pass\n", "convert.py": "pass\n"}
    add_series(empty, "b", lib(third="b(value)"), new, beside, start=ON_RELEASE)
    add_check(empty, "a", "")
    setup = tmp_path / "setup.diff"
    setup.write_text("--- /dev/null\n+++ b/toy/stand_in.py\n@@ -0,0 +1 @@\n+pass\n")
    empty.ok("import", "toy/a", setup, "--setup", "cpu")

    outcome = empty.ok("combine", "toy", "--wheel", "dist")
    wheel, version = Path(outcome.json["wheel"]), outcome.json["version"]
    held = members(wheel)
    assert version.startswith("1.0+upstreamer.")
    assert {name: data for name, data in held.items() if not name.startswith("info/")} == {
        **lib(first="a(value)", third="b(value)"),
        **new,
        f"toy-{version}.data/scripts/toy": "#!python\n",
    }
    assert "convert.py, tests/test_new.py" in outcome.json["notes"][0]
    assert f"Version: {version}\n" in held["info/METADATA"]
    listing = json.loads(held["info/upstreamer.json"])
    assert listing["pin"] == empty.settings("toy/a")["pin"]
    assert [series["name"] for series in listing["series"]] == ["toy/a", "toy/b"]
    assert str(tmp_path).encode() not in wheel.read_bytes()

    assert make(empty, "toy/a").name != wheel.name
    again = made_elsewhere(empty, monkeypatch, tmp_path, "toy/b", "toy/a")
    assert (again.name, again.read_bytes()) == (wheel.name, wheel.read_bytes())
    assert again != wheel


@pytest.mark.slow
def test_fixes_from_git_go_into_a_release_wheel_unless_they_need_a_build(empty, index, tmp_path):
    source = {f"src/{path}": data for path, data in LIBRARY.items()}
    others = {"tests/test_lib.py": "pass\n", "setup.py": "pass\n", "src/toy/op.cpp": "int a;\n"}
    upstream = Upstream(tmp_path / "git", {**source, **others})
    index.wheel("toy", "1.0", {**LIBRARY, "toy/op.cpp": "int a;\n", "toy/_op.so": "compiled"})
    empty.ok("add", "toy", "--pypi", "toy", "--git", upstream.path)
    settings = empty.upstream_toml.read_text()
    empty.upstream_toml.write_text('release_prefix = "src"\n' + settings)
    add_series(empty, "fix", {"src/toy/old.py": "OLD = 2\n", "tests/test_lib.py": "assert 1\n"})

    outcome = empty.ok("combine", "toy", "--onto", "1.0", "--wheel", "dist")
    held = members(Path(outcome.json["wheel"]))
    assert {name for name in held if not name.startswith("info/")} == {
        *LIBRARY,
        "toy/op.cpp",
        "toy/_op.so",
    }
    assert held["toy/old.py"] == "OLD = 2\n"
    assert "does not ship tests/test_lib.py" in outcome.row["notes"][0]
    for name, path in (("native", "src/toy/op.cpp"), ("needs", "setup.py")):
        add_series(empty, name, {"src/toy/old.py": "OLD = 3\n", path: "changed\n"})
        said = empty.fails(2, "combine", f"toy/{name}", "--onto", "1.0", "--wheel", "refused")
        assert f"{path}, which only a build reads" in said
    assert not Path("refused").exists()


@pytest.mark.slow
def test_a_submodule_that_a_patch_adds_is_built_in_and_not_called_missing(empty, tmp_path):
    vendor = Upstream(tmp_path / "vendor", {"sums.py": "RIGHT = True\n"})
    project = {**PROJECT, "backend.py": BACKEND.replace("toy/*.py", "toy/*/*.py")}
    empty.ok("add", "toy", "--git", Upstream(tmp_path / "git", project).path)
    add_series(empty, "fix", {".gitmodules": '[submodule "v"]\npath = toy/v\nurl = ../vendor\n'})
    link = f"160000,{git(vendor.path, 'rev-parse', 'HEAD')},toy/v"
    (empty.checkout / "toy/v").mkdir()
    git(empty.checkout, "update-index", "--add", "--cacheinfo", link)
    git(empty.checkout, "commit", "-q", "-m", "Add the submodule")
    empty.ok("export", "toy/fix")
    made = empty.ok("combine", "toy", "--wheel", "dist").json
    assert members(Path(made["wheel"]))["toy/v/sums.py"] == "RIGHT = True\n"
    assert not any("toy/v" in note for note in made["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["git", "sdist"])
def test_the_upstreams_backend_builds_other_pins(empty, index, monkeypatch, tmp_path, source):
    if source == "git":
        empty.ok("add", "toy", "--git", Upstream(tmp_path / "git", PROJECT).path)
    else:
        index.sdist("toy", "1.0", PROJECT)
        empty.ok("add", "toy", "--pypi", "toy")
    start = ON_RELEASE if source == "sdist" else ("--pin", "main")
    change = {"toy/old.py": "OLD = 2\n", "metadata.txt": f"{METADATA}Requires-Dist: more\n"}
    add_series(empty, "fix", change, start=start)

    wheel = make(empty)
    assert "Requires-Dist: more" in members(wheel)["info/METADATA"]
    if source == "git":
        assert made_elsewhere(empty, monkeypatch, tmp_path).read_bytes() == wheel.read_bytes()
        add_series(empty, "leak", {"toy/where.py": "HERE = '@HERE@'\n"})
        assert "toy/where.py" in empty.fails(2, "combine", "toy", "--wheel", "refused")
    else:
        install = ["-m", "pip", "install", "--no-deps", "--target", "site", wheel]
        subprocess.run([sys.executable, *install], check=True)
        assert Path("site/toy/old.py").read_text() == "OLD = 2\n"
