import pytest

from support.forges.gitea import Gitea
from support.forges.github import GitHub
from support.forges.project import Project


@pytest.fixture(scope="session")
def gitea():
    with Gitea.running() as server:
        yield server


@pytest.fixture
def github(tmp_path):
    with GitHub.running(tmp_path / "github") as server:
        yield server


@pytest.fixture(params=["github", "gitea"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def project(server, upstream, monkeypatch):
    made = Project(server, upstream)
    made.sign_in(monkeypatch)
    return made


@pytest.fixture
def ready(empty, project, upstream):
    """A workspace whose toy/fix can be sent with --allow-unproven, which needs no ranks."""
    project.register(empty)
    empty.ok("new", "toy/fix", "--pin", "main")
    empty.ok("import", "toy/fix", upstream.fix())
    empty.validate(device="cuda")
    return empty
