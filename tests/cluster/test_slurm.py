"""Validations through a real Slurm: what runs where, and what is recorded."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from support import (
    GLOO,
    PROOF,
    Workspace,
    blamed,
    finish,
    replace,
    snapshot,
    stand_in,
    wait_for,
    write,
)
from support.cluster import NODES, add_profile
from support.gpus import GPUS, STARTS_CUDA, TORCH_WITH_GPUS

pytestmark = pytest.mark.slurm
TOKEN = "ghp_" + "a1B2" * 9


def logs(side):
    return [Path(each).read_text() for each in side["logs"]]


def reports(ws):
    (file,) = ws.root.parent.glob("shared disk/upstreamer-jobs/*/task-0/reports.jsonl")
    return file.read_text()


def test_ranks_span_the_nodes_in_one_job_and_one_of_them_is_blamed(ws, slurm, index, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    monkeypatch.setenv("COPY", f"https://{TOKEN}@forge")
    setup = ["echo loading modules", "export SITE=ours GITEA_TOKEN=from-the-set-up", "env > seen"]
    setup += [f"! grep -r {TOKEN[:12]}[a] .", "export LOGNAME=operator"]
    add_profile(ws, ranks_per_node=2, setup=setup, options=["--comment=an option"])
    write(ws.root, {".env": f"GH_TOKEN={TOKEN}\n"})
    body = """
        names = "SLURM_JOB_ID SITE GROUP_RANK LOCAL_RANK LOCAL_WORLD_SIZE GITEA_TOKEN COPY".split()
        print("on", os.uname().nodename, *map(os.environ.get, names))
        print("as", os.environ["LOGNAME"], "in", os.getcwd())
        assert not os.path.exists("litter")
        dist.barrier()
        if RANK == 2:
            open("litter", "w").close()
        # Rank 2 fails first, although its node's clock is the one behind.
        if RANK and not toy.FIXED:
            RANK == 2 or dist.recv(torch.ones(1), 2)
            raise ValueError(f"the bug on {os.uname().nodename}")
        dist.barrier()
    """
    ws.add_validation(body, prelude=f"import extra\n{GLOO}", ranks=3, repeat=2)
    wheel = index.wheel("extra", "1.0", {"extra.py": ""})
    ws.set(requirements=["extra"])
    ws.ok("fetch")
    wheel.unlink()  # so the login node has no network either
    outcome = ws.ok("run", "--on", "two", "--logs")

    validation, job, (run,) = outcome.validation, outcome.row["job"], ws.records()
    assert (validation["verdict"], validation["before"]["failed"]) == ("fixed", 2)
    assert blamed(validation["before"]) == ("exception", [2], "ValueError: the bug on node-b")
    assert [re.search("^on .*", log, re.M)[0] for log in logs(validation["after"])] == [
        f"on node-a {job['id']} ours 0 0 2 None None",
        f"on node-a {job['id']} ours 0 1 2 None None",
        f"on node-b {job['id']} ours 1 0 1 None None",
    ]
    assert (run["cluster"], run["job"], run["nodes"]) == ("two", job["id"], 2)
    assert {*NODES, "operator", str(ws.root.parent / "shared disk")} <= set(run["places"])
    assert "Comment=an option" in slurm.call("scontrol", "show", "job", job["id"])
    for said in ("| loading modules", "on two: running", "after, on 3 ranks across 2 nodes"):
        assert said in outcome.err
    assert outcome.err.count("toy/fix: rank 2 | on node-b") == 4
    description = Path(outcome.row["description"]).read_text()
    assert "3 ranks on CPU (gloo), across 2 nodes" in description
    assert "This starts all of its ranks on one" in description

    elsewhere = Workspace(ws.root.with_name("laptop"))
    shutil.copytree(ws.root, elsewhere.root, ignore=shutil.ignore_patterns(".upstreamer"))
    ws.ok("evidence", "export", "-o", "runs.tar.gz")
    elsewhere.ok("evidence", "import", "runs.tar.gz")
    texts = [description, elsewhere.description()]
    assert all(each in text for each in ("on <node 1>", "as <user>") for text in texts)
    elsewhere.ok("report")
    pages = sorted(elsewhere.root.glob(".upstreamer/rendered/report.*"))
    assert len(pages) == 3
    for text in (*texts, *map(Path.read_text, pages)):
        assert not [each for each in (*NODES, "operator", "shared disk") if each in text]
    assert not list(ws.root.parent.glob("shared disk/upstreamer-jobs/*"))
    assert "sacct" not in slurm.calls()


@pytest.mark.usefixtures("real_index")
def test_the_torchrec_series_is_proven_across_both_nodes(slurm, tmp_path):
    """Its packages are installed beforehand: the nodes have no network."""
    ws = Workspace(tmp_path / "examples")
    ws.ok("init", "--examples")
    add_profile(ws, shared=os.environ["UPSTREAMER_CACHE"], ranks_per_node=1)
    outcome = ws.ok("validate", "torchrec/empty-batch", "--on", "two")
    assert outcome.verdicts == {"cpu": "fixed", "empty-lengths": "holds", "cuda": "skipped"}
    assert [run["nodes"] for run in ws.records() if run["pairs"]] == [2, 2]


SUITE = """
import os, pytest, toy, torch, torch.distributed as dist
dist.init_process_group("gloo")
def test_hangs():
    if toy.FIXED or dist.get_rank():
        dist.all_reduce(torch.ones(1))
def test_later():
    dist.barrier()
"""


def test_a_job_runs_only_the_named_validation(ws, slurm):
    add_profile(ws)
    ws.add_validation()
    ws.add_validation(name="other")
    outcome = ws.ok("validate", "--on", "two", "--validation", "other")
    assert (outcome.verdicts, outcome.row["result"]) == ({"other": "fixed"}, None)


def test_pytest_ranks_keep_in_step_across_nodes(ws, slurm):
    add_profile(ws, cpus_per_rank=5)  # so one of a node's 8 holds one rank
    write(ws.root, {"validation/toy/test_it.py": SUITE})
    ws.add_table(pytest=["validation/toy/test_it.py"], fails_with="^hang")
    validation = ws.ok("validate", "--on", "two").validation
    assert [(each["before"], each["after"]) for each in validation["tests"]] == [
        ("failed", "passed"),
        ("passed", "passed"),
    ]
    assert validation["before"]["cause"]["message"] == "hang: deadlock"
    assert ws.records()[0]["nodes"] == 2


def test_devices_are_those_that_the_nodes_find(ws, slurm, monkeypatch, tmp_path):
    """Slurm's GPUs are links to /dev/null, so what finds real ones is a stand-in."""
    with monkeypatch.context() as elsewhere:
        stand_in(elsewhere, tmp_path / "nodes", "nvidia-smi", f"echo '{GPUS}'")
    write(tmp_path, {"site/sitecustomize.py": TORCH_WITH_GPUS})
    ws.add_validation(
        STARTS_CUDA, prelude="import toy, torch", ranks=4, device="cuda", launcher="fork"
    )
    driver = f"PATH={tmp_path}/nodes/bin:$PATH"
    add_profile(ws, "none")
    add_profile(ws, "empty", gpus_per_node=2, setup=[f"PATH={slurm.bin}:/usr/bin:/bin"])
    add_profile(ws, "driver", gpus_per_node=2, setup=[driver])
    add_profile(ws, "whole", gpus_per_node=2, setup=[driver, f"export PYTHONPATH={tmp_path}/site"])
    with monkeypatch.context() as here:
        stand_in(here, tmp_path / "login", "nvidia-smi", "yes 'Login GPU, 1, GPU-1' | head")
        for name, reason in (
            ("none", "needs 4 CUDA devices; the cluster's profile has none"),
            ("empty", "needs 2 CUDA devices; the machine has none (node 0)"),
            ("driver", "can use none"),
        ):
            outcome = ws.run("validate", "--on", name)
            assert (outcome.code, outcome.validation["verdict"]) == (4, "skipped")
            assert reason in outcome.validation["reason"]
    assert not any(run["hardware"]["accelerators"] for run in ws.records())

    validation = ws.ok("validate", "--on", "whole").validation
    assert logs(validation["after"]) == [f"sees 0,1 as {each}\n" for each in (0, 1, 0, 1)]
    assert len(ws.records()[-1]["hardware"]["accelerators"]) == 4
    assert ws.records()[-1]["versions"]["driver"] == "580.1"


def test_a_job_is_collected_without_its_own_secrets_from_any_shell(ws, slurm, monkeypatch):
    write(ws.root.parent, {"key": "of-the-node-1"})
    setup = [f"export WANDB_APIKEY=$(cat '{ws.root.parent}/key')", "echo $WANDB_APIKEY $MY_TOKEN"]
    add_profile(ws, setup=[*setup, "unset MY_TOKEN"])
    body = "said = os.environ['WANDB_APIKEY'], os.environ['PGPASSWORD']\nassert toy.FIXED, said"
    ws.add_validation(body, ranks=1, fails_with="of-the-node")
    with monkeypatch.context() as shell:
        shell.setenv("MY_TOKEN", "of-the-shell-2")
        ws.ok("validate", "--on=two", "--detach", "--env", "PGPASSWORD=of-the-option-3")
    assert "of-the-shell-2" not in str(snapshot(ws.root / ".upstreamer"))
    assert ws.ok("collect", "--wait").validation["verdict"] == "fixed"
    stored = str(snapshot(ws.root / ".upstreamer/evidence"))
    assert "<withheld> <withheld>" in stored
    assert not re.search(r"of-the-\w+-\d", stored)


def test_detached_jobs_run_what_was_submitted_and_are_collected_once(ws, slurm, upstream):
    add_profile(ws, shared=os.environ["UPSTREAMER_CACHE"], options=["--hold"])
    write(ws.root, {"validation/toy/helper.py": "SAYS = 'as submitted'\n"})
    ws.add_validation(f"print(helper.SAYS)\n{PROOF}", prelude="import helper, toy", ranks=1)
    shutil.copytree(ws.series, ws.series.with_name("other"))
    replace(ws.series.with_name("other") / "series.toml", "toy/cpu.py", "toy/other.py")
    write(ws.root, {"validation/toy/other.py": f"import toy\n{PROOF}\n"})
    jobs = {
        name: row["job"] for name, row in ws.ok("validate", "--on=two", "--detach").rows.items()
    }
    assert len({job["id"] for job in jobs.values()}) == 2

    asked = slurm.calls().count("squeue")
    early = ws.run("collect")
    assert slurm.calls().count("squeue") == asked + 1
    assert early.code == 4
    assert [row["job"]["reason"] for row in early.rows.values()] == ["JobHeldUser"] * 2
    write(ws.root, {"validation/toy/helper.py": "SAYS = 'edited'\n"})
    environments = Path(os.environ["UPSTREAMER_CACHE"], "upstreamer-1/environments")
    environments.mkdir(exist_ok=True)
    ws.ok("clean", "--cache")
    assert environments.exists()

    collectors = [ws.spawn("collect", "--wait") for _ in range(2)]
    for each in collectors:
        assert any("pending (JobHeldUser)" in line for line in each.stderr)
    slurm.call("scontrol", "release", ",".join(job["id"] for job in jobs.values()))
    for outcome in map(finish, collectors):
        assert outcome.rows["toy/other"]["result"] == "proven"
        assert outcome.rows["toy/fix"]["error"]["kind"] == "stale"
        assert "helper.py changed" in outcome.rows["toy/fix"]["error"]["message"]
    assert len(ws.records()) == 2
    assert "no job to collect" in ws.fails(2, "collect", "toy/fix")
    assert ws.ok("status", "toy/fix").row["stale"]
    write(ws.root, {"validation/toy/helper.py": "SAYS = 'as submitted'\n"})
    validation = ws.ok("status", "toy/fix").validation
    assert (validation["verdict"], logs(validation["after"])) == ("fixed", ["as submitted\n"])


# The before side reproduces the bug, and the after side then waits to be interrupted.
WAITS = f"""
{PROOF}
print("rank", RANK, "is training")
open(os.environ["READY"] + str(RANK), "w").close()
time.sleep(600)
"""


@pytest.fixture
def waiting(ws, slurm, tmp_path):
    """Submits with the given command, and returns its result once the after side runs."""
    add_profile(ws, ranks_per_node=1)
    ws.add_validation(WAITS, env={"READY": str(tmp_path / "ready")}, timeout=500)

    def start(command, *options):
        started = command("validate", "--on", "two", *options)
        wait_for(lambda: len(list(tmp_path.glob("ready*"))) == 2)
        return started

    return start


def assert_inconclusive(outcome, reason):
    validation = outcome.validation
    assert (outcome.row["result"], validation["verdict"]) == ("failed", "inconclusive")
    assert reason in validation["reason"]
    for side in (validation["before"], validation["after"]):
        assert (side["status"], side["cause"]["kind"], side["total"]) == ("error", "job", 0)


def test_ctrl_c_cancels_the_job_whose_ranks_were_shown(ws, slurm, waiting):
    client = waiting(ws.spawn)
    assert any("rank 1: running | rank 1 is training" in line for line in client.stderr)
    os.killpg(client.pid, signal.SIGINT)
    outcome = finish(client)
    assert outcome.code == 130
    if not outcome.row["job"]["collected"]:  # Slurm took long over it
        outcome = ws.run("collect", "--wait")
    assert slurm.state(outcome.row["job"]["id"]) == "CANCELLED"
    assert_inconclusive(outcome, "was cancelled")
    assert "rank 1 is training" in logs(outcome.validation["after"])[1]


def test_a_job_outlives_its_client_and_says_that_it_was_pre_empted(ws, slurm, waiting):
    client = waiting(ws.spawn)
    os.killpg(client.pid, signal.SIGKILL)
    finish(client)
    assert ws.run("collect").row["job"]["state"] == "RUNNING"
    urgent = ("--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    slurm.call("sbatch", *urgent)
    assert_inconclusive(ws.run("collect", "--wait"), "was pre-empted")


def test_a_time_limit_is_known_after_slurm_has_forgotten_the_job(
    ws, slurm, waiting, monkeypatch, tmp_path
):
    job = waiting(ws.ok, "--detach").row["job"]["id"]
    slurm.expire(job)
    wait_for(lambda: slurm.state(job) == "TIMEOUT")
    stand_in(monkeypatch, tmp_path, "squeue", "echo 'no controller' >&2; exit 1")
    assert "no controller" in ws.fails(4, "collect")
    stand_in(monkeypatch, tmp_path, "squeue", "true")
    assert_inconclusive(ws.run("collect"), "reached its time limit")


def test_a_suspended_job_does_not_count(ws, slurm, waiting):
    job = waiting(ws.ok, "--detach").row["job"]["id"]
    slurm.call("scontrol", "suspend", job)
    slurm.call("scontrol", "resume", job)
    assert_inconclusive(ws.run("collect", "--wait"), "was suspended")


def test_a_lost_node_is_not_the_bug(ws, slurm, waiting):
    waiting(ws.ok, "--detach")
    slurm.pull_the_plug("node-b")
    try:
        wait_for(lambda: "node 1 was lost" in reports(ws))
        slurm.call("scontrol", "update", "NodeName=node-b", "State=DOWN", "Reason=no answer")
        outcome = ws.run("collect", "--wait")
    finally:
        slurm.call("scontrol", "update", "NodeName=node-b", "State=RESUME")
        slurm.start_nodes()
    assert_inconclusive(outcome, "lost")


def test_cancelling_neither_erases_a_failure_nor_spoils_other_runs(ws, slurm, tmp_path):
    add_profile(ws)
    body = f"""
        {PROOF}
        if os.path.exists("{tmp_path}/unlucky"):
            assert int(os.environ["UPSTREAMER_SEED"]) % 2, "it is back"
    """
    waits = f"""
if os.path.exists("{tmp_path}/unlucky") and int(os.environ["UPSTREAMER_SEED"]) % 2:
    open("{tmp_path}/ready", "w").close()
    time.sleep(600)
"""
    ws.add_validation(body, prelude=f"import toy{waits}", ranks=1, repeat=2, timeout=500)
    ws.ok("validate", "--on", "two")
    add_profile(ws, "held", options=["--hold"])
    assert ws.ok("status").row["jobs"] == []
    job = ws.ok("validate", "--on", "held", "--detach").row["job"]["id"]
    assert f"job {job} on held is waiting for `collect`" in ws.text("status").out
    assert f"job {job} on held may change the verdict" in ws.ok("describe", "toy/fix").err
    assert_inconclusive(ws.run("collect", "--cancel", "--wait"), "was cancelled before it started")
    assert (ws.ok("status").row["result"], ws.ok("status").row["jobs"]) == ("proven", [])

    (tmp_path / "unlucky").touch()
    ws.ok("validate", "--on", "two", "--detach")
    wait_for((tmp_path / "ready").exists)
    wait_for(lambda: reports(ws).splitlines()[-1] == '{"event": "steady"}')
    assert ws.run("collect", "--cancel", "--wait").validation["verdict"] == "inconclusive"
    validation = ws.ok("status").validation
    assert (validation["verdict"], validation["before"]["failed"]) == ("still-failing", 2)
    assert "it is back" in validation["after"]["cause"]["message"]


def test_a_job_that_does_not_get_to_run_says_why(ws, slurm):
    ws.add_validation()
    for number, (keys, reason) in enumerate(
        [
            ({"time": "2:00:00"}, "can never start: it asks for more time"),
            ({"setup": ["true", "echo not on $(hostname); false"]}, "line 2: not on node-a"),
            ({"setup": ["export PYTHONHOME=/nowhere"]}, "the launcher ended"),
        ]
    ):
        add_profile(ws, f"p{number}", **keys)
        assert_inconclusive(ws.run("validate", "--on", f"p{number}"), reason)
        assert "node-a" not in ws.description()
    add_profile(ws, "small", ranks_per_node=1)
    outcome = ws.run("validate", "--on", "small", "--ranks", 3)
    assert_inconclusive(outcome, "it asks for 3 nodes, and the partition gives at most 2")

    add_profile(ws, "python", python="~/missing/python")
    assert "home/missing/python" in ws.fails(4, "validate", "--on", "python")
    add_profile(ws, "typo", partition="mian")
    assert re.search("never start.*partition", ws.fails(4, "validate", "--on", "typo"))
    assert len(ws.records()) == 4
    assert json.loads(ws.ok("collect").out)["series"] == []
    wait_for(lambda: not slurm.call("squeue", "-h"))


def test_a_job_that_waits_for_a_drained_node_keeps_its_place(ws, slurm):
    add_profile(ws, ranks_per_node=1)
    ws.add_validation()
    slurm.call("scontrol", "update", "NodeName=node-b", "State=DRAIN", "Reason=repairs")
    try:
        job = ws.ok("validate", "--on", "two", "--detach").row["job"]["id"]
        wait_for(lambda: slurm.call("squeue", "-h", "-o%r", "-j", job) != "None")
        assert ws.run("collect").row["job"]["state"] == "PENDING"
    finally:
        slurm.call("scontrol", "update", "NodeName=node-b", "State=RESUME")
    assert ws.ok("collect", "--wait").validation["verdict"] == "fixed"


@pytest.mark.parametrize(
    ("partition", "reason", "state"),
    [
        ("main", "InvalidAccount", "PENDING"),
        ("main", "BadConstraints", "PENDING"),
        ("main", "PartitionNodeLimit", "PENDING"),
        ("main", "PartitionConfig", "PENDING"),
        ("main,urgent", "PartitionTimeLimit", "PENDING"),
        ("main", "QOSMaxWallDurationPerJobLimit", "CANCELLED"),
    ],
)
def test_a_pending_job_is_cancelled_only_if_it_can_never_start(
    ws, slurm, monkeypatch, tmp_path, partition, reason, state
):
    """The job is held, and shown with a reason that other versions or settings of Slurm give."""
    add_profile(ws, partition=partition, ranks_per_node=1, options=["--hold"])
    ws.add_validation()
    job = ws.ok("validate", "--on", "two", "--detach").row["job"]["id"]
    reworded = f'{slurm.bin}/squeue "$@" | sed s/JobHeldUser/{reason}/'
    stand_in(monkeypatch, tmp_path, "squeue", reworded)
    shown = ws.run("collect").row["job"]
    assert (shown["state"], shown["reason"], slurm.state(job)) == (state, reason, state)


def test_srun_gets_the_profiles_options_on_every_node(ws, slurm, tmp_path):
    prolog = tmp_path / "task prolog"
    prolog.write_text("#!/bin/sh\necho export STARTED_BY=srun-on-$(hostname)\n")
    prolog.chmod(0o755)
    add_profile(ws, ranks_per_node=1, srun_options=[f"--task-prolog={prolog}"])
    ws.add_validation(f"print(os.environ['STARTED_BY'])\n{PROOF}")
    after = ws.ok("validate", "--on", "two").validation["after"]
    assert [re.search("srun-on-.*", log)[0] for log in logs(after)] == [
        f"srun-on-{node}" for node in NODES
    ]
