"""What git tracks is all that a colleague needs, and it holds nothing of this machine."""

import getpass
import json
import shutil
import socket

import pytest

from support import Workspace, git, replace, snapshot, write
from support.recorded import (
    BUNDLE,
    HELPER,
    REAL,
    RUNS,
    SKIPPED,
    add_run,
    bare,
    clone,
    commit,
    pull,
    tracked_text,
    with_runs,
)
from support.reporting import Report
from upstreamer.redaction.redactor import own_names

NOISY = """
    import getpass
    for step in range(3000):
        print("step", step, "of", getpass.getuser(), "on", "vm", "loss:", 1 / 8)
    print("the token is", os.environ["SERVICE_TOKEN"], "for", os.environ["DATA"], sys.executable)
    assert toy.FIXED, f"cannot read {os.environ['DATA']} in {toy.__file__}"
"""


@pytest.fixture
def become(monkeypatch, tmp_path):
    """Go on as another user, with another home and an empty cache."""

    def switch(user):
        (home := tmp_path / user).mkdir()
        for name, value in {"HOME": home, "LOGNAME": user, "UPSTREAMER_CACHE": home / "c"}.items():
            monkeypatch.setenv(name, str(value))
        own_names.cache_clear()

    yield switch
    own_names.cache_clear()


@pytest.fixture
def shared(tmp_path):
    """The fixture's runs, in git."""
    workspace = with_runs(tmp_path / "mine")
    workspace.description()
    commit(workspace)
    return workspace


def changed(workspace):
    return git(workspace.root, "status", "--porcelain")


def run_ids(workspace):
    return [run["id"] for run in workspace.ok("evidence", "list").row["runs"]]


@pytest.mark.slow
def test_a_clone_renders_the_same_from_small_and_clean_records(ws, tmp_path, monkeypatch, become):
    monkeypatch.setattr(socket, "gethostname", lambda: "vm")
    become("first-user")
    monkeypatch.setenv("SERVICE_TOKEN", "a-plain-value-1")
    ws.add_validation(NOISY, fails_with="cannot read /srv/team/", figure=[{"name": "loss"}])
    ws.add_validation(name="gpu", device="cuda")
    ws.ok("validate", "--env", "DATA=/srv/team/corpus/train", "--env", "DB_PASSWORD=weak-one")
    text, report = ws.description(), Report(ws)
    assert "cannot read .../train in toy/__init__.py" in text
    assert "the token is <withheld>" in text
    assert "DATA=.../train " in text
    assert "<local" not in text + report.page.text + ws.text("status").out
    commit(ws)
    records = "".join(path.read_text() for path in ws.series.glob("evidence/*"))
    private = ["a-plain-value-1", "weak-one", "/srv/team", str(tmp_path), getpass.getuser()]
    assert [word for word in private if word in records] == []
    assert "of <user> on <host> loss" in records
    assert '"DB_PASSWORD":"<withheld>"' in records
    assert (
        len(records)
        < 30_000
        < (ws.root / RUNS / run_ids(ws)[0] / "after/rank-0.log").stat().st_size
    )

    monkeypatch.delenv("SERVICE_TOKEN")
    become("cannot")  # a word of the error, which must not be taken for a name now
    theirs = clone(ws, tmp_path / "theirs")
    status = theirs.ok("status")
    assert (status.row["result"], status.verdicts) == ("proven", {"cpu": "fixed", "gpu": "skipped"})
    assert status.row["validations"][0]["before"]["logs"] == []
    assert theirs.description() == text
    assert Report(theirs).cases() == report.cases()
    assert "6000 values, identical as printed" in Report(theirs).page.text
    assert changed(theirs) == ""
    replace(theirs.toml, "/srv/team/", "/srv/other/")
    assert "settings changed (fails_with)" in theirs.fails(1, "describe", "toy/fix")


def test_runs_of_format_1_travel_with_no_step_and_without_their_logs(tmp_path):
    mine = with_runs(tmp_path / "mine")
    log = "the value of a variable that is long gone: orchid-7\nHF_TOKEN=tulip-88-tulip\n"
    add_run(mine, "later", message="refused tulip-88-tulip at /example/home/data/x", log=log)
    commit(mine)
    for command in (["status"], ["report"], ["evidence", "list"]):
        mine.run(*command)
    assert changed(mine) == ""
    assert "orchid-7" in mine.description()  # its owner still has the log
    commit(mine)
    assert "refused <withheld> at ~/.../x" in tracked_text(mine)
    assert [word for word in ("orchid", "tulip", "/example") if word in tracked_text(mine)] == []

    theirs = clone(mine, tmp_path / "theirs")
    assert run_ids(theirs) == run_ids(mine) == [REAL, SKIPPED, "later"]
    assert theirs.ok("status").verdicts == mine.ok("status").verdicts
    assert "AssertionError: the bug; refused <withheld>" in theirs.description()
    for workspace in (mine, theirs):
        write(workspace.root, {HELPER: "EDITED = True\n"})
        assert f"{HELPER} changed" in workspace.fails(1, "describe", "toy/fix")


def test_no_run_is_shared_while_one_is_damaged(tmp_path):
    mine = with_runs(tmp_path / "mine")
    add_run(mine, "red", red=True)
    write(mine.root / RUNS, {"red/run.json": "{"})
    mine.ok("retire", "toy/fix", "--as", "withdrawn")
    assert not (mine.series / "evidence").exists()
    assert "red/run.json is damaged" in mine.fails(2, "status")


def test_two_peoples_runs_merge_and_pool(shared, tmp_path):
    theirs = clone(shared, tmp_path / "theirs")
    for workspace, run_id in ((shared, "green"), (theirs, "red")):
        add_run(workspace, run_id, red=run_id == "red", cleaned=True)
        workspace.description()
        commit(workspace)
    assert shared.ok("status").row["result"] == "proven"
    pull(shared, theirs)
    pull(theirs, shared)
    for workspace in (shared, theirs):
        after = workspace.ok("status").row["validations"][0]["after"]
        assert (after["failed"], after["total"]) == (1, 3)
    assert shared.description() == theirs.description()


def test_a_run_that_two_people_shared_from_one_bundle_counts_once(tmp_path, become):
    mine = bare(tmp_path / "mine")
    commit(mine)
    theirs = clone(mine, tmp_path / "theirs")
    for workspace, user in ((mine, "first-user"), (theirs, "helper")):  # a word in the record
        become(user)
        workspace.ok("evidence", "import", BUNDLE)
        commit(workspace)
    pull(mine, theirs)
    assert len(list(mine.series.glob(f"evidence/{REAL}.*"))) == 2
    assert mine.ok("status").row["validations"][0]["after"]["total"] == 1


def test_a_bundle_carries_tracked_runs_and_brings_their_logs(shared, tmp_path):
    theirs, third = clone(shared, tmp_path / "theirs"), bare(tmp_path / "third")
    theirs.ok("evidence", "export", "-o", "portable.tar.gz")
    assert third.ok("evidence", "import", "portable.tar.gz").row["result"] == "proven"
    assert third.description() == theirs.description()
    assert shared.ok("evidence", "import", "portable.tar.gz").row["imported"] == []
    assert theirs.ok("evidence", "import", BUNDLE).row["imported"] == []
    assert len(theirs.ok("status").row["validations"][0]["before"]["logs"]) == 2
    assert changed(theirs) == changed(shared) == ""


def test_moving_and_cleaning_lose_nothing_and_a_copy_claims_only_what_ran(shared):
    git(shared.root, "mv", "patches/toy/fix", "patches/toy/moved")
    cpu = shared.ok("status").row["validations"][0]
    assert (cpu["verdict"], len(cpu["before"]["logs"])) == ("fixed", 2)
    git(shared.root, "clean", "-xfdq")
    assert run_ids(shared) == [REAL, SKIPPED]
    copy = shutil.copytree(shared.root / "patches/toy/moved", shared.series)
    replace(next(copy.glob("0001-*.patch")), "total / size", "total // size")
    rows = shared.ok("status").rows
    assert (rows["toy/moved"]["result"], rows["toy/fix"]["result"]) == ("proven", None)


def test_doctor_names_the_runs_that_a_rename_left_behind(tmp_path):
    mine = with_runs(tmp_path / "mine")
    mine.series.rename(mine.series.with_name("moved"))
    no_python = ("doctor", "--python", "missing")  # which spares the import of torch
    assert f"{RUNS} has runs that git never had" in mine.text(*no_python).out
    (mine.root / RUNS).rename((mine.root / RUNS).with_name("moved"))
    mine.ok("describe", "toy/moved")
    mine.series.with_name("moved").rename(mine.series)
    assert "git never had" not in mine.text(*no_python).out


def test_only_a_commit_takes_a_run_away(shared):
    add_run(shared, "red", red=True, cleaned=True)
    shared.description()
    git(shared.root, "clean", "-fdq")
    assert shared.ok("status").row["result"] == "failed"
    shared.description()
    git(shared.root, "switch", "-qc", "other")
    commit(shared)
    git(shared.root, "switch", "-q", "main")
    shared.description()
    assert (run_ids(shared), changed(shared)) == ([REAL, SKIPPED], "")
    git(shared.root, "switch", "-q", "other")
    assert shared.ok("status").row["result"] == "failed"


def test_what_a_colleague_prunes_or_removes_stays_away(shared, tmp_path):
    add_run(shared, "old", days=90, inputs={"imports": {"packages": ["other"]}}, cleaned=True)
    add_run(shared, "red", red=True, cleaned=True)
    shared.description()
    commit(shared)
    theirs = clone(shared, tmp_path / "theirs")
    assert theirs.ok("evidence", "prune").row["removed"] == ["old"]
    theirs.ok("clean", "--run", "red")
    commit(theirs)
    pull(shared, theirs)
    assert shared.description() == theirs.description()
    assert (run_ids(shared), changed(shared)) == ([REAL, SKIPPED], "")


def test_line_ends_and_formatters_do_no_harm_and_an_edit_is_refused(shared, tmp_path):
    git(tmp_path, "clone", "-q", "-c", "core.autocrlf=true", shared.root, "theirs")
    theirs = Workspace(tmp_path / "theirs")
    write(theirs.root, {path.relative_to(shared.root): data for path, data in patches(shared)})
    (record,) = theirs.series.glob(f"evidence/{REAL}.*")
    assert record.read_bytes().endswith(b"\r\n")
    assert theirs.ok("status").row["result"] == "proven"
    data = json.loads(record.read_text(), parse_int=str)
    record.write_text(json.dumps(dict(reversed(json.loads(record.read_text()).items())), indent=4))
    replace(record, f'"timeout": {data["inputs"]["settings"]["timeout"]}', '"timeout": 100.0')
    assert theirs.description() == shared.description()
    replace(record, '"ranks": 2', '"ranks": 8')
    assert "it was edited" in theirs.fails(2, "status")


def patches(workspace):
    """The fixture lacks the .gitattributes of `init`, which keeps their line ends."""
    return [item for item in snapshot(workspace.series).items() if item[0].suffix == ".patch"]


@pytest.mark.parametrize("rule", [".upstreamer/", "evidence/", "*.json"])
def test_no_rule_further_up_hides_the_records(tmp_path, rule):
    mine = with_runs(tmp_path / "mine")
    write(mine.root, {".gitignore": f"{rule}\n"})
    mine.description()
    commit(mine)
    assert run_ids(clone(mine, tmp_path / "theirs")) == [REAL, SKIPPED]


def test_a_skip_is_tracked_once_and_checks_only_when_the_pin_moves(ws, upstream, tmp_path):
    ws.validate(device="cuda")
    commit(ws)
    assert clone(ws, tmp_path / "early").ok("status").verdicts == {"cpu": "skipped"}
    assert ws.run("run").verdicts == {"cpu": "skipped"}
    ws.run("rebase", "--check", "--validate")
    upstream.commit({"README": "newer\n"})
    ws.run("rebase", "--check", "--validate")
    ws.description()
    assert changed(ws) == ""
    ws.ok("rebase")
    commit(ws)
    status = clone(ws, tmp_path / "late").ok("status")
    assert (status.verdicts, status.row["stale"]) == ({"cpu": "skipped"}, False)
