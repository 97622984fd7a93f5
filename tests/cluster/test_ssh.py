"""Validations on another machine, through a real ssh and a real sshd."""

import io
import math
import os
import re
import shutil
import signal
import zipfile
from importlib import metadata
from pathlib import Path

import psutil
import pytest

from support import (
    BROKEN,
    FIXED,
    GLOO,
    Index,
    Upstream,
    blamed,
    finish,
    git,
    replace,
    snapshot,
    wait_for,
    write,
)
from support.clones import Clone
from upstreamer.cluster import detached
from upstreamer.cluster.ssh import wire
from upstreamer.cluster.ssh.program import FarPython, Program
from upstreamer.cluster.ssh.remote_site import RemoteSite

slow = pytest.mark.slow
TOKEN = "ghp_" + "a1B2" * 9
# It holds each side until the test lets it go on, and then fails without the patches.
HELD = """
    : > ../../../began
    until [ -e "$HOME/go" ]; do read -t 0.1 <> <(:); done
    [[ $(< toy/__init__.py) = *True* ]]
"""


def add_held(ws, name="cpu"):
    ws.add_table(name, command=["bash", "-c", HELD], once=True, ranks=1, timeout=600)


def held_job(box, *others):
    """The folder of a job that is holding a side, once there is one besides `others`."""
    folders = box.shared / "upstreamer-jobs"
    return wait_for(lambda: {mark.parent for mark in folders.glob("*/began")} - {*others}).pop()


def log_of(side):
    return Path(side["logs"][0]).read_text()


def processes_on(box):
    every = psutil.process_iter(["environ", "cmdline"])
    return [one for one in every if (one.info["environ"] or {}).get("HOME") == str(box.home)]


@slow
def test_a_run_comes_home_and_no_forge_token_leaves(ws, box, upstream, monkeypatch):
    for name, value in {"GH_TOKEN": TOKEN, "SENT_COPY": f"x{TOKEN}", "SENT_OWN": "mine"}.items():
        monkeypatch.setenv(name, value)
    box.set_variables(API_KEY="the-key-of-the-box")
    # The job looks for the token in all that has arrived.
    search = f"{shutil.which('grep')} -r {TOKEN[:12]}[a]"
    setup = ["echo loading modules", "env > seen", f"{search} --exclude=job.* .; [ $? = 1 ]"]
    box.add_profile(ws, setup=setup)
    Index(box.home / "index").wheel("far", "1.0", {"far.py": "SIZE = 2\n"})
    ws.set(requirements=["far"])
    files = {"validation/toy/login.py": f"KEY = '{TOKEN}'\n", ".env": "A=1\n", "notes.txt": "Mine"}
    write(ws.root, {**files, "data/size.txt": "2", ".gitignore": "data/\n"})
    body = """
        import far
        size_of = lambda path: os.path.isfile(path) and os.path.getsize(path)
        top = os.path.dirname(__file__) + "/../.."
        print(os.environ["SENT_OWN"], os.environ["API_KEY"], top)
        print([name for name in os.listdir(top) if size_of(f"{top}/{name}")], "can be read")
        assert int(open(f"{top}/data/size.txt").read()) == far.SIZE
        if RANK == 1 and not toy.FIXED:
            raise ValueError(f"the bug in {os.environ['HOME']}")
        dist.barrier()
        dist.destroy_process_group()
    """
    ws.add_validation(body, prelude=GLOO, env={"GITHUB_TOKEN": TOKEN}, needs=["data/size.txt"])
    ws.add_validation(name="gpu", device="cuda")
    shutil.rmtree(upstream.path)  # the far end fetches nothing

    outcome = ws.ok("run", "--on", "box", "--logs")
    assert outcome.verdicts == {"cpu": "fixed", "gpu": "skipped"}
    assert outcome.row["job"]["state"] == "COMPLETED"
    cpu = outcome.row["validations"][0]
    assert blamed(cpu["before"])[:2] == ("exception", [1])
    assert re.match(r"mine <withheld> .*\n\[] can be read", log_of(cpu["after"]))
    for said in (
        "| loading modules",
        "before, on 2 ranks",
        "rank 1 | mine",
        "login.py is not",
    ):
        assert said in outcome.err
    assert (box.logins, box.job_folders, os.listdir(box.home / "tmp")) == (1, [], [])

    description = Path(outcome.row["description"]).read_text()
    assert "GITHUB_TOKEN was withheld" in description
    assert str(box.folder) not in description
    assert ws.records()[0]["inputs"]["ignored"] == ["data/size.txt"]
    assert ws.ok("status").row["result"] == "proven"
    write(ws.root, {"data/size.txt": "3"})
    assert ws.run("status").row["validations"][0]["stale"]


@slow
def test_a_dropped_connection_loses_nothing(ws, box, monkeypatch):
    box.add_profile(ws)
    add_held(ws)
    client = ws.spawn("validate", "--on", "box")
    held_job(box)
    box.drop_connections()
    wait_for(lambda: box.logins == 2)  # it comes back by itself
    client.kill()
    client.communicate()

    box.is_reachable = False
    monkeypatch.setattr(RemoteSite, "silence_seconds", 0)
    assert "not cancelled" in ws.fails(4, "collect", "--wait")
    assert len(ws.run("status").row["jobs"]) == 1
    box.is_reachable = True
    assert ws.run("collect").row["job"]["state"] == "RUNNING"

    (ws.root / "clusters.toml").unlink()
    (box.home / "go").touch()
    assert ws.ok("collect", "--wait").verdicts == {"cpu": "fixed"}
    assert (ws.ok("status").row["jobs"], box.job_folders) == ([], [])


@slow
def test_jobs_take_turns_and_ctrl_c_ends_only_its_own(ws, box):
    box.add_profile(ws)
    add_held(ws)
    client = ws.spawn("validate", "--on", "box")
    first = held_job(box)
    assert "copying upstreamer" not in ws.ok("validate", "--on", "box", "--detach").err

    def states():
        return [row["job"]["state"] for row in ws.run("collect").json["series"]]

    wait_for(lambda: states() == ["RUNNING", "PENDING"])
    os.killpg(client.pid, signal.SIGINT)
    assert finish(client).code == 130
    second = held_job(box, first)

    # The second is cut off as by a restart, and may not pass for the bug.
    command = {detached.__name__, str(second)}
    (runner,) = [one for one in processes_on(box) if command <= {*(one.info["cmdline"] or ())}]
    (script,) = runner.children()
    runner.kill()
    script.kill()
    wait_for(lambda: not processes_on(box))
    outcome = ws.run("collect", "--wait")
    assert {row["result"] for row in outcome.json["series"]} == {"failed"}
    endings = [run["pairs"][0]["before"]["cause"]["message"] for run in ws.records()]
    assert [ending.partition(",")[0] for ending in endings] == [
        "the detached job was cancelled",
        "the detached job was killed",
    ]
    assert box.job_folders == []


@slow
def test_what_cannot_be_prepared_or_was_not_sent_gives_no_verdict(ws, box):
    box.add_profile(ws)
    write(ws.root, {"data/flag.txt": "With this file, it passes without the patches."})
    body = f"""
        import subprocess
        flag = os.path.dirname(__file__) + "/../../data/flag.txt"
        print("exists:", os.path.exists(flag))
        assert toy.FIXED or subprocess.check_output(["{shutil.which("cat")}", flag])
    """
    ws.add_validation(body, ranks=1)
    assert re.search("(?s)flag.txt.*`needs`", ws.fails(1, "validate", "--on", "box"))
    assert "exists: True" in next(ws.root.rglob("after/rank-0.log")).read_text()

    ws.add_validation(name="rotten", prelude="import toy, long_gone")
    assert re.search("(?s)preflight of rotten.*long_gone", ws.fails(1, "validate", "--on", "box"))
    assert len(ws.records()) == 1

    ws.set(requirements=["nowhere-to-be-found"])
    said = ws.fails(4, "validate", "--on", "box")
    assert "on box: cannot install" in said
    assert "nowhere-to-be-found" in Path(said.rpartition("output is in ")[2]).read_text()
    assert (ws.run("status").row["jobs"], box.job_folders) == ([], [])


@slow
def test_a_drop_at_any_call_is_overcome_and_a_failed_set_up_tells_no_secret(ws, box, monkeypatch):
    write(box.home, {"keys.sh": "export WANDB_API_KEY=correct-horse-battery\n"})
    box.add_profile(ws, setup=[". ~/keys.sh", 'echo "refused $WANDB_API_KEY"; false'])
    add_held(ws)
    send, receive, dropped = wire.send, wire.receive, {"open", "options_for", "look", "news"}

    def send_and_lose_the_answer(stream, call):
        send(stream, call)
        monkeypatch.setattr(wire, "receive", receive if call.method in dropped else lose)
        dropped.add(call.method)

    def lose(stream):
        receive(stream)
        box.drop_connections()
        raise EOFError

    monkeypatch.setattr(wire, "send", send_and_lose_the_answer)
    outcome = ws.run("validate", "--on", "box")
    assert outcome.validation["reason"].endswith("set-up line 2: refused <withheld>")
    assert {"receive", "read", "remove_folder"} <= dropped
    assert (len(ws.records()), box.job_folders) == (1, [])
    assert not [path for path, data in snapshot(ws.root).items() if b"correct-horse" in data]


@slow
def test_prove_sorts_and_runs_the_tests_at_the_far_end(empty, box, tmp_path):
    origin = Upstream(tmp_path / "origin", {"toy/__init__.py": BROKEN})
    clone = Clone(origin, tmp_path / "clone")
    test = f"""
import os, pytest, toy

@pytest.mark.skipif(os.environ["HOME"] != "{box.home}", reason="not the box")
def test_mean():
    assert toy.mean(6, 2) == 3
"""
    clone.commit({"toy/__init__.py": FIXED, "tests/test_toy.py": test}, "Divide")
    box.add_profile(empty)
    outcome = empty.ok("prove", "toy/fix", "--from", clone.path, "--on", "box", "--budget", "0")
    assert (outcome.verdicts, outcome.row["job"]["cluster"]) == ({"proof": "fixed"}, "box")
    assert (len(empty.records()), box.logins, box.job_folders) == (1, 1, [])


@pytest.mark.slurm
def test_slurm_at_the_far_end_is_found_and_used(ws, box, slurm):
    for program in ("srun", "nsenter"):
        (box.bin / program).symlink_to(shutil.which(program))
    box.set_login_path(box.bin, slurm.bin)
    box.add_profile(ws, ranks_per_node=1, shared="~/shared disk")
    body = """
        print("on", os.uname().nodename)
        dist.barrier()
        dist.destroy_process_group()
        assert toy.FIXED or RANK == 0
    """
    ws.add_validation(body, prelude=GLOO)
    assert ws.ok("validate", "--on", "box", "--detach").row["job"]["collected"] is False
    outcome = ws.ok("collect", "--wait")
    assert blamed(outcome.validation["before"])[:2] == ("exception", [1])
    assert "on node-b" in Path(outcome.validation["after"]["logs"][1]).read_text()
    assert slurm.state(outcome.row["job"]["id"]) == "COMPLETED"


def test_what_the_far_end_lacks_is_named(ws, box):
    add_held(ws)

    def refusal(**keys):
        box.add_profile(ws, **keys)
        return ws.fails(4, "validate", "--on", "box")

    assert "cannot be made in /not mounted" in refusal(shared="/not mounted/ours")
    assert "not set there" in refusal(shared="$NOWHERE/ours")
    (box.bin / "git").unlink()
    assert "no git" in refusal()
    (box.bin / "python3").rename(box.bin / "my python")
    assert "no Python 3.11" in refusal()
    assert "no git" in refusal(python="~/bin/my python")
    write(box.folder, {"user-key.pub": ""})
    assert "cannot reach box: " in (said := refusal())
    assert "Permission denied" in said
    assert ws.run("status").row["jobs"] == []


@slow
def test_a_token_that_cannot_be_withheld_stops_the_job(ws, box, upstream, monkeypatch):
    script = ws.add_validation(f"KEY = '{TOKEN}'")
    box.add_profile(ws, setup=[f"export KEY={TOKEN}"])
    assert "forge token in the profile box" in ws.fails(2, "validate", "--on", "box")
    box.add_profile(ws)
    assert "forge token in validation/toy/cpu.py" in ws.fails(2, "validate", "--on", "box")
    replace(script, TOKEN, "")
    monkeypatch.setenv("GITEA_TOKEN", "0123456789abcdef")
    ws.ok("import", "toy/fix", upstream.patch(({"toy/key.py": "KEY = '0123456789abcdef'"}, "Key")))
    assert "forge token in the patches" in ws.fails(2, "validate", "--on", "box")
    ws.set(extra_index=f"https://{TOKEN}@forge.example/simple")
    assert "forge token in the series' requirements" in ws.fails(2, "validate", "--on", "box")
    assert box.job_folders == []


def test_compiled_dependencies_are_downloaded_for_another_python(index):
    program = Program(FarPython("/usr/bin/python3", (3, 13), "aarch64", "2.35"))
    tag = "cp313-cp313-manylinux2014_aarch64"
    for installed in metadata.distributions():
        name = re.sub(r"\W", "_", installed.name)
        index.wheel(name, installed.version, {f"{name}_for_arm.so": ""}, tag)
    names = zipfile.ZipFile(io.BytesIO(program.archive())).namelist()
    assert {"msgspec_for_arm.so", "click/core.py", "upstreamer/harness/boot.py"} <= {*names}
    assert not [name for name in names if name.endswith("-linux-gnu.so")]


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [(None, math.inf), (2, 120), ("2:05", 125), ("1:02:05", 3725), ("1-2", 93600)],
)
def test_a_time_limit_is_read_as_slurm_reads_it(limit, seconds):
    assert detached.seconds_of(limit) == seconds


@slow
def test_submodules_and_the_pins_tags_go_along(empty, box, upstream, tmp_path):
    vendor = Upstream(tmp_path / "vendor", {"size": "2\n"})
    git(upstream.path, "tag", "-a", "v1.2", "-m", "Release")
    git(upstream.path, "-c", "protocol.file.allow=always", "submodule", "add", vendor.path)
    upstream.commit({}, "Add a submodule")
    empty.start(upstream, ({"README": "changed\n"}, "Change it"))
    box.add_profile(empty)
    checks = "[[ $(< vendor/size) = 2 && $(< version) = v1.2-1-g* ]]"
    keys = {"role": "guard", "ranks": 1, "build": f"{shutil.which('git')} describe > version"}
    empty.add_table(command=["bash", "-c", checks], once=True, **keys)
    assert empty.run("validate", "--on", "box").verdicts == {"cpu": "holds"}
