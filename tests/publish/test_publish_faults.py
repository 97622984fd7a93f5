"""Publishing when the forge, or someone on it, does something else than planned."""

import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

from support import BROKEN, FIXED, Workspace, git, lib, replace, stand_in, write

pytestmark = [pytest.mark.forge, pytest.mark.parametrize("server", ["github"], indirect=True)]
SEND = ("publish", "toy/fix", "--yes", "--allow-unproven")


def once(server, method, part, action):
    def interfere(request, answer):
        if request.method != method or part not in request.target:
            return answer()
        server.interfere = lambda request, answer: answer()
        return action(answer)

    server.interfere = interfere


@pytest.mark.parametrize("step", ["/forks", "git-receive-pack", "/pulls"])
@pytest.mark.parametrize("done", [False, True], ids=["refused", "reply lost"])
def test_after_a_failure_at_any_step_the_next_run_finishes(ready, project, server, step, done):
    once(server, "POST", step, lambda answer: answer() and None if done else (502, {}, b""))
    ready.fails(4, *SEND)
    shutil.rmtree(ready.root / ".upstreamer/published")
    url = ready.ok(*SEND).row["url"]
    assert (len(server.pulls), project.log()) == (1, ["Divide by the size"])
    assert ready.settings()["pull_request"] == url
    assert ready.ok(*SEND).row["actions"] == []


def test_a_push_or_an_edit_that_comes_after_the_plan_is_kept(ready, project, server):
    def after_the_plan(action):
        once(server, "GET", "/search/", lambda answer: (action(), answer())[1])

    ready.set(issues=["#5"])
    ready.ok(*SEND)
    write(ready.series, {"description.md": "New words."})
    after_the_plan(lambda: project.edit(body=project.pull()["body"] + "\n\nLate remark"))
    ready.ok(*SEND)
    assert "New words." in project.pull()["body"]
    assert project.pull()["body"].endswith("\n\nLate remark")

    after_the_plan(lambda: project.add_commit({"late": "\n"}, "Late commit"))
    assert "left alone" in ready.fails(3, *SEND, "--signoff")
    assert project.log()[-1] == "Late commit"


def test_a_closed_pull_request_is_followed_by_another_only_on_request(ready, project, server):
    unlinked = ready.toml.read_text()
    ready.ok(*SEND)
    project.edit(state="closed")
    ready.toml.write_text(unlinked)
    assert "--branch" in ready.fails(1, *SEND)
    assert ready.ok(*SEND, "--branch", "again").row["number"] == 2
    assert ready.ok(*SEND).row["branch"] == "again"
    assert "cannot change its branch" in ready.fails(2, *SEND, "--branch", "third")


def test_only_a_validated_tree_on_the_base_branch_is_pushed(
    ready, project, server, upstream, index
):
    ready.ok("apply", "toy/fix")
    ready.commit({"more": "\n"})
    assert "unexported" in ready.fails(2, *SEND)
    ready.ok("export", "toy/fix")
    assert "stale" in ready.fails(1, *SEND)

    upstream.patch(({"side": "\n"}, "Not on main"))
    project.push("work")
    ready.ok("rebase", "toy/fix", "--onto", "work")
    ready.run("validate")
    assert "rebase toy/fix --onto main --validate" in ready.fails(1, *SEND)

    index.wheel("toy", "1.0", {"toy/__init__.py": BROKEN})
    ready.upstream_toml.write_text('pypi = "toy"\n' + ready.upstream_toml.read_text())
    ready.ok("new", "toy/old", "--pin", "1.0")
    ready.ok("import", "toy/old", upstream.patch(({"toy/__init__.py": FIXED}, "Fix")))
    assert "rebase toy/old --onto HEAD --validate" in ready.fails(1, "publish", "toy/old", "--yes")
    assert [request.method for request, _ in server.log if "/api/" in request.target].count(
        "POST"
    ) == 0


def test_a_person_confirms_in_a_terminal_where_the_upstream_wants_one(ready, server):
    def answering(text):
        ours, theirs = pty.openpty()
        os.write(ours, text)
        command = [sys.executable, "-m", "upstreamer", "-C", ready.root, *SEND]
        done = subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=100)
        os.close(ours), os.close(theirs)
        assert "open a pull request to maintainer/" in done.stderr.partition("Go ahead?")[0]
        return done.returncode, len(server.pulls)

    with ready.upstream_toml.open("a") as file:
        file.write("needs_person = true\n")
    assert "only from a person" in ready.fails(2, *SEND)
    assert answering(b"\n") == (1, 0)
    assert answering(b"y\n") == (0, 1)


def test_a_box_ticked_on_the_forge_stays_and_a_long_remark_shortens_the_logs(
    empty, project, upstream
):
    upstream.commit({".github/PULL_REQUEST_TEMPLATE.md": "- [ ] Bug fix\n- [ ] Read it\n"})
    project.push("main")
    project.register(empty)
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    body = "print('<!-- upstreamer:end x -->\\n' * 9000)\nassert toy.FIXED, 'the bug'"
    empty.validate(body, ranks=1)
    empty.ok(*SEND)
    first = project.pull()["body"]
    assert "- [x] Bug fix\n- [ ] Read it" in first
    remark = "word " * ((65_000 - len(first)) // 5)
    project.edit(body=first.replace("[ ] Read it", "[x] Read it") + "\n" + remark)
    write(empty.series, {"description.md": "More words. " * 300})
    assert "edited" not in empty.ok(*SEND).err
    last = project.pull()["body"]
    assert "- [x] Bug fix\n- [x] Read it" in last
    assert "AssertionError: the bug" in last
    assert last.endswith(remark)
    assert last.count("upstreamer:end x") < first.count("upstreamer:end x")


def test_a_moved_repository_a_renamed_fork_and_a_token_from_gh_all_work(
    ready, project, server, monkeypatch, tmp_path
):
    server.moved["old/name"] = project.repo
    server.create_repository(fork := "contributor/renamed", project.repo)
    with ready.upstream_toml.open("a") as file:
        file.write('repository = "old/name"\n')
    del server.log[:]
    monkeypatch.delenv("GH_HOST")  # the variable's token is now one of github.com
    stand_in(monkeypatch, tmp_path, "gh", 'echo "$GITHUB_TOKEN"')
    assert "GH_HOST=127.0.0.1" in ready.fails(4, *SEND)
    assert not [each for each, _ in server.log if "Bearer" in each.headers.get("Authorization", "")]

    token, real = server.tokens["contributor"], shutil.which("git")
    stand_in(monkeypatch, tmp_path, "gh", f'test "$4" = {server.url[7:]} && echo {token}')
    stand_in(monkeypatch, tmp_path, "git", f'echo "$@" >> {tmp_path}/calls; exec {real} "$@"')
    outcome = ready.ok(*SEND)
    assert server.pulls[0]["fork"] == fork
    calls = (tmp_path / "calls").read_text()
    assert "--force-with-lease" in calls
    assert token not in calls + outcome.out + outcome.err
    assert "Authorization" not in calls
    assert git(server.folder / f"{fork}.git", "rev-parse", "upstreamer/fix") == outcome.row["head"]


def test_sync_reads_check_runs_asks_with_etags_and_keeps_its_record_when_offline(ready, server):
    head = ready.ok(*SEND).row["head"]
    ends = {"a": "success", "b": None, "c": "timed_out", "d": "skipped"}
    server.jobs += [(head, {"name": name, "conclusion": end}) for name, end in ends.items()]
    seen = ready.ok("status", "--sync").row["pull_request"]
    assert [each["state"] for each in seen["checks"]] == ["passed", "pending", "failed", "skipped"]
    del server.log[:]
    seen = ready.ok("status", "--sync").row["pull_request"]
    assert (len(seen["checks"]), {status for _, status in server.log}) == (4, {304})

    server.interfere = lambda request, answer: None
    outcome = ready.run("status", "--sync")
    assert (outcome.code, outcome.row["pull_request"]) == (4, seen)
    assert "cannot reach" in outcome.error["message"]


def test_a_branch_of_the_upstream_itself_is_never_replaced(
    ready, project, server, upstream, monkeypatch
):
    tip = upstream.commit({"README": "newer\n"})
    project.push("main")
    project.push("main:release")
    monkeypatch.setenv("GITHUB_TOKEN", server.tokens["maintainer"])
    for branch in ("main", "release"):
        assert "--base" in ready.fails(2, *SEND, "--branch", branch, "--supersede", tip)
        assert git(server.folder / f"{project.repo}.git", "rev-parse", branch) == tip
    assert ready.ok(*SEND).row["fork"] == project.repo


def test_a_failure_is_finished_also_in_a_fork_of_another_name(ready, project, server, monkeypatch):
    server.create_repository("contributor/renamed", project.repo)
    once(server, "POST", "/pulls", lambda answer: (502, {}, b""))
    ready.fails(4, *SEND)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-01-01T10:00:00+00:00")
    assert ready.ok(*SEND).row["number"] == 1


def test_a_revision_from_another_workspace_is_not_undone(ready, project, upstream, tmp_path):
    ready.ok(*SEND)
    other = Workspace(shutil.copytree(ready.root, tmp_path / "other"))
    other.ok("import", "toy/fix", upstream.patch(({"more": "\n"}, "From elsewhere")))
    other.run("validate")
    other.ok(*SEND)
    assert "'From elsewhere'" in ready.fails(3, *SEND)

    shutil.copytree(other.series, ready.series, dirs_exist_ok=True)  # as `git pull` would
    ready.ok("import", "toy/fix", upstream.patch(({"most": "\n"}, "From here")))
    ready.run("validate")
    ready.ok(*SEND)
    assert project.log() == ["Divide by the size", "From elsewhere", "From here"]


def commit_workspace(ws):
    git(ws.root, "init", "-q", "-b", "main")
    git(ws.root, "add", "-A")
    git(ws.root, "commit", "-q", "-m", "Keep the series")


def clone_of(ws, folder):
    """As a colleague has it: with no record of what was published."""
    git(ws.root, "clone", "-q", ws.root, folder)
    clone = Workspace(folder)
    clone.run("validate")
    return clone


def revise(ws, old, new):
    (patch,) = ws.series.glob("0001-*.patch")
    replace(patch, old, new)
    ws.run("validate")


@pytest.mark.parametrize("change", ["add", "amend", "reword", "rebase"])
def test_a_clone_that_is_behind_and_never_published_replaces_nothing(
    ready, project, upstream, tmp_path, change
):
    ready.ok(*SEND)
    commit_workspace(ready)
    behind = clone_of(ready, tmp_path / "behind")
    if change == "add":
        ready.ok("import", "toy/fix", upstream.patch(({"more": "\n"}, "From elsewhere")))
    elif change == "amend":
        revise(ready, "total / size", "total / max(size, 1)")
    elif change == "reword":
        revise(ready, "never", "not")
    else:
        upstream.commit({"README": "newer\n"})
        project.push("main")
        ready.ok("rebase", "toy/fix")
    ready.run("validate")
    theirs, before = ready.ok(*SEND).row["head"], project.state()
    refusal = behind.fails(3, *SEND)
    assert f"never had: {theirs[:12]}" in refusal
    assert "up to date" in refusal
    assert project.state() == before

    commit_workspace(ready)
    git(behind.root, "pull", "-q")
    revise(behind, "+FIXED = True", "+FIXED = 1")  # its own revision, still with no record
    assert behind.ok(*SEND).row["actions"] == ["push", "update"]


def test_a_rebase_needs_neither_a_record_nor_a_history(ready, project, upstream):
    ready.ok("import", "toy/fix", upstream.patch(({"more": "\n"}, "Lands first")))
    ready.run("validate")
    ready.ok(*SEND)
    shutil.rmtree(ready.root / ".upstreamer/published")
    upstream.commit({"toy/__init__.py": BROKEN.replace("\n\n\n", "\n\n# Why\n\n"), "more": "\n"})
    project.push("main")
    ready.ok("rebase", "toy/fix")
    ready.run("validate")
    ready.ok(*SEND)
    assert project.log() == ["Divide by the size"]


def test_a_workspace_that_goes_back_does_not_drop_what_it_had_imported(ready, project, monkeypatch):
    url = ready.ok(*SEND).row["url"]
    commit_workspace(ready)
    with monkeypatch.context() as maintainer:
        maintainer.setenv("GIT_AUTHOR_EMAIL", "maintainer@example.org")
        theirs = project.add_commit({"toy/theirs.py": "y = 2\n"}, "Mend a typo")
    ready.ok("import", "toy/fix", "--pr", url)
    git(ready.root, "stash", "-q", "--include-untracked")
    assert f"no longer has: {theirs[:12]} 'Mend a typo'" in ready.fails(3, *SEND)
    assert project.fetch() == theirs
    ready.ok(*SEND, "--supersede", theirs[:12])
    assert project.log() == ["Divide by the size"]


def test_one_series_does_not_take_over_the_pull_request_of_another(ready, project, upstream):
    tables = "".join(ready.toml.read_text().partition("\n[[validation]]")[1:])
    url = ready.ok(*SEND).row["url"]
    ready.start(upstream, ({"other": "\n"}, "Something else"), name="toy/other")
    with (ready.root / "patches/toy/other/series.toml").open("a") as file:
        file.write(tables)
    ready.run("validate", "toy/other")
    send = ("publish", "toy/other", *SEND[2:])
    assert "toy/fix" in ready.fails(2, *send, "--branch", "upstreamer/fix")
    ready.set("toy/other", pull_request=url)  # as in a copy of its folder
    assert "toy/fix" in ready.fails(2, *send)
    assert project.log() == ["Divide by the size"]


def test_an_author_whose_name_git_trims_is_not_pushed_again(ready, monkeypatch):
    (patch,) = ready.series.glob("*.patch")
    replace(patch, "From: Test Author <", 'From: "Test Author, Jr.," <')
    ready.ok(*SEND)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-01-01T10:00:00+00:00")
    assert ready.ok(*SEND).row["actions"] == []


def test_only_a_person_changes_a_box_and_only_that_box(empty, project, upstream):
    form = "- [ ] Read it\n- [ ] Tidy\n\nFast?\n- [ ] Yes\n\nSafe?\n- [ ] Yes\n"
    upstream.commit({".github/PULL_REQUEST_TEMPLATE.md": form})
    project.push("main")
    project.register(empty)
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Fix"))
    write(empty.series, {"description.md": "- [ ] Later\n\n```\n- [x] Read it\n```"})
    empty.set(ticked=["Tidy"])
    empty.validate(device="cuda")
    empty.ok(*SEND)
    assert empty.ok(*SEND).row["actions"] == []

    body = project.pull()["body"].replace("[x] Tidy", "[ ] Tidy").replace("[ ] Later", "[x] Later")
    project.edit(body=body.replace("[ ] Yes", "[x] Yes", 1))
    assert empty.ok(*SEND).row["actions"] == []
    empty.set(issues=["5"])
    empty.ok(*SEND)
    assert re.findall(r"\[(.)] (\w+)", project.pull()["body"].partition("-->")[2])[:6] == [
        *[("x", "Later"), ("x", "Read")],
        *[(" ", "Read"), (" ", "Tidy"), ("x", "Yes"), (" ", "Yes")],
    ]


def test_the_same_edit_in_another_place_is_imported_as_a_commit_of_its_own(
    empty, project, upstream
):
    upstream.commit(lib())
    project.push("main")
    project.register(empty)
    empty.start(upstream, (lib(second="fixed(value)"), "Mend the second"))
    empty.validate(device="cuda")
    project.open("rival", "Rewrite second()", "", "work")
    row = empty.ok(*SEND).row
    assert [each["names"] for each in row["similar"]] == [["second"]]
    project.add_commit(lib(second="fixed(value)", third="fixed(value)"), "And the third")
    assert len(empty.ok("import", "toy/fix", "--pr", row["url"]).row["imported"]) == 1


def test_the_plan_says_when_the_base_branch_has_overtaken_the_pin(ready, project, upstream):
    for content, said in [(FIXED, "has this change already"), ("other\n", "conflicts with")]:
        git(upstream.path, "reset", "-q", "--hard", ready.settings()["pin"]["commit"])
        upstream.commit({"toy/__init__.py": content})
        project.push("+main")
        assert said in ready.ok(*SEND, "--dry-run").row["notes"][-1]


def test_a_commit_is_not_dropped_because_ours_has_the_same_subject(ready, project, monkeypatch):
    url = ready.ok(*SEND).row["url"]
    commit_workspace(ready)
    with monkeypatch.context() as maintainer:
        maintainer.setenv("GIT_AUTHOR_EMAIL", "maintainer@example.org")
        theirs = project.add_commit({"toy/theirs.py": "y = 2\n"}, "Divide by the size")
    ready.ok("import", "toy/fix", "--pr", url)
    git(ready.root, "stash", "-q", "--include-untracked")
    assert f"no longer has: {theirs[:12]}" in ready.fails(3, *SEND)
