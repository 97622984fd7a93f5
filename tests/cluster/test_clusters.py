"""What needs no Slurm: profiles, and how the runs of jobs are pooled and published."""

import socket
from pathlib import Path

import pytest

from support import Workspace, stand_in, write
from support.cluster import add_profile
from support.recorded import HELPER, REAL, add_run, bare, record, with_runs
from upstreamer.cluster.profile import Profile
from upstreamer.redaction import redactor
from upstreamer.workspace.settings import Validation

CANCELLED = {
    "status": "error",
    "cause": {"kind": "job", "ranks": [], "message": "the Slurm job was cancelled"},
}


@pytest.fixture
def here(tmp_path):
    return with_runs(tmp_path / "workspace")


def add_cancelled(workspace, run_id, after=CANCELLED, **fields):
    add_run(workspace, run_id, pairs=[{"before": CANCELLED, "after": after}], **fields)


def cpu(workspace):
    return workspace.ok("status").row["validations"][0]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"time": "an hour"}, "write minutes"),
        ({"options": ["--nodes=4"]}, "--nodes cannot be set"),
        ({"options": ["-N 4"]}, "--name=value"),
        ({"srun_options": ["--ntasks=4"]}, "--ntasks cannot be set"),
        ({"ssh": "-p 22 box"}, "with no options"),
        ({"scheduler": "none", "partition": "gpu"}, "it is for Slurm"),
        ({"gpus_per_node": -1}, "gpus_per_node"),
        ({"partiton": "gpu"}, "partiton"),
        ({"name": "too"}, "no cluster profile 'two'"),
    ],
)
def test_a_bad_profile_is_named(here, keys, said):
    add_profile(here, **keys)
    assert said in here.fails(2, "validate", "--on", "two")


@pytest.mark.parametrize(
    "arguments",
    [
        "validate --detach",
        "run --logs",
        "validate --on two --each",
        "validate --on two --use checkout",
        "validate --on two --detach --logs",
        "collect --logs",
    ],
)
def test_options_that_do_not_go_together_are_refused(here, arguments):
    assert "with --" in here.fails(2, *arguments.split())


def test_what_is_missing_outside_is_named(here, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    write(tmp_path, {"home/.config/upstreamer/clusters.toml": "format = 1\n[[cluster]]\n"})
    with (tmp_path / "home/.config/upstreamer/clusters.toml").open("a") as file:
        file.write(f'name = "mine"\nshared = "{tmp_path}/not mounted/ours"\n')
    assert "no scontrol on PATH" in here.fails(4, "validate", "--on", "mine")
    for name in ("scontrol", "sinfo"):
        stand_in(monkeypatch, tmp_path, name, "")
    assert "not mounted" in here.fails(4, "validate", "--on", "mine")


@pytest.mark.parametrize(
    ("keys", "layout"),
    [
        ({"ranks": 4}, [4]),
        ({"ranks": 9}, [3, 3, 3]),
        ({"ranks": 9, "device": "cuda"}, [5, 4]),
        ({"ranks": 9, "once": True}, [9]),
    ],
)
def test_ranks_are_spread_evenly_over_few_nodes(keys, layout):
    profile = Profile(name="two", shared="/shared", ranks_per_node=4, gpus_per_node=8)
    assert profile.layout(Validation(name="cpu", command=("true",), **keys)) == layout


@pytest.mark.parametrize("days", [9999, -9999])
def test_a_cancelled_job_changes_nothing_beside_other_runs(here, days):
    status, description = here.ok("status").row, here.description()
    add_cancelled(here, "cancelled", days=days)
    gpu = record(status["validations"][1]["runs"][0])["inputs"]
    add_cancelled(here, "instead-of-a-skip", days=days, validation="gpu", inputs=gpu)
    add_cancelled(here, "overridden", days=days, overrides={"ranks": 4})
    assert (here.ok("status").row, here.description()) == (status, description)


def test_a_cancelled_job_alone_is_inconclusive_and_hides_no_run_with_overrides(tmp_path):
    workspace = bare(tmp_path / "workspace")
    add_cancelled(workspace, "cancelled")
    assert cpu(workspace)["verdict"] == "inconclusive"
    assert cpu(workspace)["reason"] == "the Slurm job was cancelled"
    add_run(workspace, "overridden", days=1, overrides={"timeout": 50})
    assert cpu(workspace)["verdict"] == "fixed"


@pytest.mark.parametrize("days", [9999, -9999])
def test_a_failure_in_a_cancelled_job_stands(here, days):
    add_cancelled(here, "cancelled", after=record()["pairs"][0]["before"], days=days)
    assert cpu(here)["verdict"] == "still-failing"


def test_a_job_that_never_started_does_not_hide_that_the_evidence_is_stale(here):
    files = {path: each for path, each in record()["inputs"]["files"].items() if path != HELPER}
    add_cancelled(here, "cancelled", inputs={"files": files}, days=-9999)
    write(here.root, {HELPER: "EDITED = True\n"})
    assert (cpu(here)["stale"], cpu(here)["runs"]) == (True, [REAL])


def test_a_description_says_which_runs_spanned_nodes(here):
    assert "nodes" not in here.description()
    add_run(here, "wide", nodes=2)
    assert "in runs on 1 and on 2 nodes" in here.description()


@pytest.mark.slow
def test_names_are_hidden_where_a_local_run_is_imported(ws, monkeypatch, tmp_path):
    ws.add_validation("print('operator ran this on bench7')\nassert toy.FIXED", ranks=1)
    elsewhere = Workspace(tmp_path / "laptop")
    write(elsewhere.root, {path.relative_to(ws.root): data for path, data in ws.stored().items()})
    script = Path("validation/toy/cpu.py")
    write(elsewhere.root, {script: (ws.root / script).read_text()})
    try:
        with monkeypatch.context() as there:
            there.setenv("LOGNAME", "operator")
            there.setattr(socket, "gethostname", lambda: "bench7.example.org")
            redactor.own_names.cache_clear()
            ws.ok("validate")
    finally:
        redactor.own_names.cache_clear()
    ws.ok("evidence", "export", "-o", "runs.tar.gz")
    elsewhere.ok("evidence", "import", "runs.tar.gz")
    assert elsewhere.description().count("<user> ran this on <host>") == 1


@pytest.mark.parametrize(("text", "said"), [('{"format": 2}', "newer"), ("{", "damaged")])
def test_a_jobs_record_that_cannot_be_read_is_named_and_kept(here, text, said):
    write(here.root, {".upstreamer/jobs/toy/fix/one.json": text})
    for command in ("collect", "status"):
        assert said in here.fails(2, command)
    assert (here.root / ".upstreamer/jobs/toy/fix/one.json").read_text() == text
