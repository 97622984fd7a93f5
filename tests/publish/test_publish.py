"""The contract of publishing, on Gitea and on the stand-in for GitHub alike."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import FIXED, git, snapshot, wait_for, write
from support.reviewing import paste

pytestmark = pytest.mark.forge
SEND = ("publish", "toy/fix", "--yes", "--allow-unproven")


def amend(ws, files, message="Handle more"):
    ws.ok("apply", "toy/fix")
    ws.commit(files, message)
    ws.ok("export", "toy/fix")
    ws.run("validate", "toy/fix")


def test_it_sends_the_proven_tree_as_the_user_and_a_second_run_changes_nothing(
    empty, project, upstream, tmp_path, monkeypatch
):
    ws, key = empty, tmp_path / "key"
    project.register(ws)
    ws.ok("new", "toy/fix", "--pin", "main")
    ws.ok("import", "toy/fix", upstream.fix())
    ws.add_validation(ranks=1)
    ws.ok(
        "import", "toy/fix", "--setup", "cpu", upstream.patch(({"aid": "1\n"}, "Only for the run"))
    )
    assert "no evidence" in ws.fails(1, "publish", "toy/fix", "--yes")
    ws.ok("validate")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "signers").write_text(f"sender@example.org {key.with_suffix('.pub').read_text()}")
    for name in ("NAME", "EMAIL", "DATE"):
        monkeypatch.delenv(f"GIT_COMMITTER_{name}")
    settings = {"user.name": "Sender", "user.email": "sender@example.org", "format.signOff": "true"}
    settings.update({"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": key})
    settings.update(
        {"gpg.ssh.allowedSignersFile": tmp_path / "signers", "credential.helper": "store"}
    )
    for name, value in settings.items():
        git(tmp_path, "config", "--global", name, value)

    nothing = project.state()
    assert "Give --yes" in ws.fails(2, "publish", "toy/fix")
    planned = ws.ok("publish", "toy/fix", "--dry-run")
    assert (planned.row["actions"], planned.row["published"]) == (["fork", "push", "open"], False)
    assert project.state() == nothing

    row, pull = ws.ok("publish", "toy/fix", "--yes", "--draft").row, project.pull()
    token = project.server.tokens["contributor"].encode()
    for folder in (ws.root, tmp_path / "home", tmp_path / "cache"):
        assert not [path for path, data in snapshot(folder).items() if token in data]
    assert row["url"] == pull["html_url"] == ws.settings()["pull_request"]
    assert (pull["title"], pull["draft"]) == ("Divide by the size", project.server.name == "github")
    assert pull["body"].split("\n")[1] == "The sum was never turned into a mean."
    assert "AssertionError: the bug" in pull["body"]
    assert "setup patch, which is not part of this change: `Only for the run`" in pull["body"]
    assert project.log("%an|%cn|%G?|%(trailers:separator=)") == [
        "Test Author|Sender|G|Signed-off-by: Sender <sender@example.org>"
    ]
    assert git(upstream.path, "diff", "--name-only", "main", row["head"]) == "toy/__init__.py"

    before = project.state(), ws.stored()
    assert ws.ok("publish", "toy/fix").row["actions"] == []
    # Another machine has the series and its evidence, but no record of what was sent.
    for folder in (ws.root / ".upstreamer/published", tmp_path / "cache"):
        shutil.rmtree(folder)
    assert ws.ok("publish", "toy/fix").row["actions"] == []
    assert (project.state(), ws.stored()) == before
    assert "cite" in ws.fails(2, "clean", "--run", ws.records()[0]["id"])


def test_an_update_keeps_what_people_wrote_and_says_what_changed(ready, project, upstream):
    assert "--allow-unproven" in ready.fails(1, *SEND[:-1])
    ready.ok(*SEND)
    body = project.pull()["body"]
    assert body.split("\n")[1].startswith("> **Unproven.**")
    edited = body.replace("Unproven", "Surely fine")
    project.edit(title="Their title", body=f"Above.\n\n{edited}\n\ncc @team".replace("\n", "\r\n"))
    upstream.commit({"README": "newer\n"})
    project.push("main")
    ready.ok("rebase", "toy/fix")
    amend(ready, {"toy/more.py": "x = 1\n"})

    row, pull = ready.ok(*SEND).row, project.pull()
    assert (row["actions"], pull["title"]) == (["push", "update"], "Their title")
    assert pull["body"].startswith("Above.\r\n\r\n<!--")
    assert pull["body"].endswith("-->\r\n\r\ncc @team")
    assert "- Rebased from `" in pull["body"]
    assert "- Added: `Handle more`." in pull["body"]
    assert "Changed:" not in pull["body"]
    assert "Surely fine" not in pull["body"]
    assert "Surely fine" in (ready.root / row["notes"][-1].split()[-1]).read_text()
    assert project.log() == ["Divide by the size", "Handle more"]
    assert "- Added: `Handle more`." in ready.description()
    assert ready.ok(*SEND).row["actions"] == []

    project.edit(body=pull["body"].split("<!-- upstreamer:end")[0] + "Mine")
    assert "removed or changed" in ready.fails(3, *SEND)


def test_someone_elses_commit_is_never_overwritten_and_can_be_taken_in(ready, project):
    ready.ok(*SEND)
    theirs = project.add_commit({"toy/theirs.py": "y = 2\n"}, "Mend a typo")
    project.wait_until_at(theirs)
    amend(ready, {"toy/more.py": "x = 1\n"})
    before = project.state()
    assert "'Mend a typo'" in ready.fails(3, *SEND)
    assert "'Mend a typo'" in ready.fails(3, *SEND, "--supersede", "0" * 12)
    assert project.state() == before
    assert "not pushed from here" in ready.ok("status", "--sync").row["pull_request"]["notes"][0]

    imported = ready.ok("import", "toy/fix", "--pr", project.pull()["html_url"]).row["imported"]
    assert [Path(each).name for each in imported] == ["0003-mend-a-typo.patch"]
    assert "Unproven" not in (ready.series / "description.md").read_text()
    ready.run("validate")
    ready.ok(*SEND)
    assert project.log() == ["Divide by the size", "Handle more", "Mend a typo"]

    unwanted = project.add_commit({"junk": "\n"}, "Junk")
    ready.ok(*SEND, "--supersede", unwanted[:12])
    assert "Junk" not in project.log()


def test_it_lists_open_pull_requests_on_the_same_issue_or_symbol(empty, project, upstream):
    upstream.commit({"toy/lib.py": "def reduce_mean(x):\n    return x\n"})
    project.push("main")
    project.register(empty)
    empty.start(upstream, ({"toy/lib.py": "def reduce_mean(x):\n    return x / 2\n"}, "Halve"))
    empty.set(issues=[f"{project.server.url}/{project.repo}/issues/77"])
    empty.validate(device="cuda")
    bodies = ("Fixes #77", "See #770 and all_reduce_mean", "Rewrites reduce_mean()", "Closes #77")
    opened = [project.open("rival", "Mine", each) for each in bodies]
    project.edit(4, state="closed")
    outcome = empty.ok(*SEND)
    found = [(each["number"], each["names"]) for each in outcome.row["similar"]]
    assert found == [(1, ["#77"]), (3, ["reduce_mean"])]
    assert opened[0]["html_url"] in outcome.err
    assert len(empty.ok(*SEND).row["similar"]) == 2

    empty.toml.write_text(empty.toml.read_text().replace(outcome.row["url"], opened[0]["html_url"]))
    assert "not by you" in empty.fails(2, *SEND)


def test_a_stack_from_a_fork_shares_its_commits_and_names_its_pull_requests(
    ready, project, upstream, monkeypatch
):
    ready.ok("new", "toy/top", "--depends-on", "fix")
    ready.ok("import", "toy/top", upstream.patch(({"toy/top.py": "z = 3\n"}, "Build on it")))
    with (ready.root / "patches/toy/top/series.toml").open("a") as file:
        file.write(ready.toml.read_text().partition("\n[[validation]]")[1:][0])
        file.write(ready.toml.read_text().partition("\n[[validation]]")[2])
    with ready.upstream_toml.open("a") as file:
        file.write("number_stacks = true\n")
    ready.run("validate", "toy/top")
    low = ready.ok(*SEND).row
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-01-01T10:00:00+00:00")
    high = ready.ok("publish", "toy/top", *SEND[2:]).row
    assert project.log("%H", "upstreamer/top") == [low["head"], high["head"]]
    pull = project.pull(2)
    assert (pull["title"], pull["base"]["ref"]) == ("[2/2] Build on it", "main")
    assert f"1. Divide by the size ({low['url']})" in pull["body"]
    assert "publish toy/fix again" in high["notes"][-1]
    assert ready.ok(*SEND).row["actions"] == ["update"]
    assert f"2. Build on it ({high['url']})" in project.pull()["body"]


def test_the_body_reproduces_the_fix_from_the_pushed_commits(ready, project, upstream, tmp_path):
    ready.ok("new", "toy/top", "--depends-on", "fix")
    ready.ok("import", "toy/top", upstream.patch(({"toy/top.py": "z = 3\n"}, "Build on it")))
    ready.toml = ready.root / "patches/toy/top/series.toml"
    check = ["sh", "-c", "grep True toy/__init__.py && cat toy/top.py"]
    ready.add_table(command=check, once=True, ranks=1, environment="as-is")
    ready.ok("validate", "toy/top")
    ready.ok("publish", "toy/top", "--yes")
    body = project.pull()["body"]
    output, results = paste(body, tmp_path)
    assert [line.rpartition(": ")[2] for line in results] == ["FAIL", "PASS"], output
    assert output.splitlines().count("FIXED = True") == 2
    assert "diff --git" not in body


def test_sync_records_reviews_and_checks_and_sees_through_an_importer(ready, project, upstream):
    def synced():
        return ready.ok("status", "--sync").row["pull_request"]

    head = ready.ok(*SEND).row["head"]
    approve = "APPROVE" if project.server.name == "github" else "APPROVED"
    for who, event in [("maintainer", "REQUEST_CHANGES"), ("rival", "REQUEST_CHANGES")] + [
        ("maintainer", each) for each in (approve, "COMMENT")
    ]:
        project.call(who, "POST", "/pulls/1/reviews", event=event, body="Read.")
    begun = [(name, "pending") for name in ("lint", "gpu", "cpu")]
    for name, state in [*begun, ("lint", "success"), ("cpu", "error")]:
        project.call("maintainer", "POST", f"/statuses/{head}", context=name, state=state)
    seen = synced()
    assert {each["reviewer"]: each["state"] for each in seen["reviews"]} == {
        "maintainer": "approved",
        "rival": "changes-requested",
    }
    checks = {each["name"]: each["state"] for each in seen["checks"]}
    assert checks == {"lint": "passed", "gpu": "pending", "cpu": "failed"}
    assert "open; 1 approved, 1 changes requested" in ready.text("status").out

    upstream.commit({"README": "other\n"}, "Divide by the size (#1)")
    project.push("main")
    project.edit(state="closed")
    assert (synced()["state"], synced()["landed_in"]) == ("closed", None)
    before = project.state()
    assert "is closed" in ready.fails(1, *SEND)
    assert project.state() == before

    landed = upstream.commit({"toy/__init__.py": FIXED}, "Imported\n\nDifferential Revision: D1")
    project.push("main")
    assert (synced()["landed_in"], ready.settings()["state"]) == (landed, "active")
    assert f"closed, but landed in {landed[:12]}" in ready.text("status").out
    edited = upstream.commit({"toy/__init__.py": FIXED.replace("/ size", "// size")})
    project.push("main")
    assert synced()["summary"].startswith(
        f"closed, but landed in {landed[:12]} and was edited in {edited[:12]}"
    )


def test_import_takes_the_commits_and_prose_of_a_pull_request_even_once_merged(
    empty, project, upstream, monkeypatch
):
    pin = git(upstream.path, "rev-parse", "main")
    project.register(empty)
    upstream.patch(({"toy/__init__.py": FIXED}, "[mean] Divide"), ({"b": "b\n"}, "Add b"))
    url = project.open("rival", "Fix the mean", "It was a sum.\r\n\r\nNow not.")["html_url"]
    upstream.commit({"README": "newer\n"})
    project.push("main")
    git(upstream.path, "checkout", "-q", "-b", "merged", "work")
    git(upstream.path, "merge", "-q", "--no-edit", "main")
    with_merge = project.open("rival", "Fix it, merged", "", "merged")["html_url"]
    monkeypatch.delenv("GITHUB_TOKEN")

    empty.ok("new", "toy/squashed", "--pin", "main")
    write(empty.root, {"patches/toy/squashed/description.md": "Mine"})
    assert "became one patch" in empty.ok("import", "toy/squashed", "--pr", with_merge).out
    assert empty.settings("toy/squashed")["patches"] == ["0001-fix-it-merged.patch"]
    assert empty.applied("toy/__init__.py", "toy/squashed") == FIXED
    assert (empty.root / "patches/toy/squashed/description.md").read_text() == "Mine"

    project.server.merge(project.repo, 1)
    wait_for(lambda: project.pull()["merged_at"])
    empty.ok("new", "toy/fix", "--pin", pin)
    empty.ok("import", "toy/fix", "--pr", url)
    assert empty.settings()["patches"] == ["0001-mean-divide.patch", "0002-add-b.patch"]
    assert (empty.settings()["related"], empty.settings().get("pull_request")) == ([url], None)
    prose = (empty.series / "description.md").read_text()
    assert prose == "# Fix the mean\n\nIt was a sum.\n\nNow not.\n"
    assert "no commit that the series lacks" in empty.fails(2, "import", "toy/fix", "--pr", "1")
    assert "404" in empty.fails(2, "import", "toy/fix", "--pr", "99")
    empty.set(pull_request=1)
    assert empty.ok("status", "toy/fix", "--sync").row["pull_request"]["state"] == "merged"
