"""`describe --check`: what must hold before a series is sent."""

import pytest
import tomlkit

from support import FIXED, git, write
from upstreamer.workspace.conventions import ai_trailers

CHECK = ("describe", "toy/fix", "--check")


@pytest.fixture
def unproven(ws):
    ws.validate(device="cuda")
    return ws


def wants(ws, **rules):
    plain = ws.upstream_toml.read_text().partition("\n[pull_requests]")[0]
    ws.upstream_toml.write_text(plain + "\n" + tomlkit.dumps({"pull_requests": rules}))


def checked(ws, *options):
    """The exit code, and the checks that are not `ok`, but for the proof's."""
    outcome = ws.run(*CHECK, "--allow-unproven", *options)
    others = outcome.row["checks"][1:]
    return outcome.code, {each["name"]: each["status"] for each in others if each["status"] != "ok"}


@pytest.mark.slow
def test_only_current_proof_passes_and_no_flag_lets_a_failure_through(ws):
    script = ws.add_validation(ranks=1)
    ws.ok("validate")
    assert {each["status"] for each in ws.ok(*CHECK).row["checks"]} == {"ok"}
    script.write_text("import toy\nassert False\n")
    assert "stale" in ws.fails(1, *CHECK, "--allow-unproven")
    ws.run("validate")
    assert "it is failed (cpu still-failing)" in ws.fails(1, *CHECK, "--allow-unproven")


def test_an_unproven_series_needs_the_flag_and_a_retired_one_is_refused(unproven):
    assert "--allow-unproven" in unproven.fails(1, *CHECK)
    assert checked(unproven) == (0, {})
    assert "--check" in unproven.fails(2, "describe", "toy/fix", "--allow-unproven")
    unproven.ok("retire", "toy/fix", "--as", "withdrawn", "--reason", "Wrong.")
    assert checked(unproven) == (1, {"state": "failed"})


def test_each_of_the_upstreams_rules_fails_until_it_is_met(unproven):
    ws, needs = unproven, ("needs_issue", "needs_ai_statement", "needs_sign_off")
    wants(ws, repository="org/toy", title=r"^\[\w+] ", **dict.fromkeys(needs, True))
    ws.set(issues=["https://github.com/other/project/issues/4"])
    unmet = dict.fromkeys(["title", "issue", "ai", "sign-off"], "failed")
    assert checked(ws) == (1, unmet)

    write(ws.series, {"description.md": "# [mean] Divide\n\nFixes org/toy#9."})
    ws.set(ai_assisted=False)
    assert checked(ws) == (1, {"sign-off": "failed"})
    assert checked(ws, "--signoff") == (0, {})
    git(ws.root, "config", "--global", "format.signOff", "true")
    assert checked(ws) == (0, {})
    assert "no AI model helped" in ws.description()


def test_a_commit_that_credits_a_model_is_disclosed_and_cannot_be_denied(empty, upstream):
    empty.start(upstream, ({"toy/__init__.py": FIXED}, "Divide\n\nAssisted-by: a model"))
    empty.validate(device="cuda")
    assert "`Assisted-by: a model`" in empty.description()
    empty.set(ai_assisted=False)
    assert checked(empty) == (1, {"ai": "failed"})
    assert "no AI model" not in empty.description()


@pytest.mark.parametrize(
    ("lint", "expected"),
    [
        ('git diff "$UPSTREAMER_BASE" | grep -q "^+FIXED = True"', (0, {})),
        ('test -z "$GITHUB_TOKEN"', (0, {})),
        (["grep", "-q", "FIXED = False", "toy/__init__.py"], (1, {"lint": "failed"})),
        ("echo >> toy/__init__.py", (1, {"lint": "failed"})),
        ("no-such-linter", (4, {"lint": "unavailable"})),
    ],
)
def test_lint_runs_on_the_patched_tree_and_never_in_the_users_checkout(
    unproven, monkeypatch, lint, expected
):
    monkeypatch.setenv("GITHUB_TOKEN", "a-token-of-the-user")
    unproven.ok("apply", "toy/fix")
    wants(unproven, lint=lint)
    assert checked(unproven) == expected
    assert git(unproven.checkout, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("typecheck", "expected"),
    [
        ("true", (0, {})),
        # The same error on both sides, though the patch moves it.
        ('echo "toy/a.py:$(grep -c True toy/__init__.py):3: old"; exit 1', (0, {})),
        ('echo "$PWD/toy/a.py:1: old"; exit 1', (0, {})),
        ("! grep -Hn 'FIXED = True' toy/__init__.py", (1, {"typecheck": "failed"})),
        (
            "echo a.py:1: bad; grep -q 'FIXED = True' toy/__init__.py && echo a.py:2: bad; exit 1",
            (1, {"typecheck": "failed"}),
        ),
        ("grep -q 'FIXED = False' toy/__init__.py", (1, {"typecheck": "failed"})),
        ("no-such-checker", (0, {"typecheck": "warning"})),
    ],
)
def test_only_the_type_errors_that_a_series_adds_count(unproven, typecheck, expected):
    wants(unproven, typecheck=typecheck)
    assert checked(unproven) == expected


def test_a_lint_that_the_tree_has_no_settings_for_is_reported_as_not_run(unproven):
    wants(unproven, lint="false", lint_needs=".lintrc")
    assert checked(unproven) == (0, {"lint": "warning"})


def test_prose_older_than_the_diff_is_warned_of_but_a_rebase_is_no_change(ws, upstream):
    write(ws.series, {"description.md": "It divides."})
    ws.validate(device="cuda")
    upstream.commit({"README": "newer\n"})
    ws.ok("rebase")
    ws.run("validate")
    assert checked(ws) == (0, {})

    ws.ok("apply", "toy/fix")
    ws.commit({"toy/more.py": "x = 1\n"})
    ws.ok("export")
    ws.run("validate")
    assert checked(ws) == (0, {"prose": "warning"})
    assert "the diff has changed" in ws.ok("describe", "toy/fix").err
    write(ws.series, {"description.md": "It divides, and more."})
    assert checked(ws) == (0, {})


def test_prose_that_cannot_fit_fails_the_check(unproven):
    write(unproven.series, {"description.md": "word " * 14_000})
    assert checked(unproven) == (1, {"size": "failed"})


def test_a_co_author_that_is_no_person_counts_as_ai_help():
    people = ["Ai Li <1+ai@users.noreply.example.org>", "Someone <someone@example.ai>"]
    tools = ["A model <noreply@example.org>", "Some AI <tool@example.org>"]
    message = "".join(f"Co-Authored-By: {each}\n" for each in people + tools)
    assert ai_trailers([message]) == [f"Co-Authored-By: {each}" for each in tools]


def test_a_commit_with_a_secret_is_refused_and_a_local_path_is_warned_of(empty, upstream):
    secret = ({"key": f"ghp_{'a1' * 18}\n"}, "Add a key")
    empty.start(upstream, secret, ({"b": "/tmp/b/c\n"}, "Mend\n\nSee /home/me/log.txt"))
    empty.validate(device="cuda")
    assert "'Add a key' holds what looks like a secret" in empty.fails(
        1, *CHECK, "--allow-unproven"
    )
    found = empty.ok(*CHECK, "--allow-unproven", "--allow-secrets").row["checks"]
    assert [each["detail"] for each in found if each["name"] == "private"] == [
        "'Add a key' holds what looks like a secret",
        "the message of 'Mend' has a local path",
    ]


def test_the_commits_below_a_series_bring_their_ai_help_and_their_state(unproven, upstream):
    ws = unproven
    ws.ok("new", "toy/top", "--depends-on", "fix")
    ws.ok("import", "toy/top", upstream.patch(({"top": "\n"}, "Build on it")))
    with (ws.root / "patches/toy/top/series.toml").open("a") as file:
        file.writelines(ws.toml.read_text().partition("\n[[validation]]")[1:])
    ws.run("validate", "toy/top")
    ws.set(ai_assisted=True)
    ws.ok("retire", "toy/fix", "--as", "withdrawn", "--reason", "Wrong.")
    outcome = ws.ok("describe", "toy/top", "--check", "--allow-unproven")
    assert "toy/fix is withdrawn" in outcome.err
    text = (ws.root / outcome.row["description"]).read_text()
    assert "An AI model helped with commits that it is stacked on" in text
