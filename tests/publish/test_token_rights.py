"""A token that cannot do the job is refused before anything is forked or pushed."""

import pytest

from support import git

pytestmark = [pytest.mark.forge, pytest.mark.parametrize("server", ["github"], indirect=True)]
SEND = ("publish", "toy/fix", "--yes", "--allow-unproven")
WORKFLOW = ".github/workflows/lint.yml"


def assert_refused_untouched(workspace, server, said):
    server.log.clear()
    assert said in workspace.fails(4, *SEND)
    writes = [request.target for request, _ in server.log if request.method != "GET"]
    assert [target for target in writes if not target.endswith("git-upload-pack")] == []


@pytest.mark.parametrize(
    ("scopes", "private", "missing"),
    [
        ("", False, "public_repo"),
        ("gist, repo:status", False, "public_repo"),
        ("public_repo", True, "repo"),
    ],
)
def test_a_missing_scope_is_named_and_seen_once_it_is_added(
    ready, server, scopes, private, missing
):
    server.scopes, server.private = scopes, private
    assert_refused_untouched(ready, server, f"lacks the scope `{missing}`")
    server.scopes = f"gist, {missing}"
    assert ready.ok(*SEND).row["actions"] == ["fork", "push", "open"]
    server.scopes = scopes
    assert ready.ok(*SEND).row["actions"] == []


def test_a_fine_grained_token_serves_only_a_member(ready, server, monkeypatch):
    server.tokens["contributor"] = "github_pat_" + server.tokens["contributor"]
    monkeypatch.setenv("GITHUB_TOKEN", server.tokens["contributor"])
    assert_refused_untouched(ready, server, "a fine-grained token cannot")
    server.members.add("contributor")
    assert ready.ok(*SEND).row["number"] == 1


@pytest.fixture
def stale_fork(ready, project, server, upstream):
    """The series is pinned after a change to a workflow, and the fork was made before it."""
    project.call("contributor", "POST", "/forks")
    git(upstream.path, "checkout", "-q", "main")
    upstream.commit({WORKFLOW: "on: push\n"}, "Lint each push")
    project.push("main")
    ready.ok("rebase", "toy/fix")
    ready.run("validate")  # which is skipped, as there is no device
    server.scopes = "public_repo"
    return ready


def test_a_workflow_that_the_fork_lacks_needs_its_scope(stale_fork, server):
    assert_refused_untouched(stale_fork, server, f"`workflow`, and the push would bring {WORKFLOW}")
    server.scopes = "public_repo, workflow"
    assert stale_fork.ok(*SEND).row["actions"] == ["push", "open"]


@pytest.mark.parametrize("where", ["further back", "on an unrelated branch"])
def test_a_workflow_that_the_fork_has_needs_no_scope(stale_fork, project, upstream, where):
    if where == "further back":
        upstream.commit({WORKFLOW: "on: pull_request\n"}, "Lint pull requests")
    else:
        git(upstream.path, "checkout", "-q", "--orphan", "unrelated")
        upstream.commit({"other": "\n"}, "Start again")
    project.push("HEAD:refs/heads/other", project.fork)
    assert stale_fork.ok(*SEND).row["actions"] == ["push", "open"]


def test_a_push_that_goes_another_way_needs_no_workflow_scope(stale_fork, server):
    rewrite = f"url.file://{server.folder}/.pushInsteadOf"
    git(stale_fork.root, "config", "--global", rewrite, f"{server.url}/")
    assert stale_fork.ok(*SEND).row["actions"] == ["push", "open"]
