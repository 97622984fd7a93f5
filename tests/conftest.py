import os

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from support import Index, Upstream, Workspace, cluster, lib, sshd

pytest_plugins = ["support.forges.fixtures"]
_REAL_ENVIRONMENT = dict(os.environ)
_UNSET = ("PYTHONPATH", "PYTEST_ADDOPTS")

# The same examples on every run, and no check that depends on the machine's speed.
hypothesis_settings.register_profile(
    "seeded", derandomize=True, max_examples=50, deadline=None, suppress_health_check=HealthCheck
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def sealed(tmp_path, monkeypatch):
    """No test sees the user's home, git settings, cache, package index or GPUs."""
    for name in list(os.environ):
        if name.startswith(("GIT_", "GH_", "GITHUB_", "PIP_", "XDG_")) or name in _UNSET:
            monkeypatch.delenv(name)
    for folder in ("home", "index"):
        (tmp_path / folder).mkdir()
    settings = {
        "HOME": tmp_path / "home",
        "UPSTREAMER_CACHE": tmp_path / "cache",
        "CUDA_VISIBLE_DEVICES": "",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": tmp_path / "index",
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTHONHASHSEED": "0",  # ranks then need one warm parent, and so one import of torch
    }
    for role in ("AUTHOR", "COMMITTER"):
        settings[f"GIT_{role}_NAME"] = "Test Author"
        settings[f"GIT_{role}_EMAIL"] = "author@example.org"
        settings[f"GIT_{role}_DATE"] = "2024-03-05T10:00:00+01:00"
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_index(sealed, monkeypatch, tmp_path_factory):
    """The user's pip settings again, and one cache for all tests that download."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in _REAL_ENVIRONMENT.items():
        if name.startswith(("PIP_", "XDG_")) or name == "HOME":
            monkeypatch.setenv(name, value)
    shared = tmp_path_factory.getbasetemp() / "shared-cache"
    monkeypatch.setenv("UPSTREAMER_CACHE", _REAL_ENVIRONMENT.get("UPSTREAMER_CACHE", str(shared)))


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path / "index")


@pytest.fixture
def upstream(tmp_path):
    return Upstream(tmp_path / "upstream")


@pytest.fixture
def empty(tmp_path):
    """A workspace with nothing in it."""
    workspace = Workspace(tmp_path / "work space")
    workspace.ok("init")
    return workspace


@pytest.fixture
def started(empty, upstream):
    """A workspace with the series toy/fix, which has no patch yet."""
    empty.ok("add", "toy", "--git", upstream.path)
    empty.ok("new", "toy/fix", "--pin", "main")
    return empty


@pytest.fixture
def ws(started, upstream):
    """The same with one patch, which turns `toy.FIXED` from False to True."""
    started.ok("import", "toy/fix", upstream.fix())
    return started


@pytest.fixture
def up(tmp_path):
    """An upstream with three functions in one file."""
    return Upstream(tmp_path / "up", {**lib(), "toy/__init__.py": "", "README": "toy\n"})


@pytest.fixture
def one(empty, up):
    """A workspace whose series toy/fix changes `second` in that upstream."""
    empty.start(up, (lib(second="fixed(value)"), "Mend the second function"))
    return empty


@pytest.fixture(scope="session")
def _cluster():
    if why := cluster.why_not():
        (pytest.fail if os.environ.get("UPSTREAMER_REQUIRE_SLURM") else pytest.skip)(why)
    started = cluster.Cluster()
    try:
        started.start()
        yield started
    finally:
        started.stop()


@pytest.fixture
def slurm(_cluster, sealed, monkeypatch, tmp_path):
    """A two-node Slurm, which its commands on PATH reach."""
    monkeypatch.setenv("PATH", f"{_cluster.bin}:{os.environ['PATH']}")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))  # a node that is killed cannot tidy up
    yield _cluster
    _cluster.drain()


@pytest.fixture
def box(sealed, monkeypatch, tmp_path):
    """Another machine, which `ssh box` reaches."""
    if sshd.PROGRAM is None:
        why = "sshd is not installed: see docs/development.md"
        (pytest.fail if os.environ.get("UPSTREAMER_REQUIRE_SSHD") else pytest.skip)(why)
    with sshd.Box(tmp_path / "box", monkeypatch) as started:
        yield started
