"""`prove --pr`, against both forges."""

import pytest

from support import FIXED, Workspace, git

pytestmark = pytest.mark.forge

TEST = "import toy\ndef test_mean(): assert toy.mean(6, 2) == 3\n"


def test_a_pull_request_needs_no_workspace_and_no_upstream(
    project, upstream, tmp_path, monkeypatch
):
    monkeypatch.setenv("GITHUB_API_URL", project.server.api)
    start = git(upstream.path, "rev-parse", "main")
    upstream.patch(({"toy/__init__.py": FIXED, "test_it.py": TEST}, "Divide"))
    url = project.open("contributor", "Fix the mean", "It was a sum.")["html_url"]
    upstream.commit({"README": "newer\n"})
    project.push("main")

    (tmp_path / "fixes").mkdir()
    ws = Workspace(tmp_path / "fixes")
    for _ in range(2):
        assert ws.ok("prove", "toy/fix", "--pr", url).verdicts == {"proof": "fixed"}
    assert (ws.settings()["pin"]["commit"], ws.settings()["pull_request"]) == (start, url)
    assert [path.read_text() for path in ws.series.glob("*.md")] == [
        "# Fix the mean\n\nIt was a sum.\n"
    ]
