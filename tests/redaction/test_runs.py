"""No secret reaches a stored run, a description or a report, and removing it changes no verdict."""

import json
import tarfile

import pytest

from support import git, replace, snapshot, stand_in, write
from upstreamer.validate import runner


def leaked(secrets, *texts):
    return [secret for secret in secrets if any(secret in text for text in texts)]


def written_by_the_tool(ws):
    """All of the evidence, the description and the reports."""
    ws.description()
    ws.ok("report")
    folders = (ws.root / ".upstreamer" / name for name in ("evidence", "rendered"))
    return [data.decode() for folder in folders for data in snapshot(folder).values()]


def test_a_run_is_stored_without_its_secrets_and_still_judged_and_compared(ws, monkeypatch):
    secrets = ["inherited-1", "from-env-2", "from-args-3", "from-option-4", "from-a-url-5"]
    monkeypatch.setenv("SERVICE_TOKEN", secrets[0])
    body = """
        said = [os.environ[name] for name in ("SERVICE_TOKEN", "PGPASSWORD", "WANDB_APIKEY")]
        said += [sys.argv[2], os.environ["DB"].split(":")[2].split("@")[0]]
        print(*said)
        assert toy.FIXED, " ".join(said)
    """
    env = {"PGPASSWORD": secrets[1], "DB": f"pg://me:{secrets[4]}@db"}
    ws.add_validation(body, ranks=1, env=env, args=["--token", secrets[2]], fails_with="env-2 from")
    outcome = ws.ok("validate", "--env", f"WANDB_APIKEY={secrets[3]}")
    assert outcome.validation["verdict"] == "fixed"
    assert outcome.validation["before"]["cause"]["message"].count("<withheld>") == 5

    monkeypatch.delenv("SERVICE_TOKEN")
    assert ws.ok("status").row["result"] == "proven"
    assert not leaked(secrets, outcome.out, *written_by_the_tool(ws))
    assert "<withheld:" not in ws.description()
    assert "--token '<withheld>'" in ws.description()
    for secret, key in ((secrets[1], "env"), (secrets[2], "args"), (secrets[4], "env")):
        replace(ws.toml, secret, "another-one")
        assert f"settings changed ({key})" in ws.fails(1, "describe", "toy/fix")
        replace(ws.toml, "another-one", secret)


@pytest.mark.slow
def test_runs_that_were_stored_with_secrets_stay_current_and_are_cleaned_when_shown(
    ws, monkeypatch
):
    body = "print(os.environ['PGPASSWORD'], 'password=' + 'printed'[::-1])\nassert toy.FIXED"
    with monkeypatch.context() as earlier:
        earlier.setattr(runner, "without_secrets", lambda run, *_: run)
        ws.validate(body, ranks=1, env={"PGPASSWORD": "from-env-1"})
    assert "from-env-1" in json.dumps(ws.records())
    ws.ok("report")
    reports = [data.decode() for data in snapshot(ws.root / ".upstreamer/rendered").values()]
    assert not leaked(["from-env-1", "detnirp"], ws.description(), *reports)
    assert ws.ok("validate").validation["after"]["total"] == 2


@pytest.mark.slow
def test_tests_that_differ_only_in_a_secret_stay_apart(ws):
    test = """
import pytest, toy
@pytest.mark.parametrize("login", ["password=a" + "b1", "password=c" + "d2"])
def test_it(login):
    assert toy.FIXED or "1" in login
"""
    write(ws.root, {"validation/test_it.py": test})
    ws.add_table(pytest=["validation/test_it.py"], ranks=1)
    assert ws.ok("validate").validation["verdict"] == "fixed"
    assert "1 of 2 failed before" in ws.description()
    assert not leaked(["=ab1", "=cd2"], *written_by_the_tool(ws))


@pytest.mark.slow
def test_a_file_that_git_ignores_is_named_and_never_quoted(ws, tmp_path):
    local = "API_KEY = 'from-a-file-1'\ndef check(ok):\n    assert ok and 'acme'"
    files = {
        "validation/toy/local.py": local,
        "validation/toy/shared.py": "SIZE = 1234\nPASSWORD = 'in-a-helper-2'\n",
        "validation/.env": "SITE=nightjar\n",
        "validation/run.yaml": "lr: 0.125\npassword: correcthorse\n",
    }
    write(ws.root, files)
    write(tmp_path, {"outside.py": "WHERE = 'elsewhere'\n"})
    (ws.root / "validation/toy/alias.py").symlink_to("local.py")
    (ws.root / "validation/toy/far.py").symlink_to(tmp_path / "outside.py")
    with (ws.root / ".gitignore").open("a") as file:
        file.write("local.py\n")
    named = ["validation/.env", "--config=validation/run.yaml"]
    body = "import local, alias, far, shared\nprint(local.API_KEY)\nlocal.check(toy.FIXED)"
    ws.add_validation(body, ranks=1)
    ws.add_table("named", command=["python", "-c", "import toy", *named], ranks=1, role="guard")
    ws.ok("validate")
    private = ["acme", "from-a-file-1", "in-a-helper-2", "nightjar", "correcthorse", "'elsewhere'"]
    assert not leaked(private, *written_by_the_tool(ws))
    description = ws.description()
    assert "`validation/toy/local.py` (ignored by git)" in description
    assert len(leaked(["SIZE = 1234", "lr: 0.125"], description)) == 2

    git(tmp_path, "init", "-q")  # the rules of a repository around the workspace count too
    write(tmp_path, {".gitignore": "shared.py\n"})
    assert not leaked([*private, "SIZE = 1234"], ws.description())


def test_pip_a_build_backend_and_an_interpreter_get_no_forge_token(
    empty, index, tmp_path, monkeypatch
):
    seen = tmp_path / "seen"
    archive = index.sdist("toy", "1.0", {})
    with tarfile.open(archive) as packed:
        backend = packed.extractfile("toy-1.0/backend.py").read().decode()
    spy = f"open({str(seen)!r}, 'a').write(repr(dict(os.environ)))\n"
    index.sdist("toy", "1.0", {"backend.py": backend + spy})
    monkeypatch.setenv("GITHUB_TOKEN", "the-forge-token")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "http://me:the-forge-token@127.0.0.1:1/simple")
    empty.ok("add", "toy", "--pypi", "toy")
    empty.ok("new", "toy/fix", "--pin", "1.0")
    assert "'http://127.0.0.1:1/simple'" in seen.read_text()
    archive.unlink()
    assert "token in PIP_EXTRA_INDEX_URL" in empty.fails(4, "new", "toy/b", "--pin", "2.0")

    stand_in(monkeypatch, tmp_path, "other-python", f"env >> '{seen}'")
    empty.run("doctor", "--python", "other-python")
    assert "\nHOME=" in seen.read_text()
    assert "the-forge-token" not in seen.read_text()
