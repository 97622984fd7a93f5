"""No process outlives a command, and commands can run side by side."""

import os
import signal

import psutil
import pytest

from support import cache_entries, finish, git, wait_for

pytestmark = pytest.mark.slow

# Each rank ignores polite signals, and starts a daemon that does too and has no environment.
STUBBORN = """
    import signal, subprocess
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    start = ["/bin/sh", "-c", "/bin/sleep 600 >/dev/null & echo $!"]
    daemon = int(subprocess.check_output(start, start_new_session=True, env={environment}))
    for pid in (daemon, os.getpid(), os.getppid()):
        open(os.path.join({folder!r}, str(pid)), "w").close()
    {then}
"""


@pytest.fixture
def pids(tmp_path):
    (tmp_path / "pids").mkdir()
    return tmp_path / "pids"


def stubborn(pids, then, environment="{}"):
    return STUBBORN.format(folder=str(pids), then=then, environment=environment)


def survivors(pids):
    found = []
    for pid in map(int, os.listdir(pids)):
        try:
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.mark.parametrize("then", ["pass", "time.sleep(600)"])
def test_nothing_survives_a_pass_or_a_timeout(ws, pids, then):
    ws.validate(stubborn(pids, then), timeout=1.5)
    assert len(os.listdir(pids)) == 9
    assert survivors(pids) == []


@pytest.mark.parametrize("whom", ["parent()", "parent().parent()"])
def test_nothing_survives_the_warm_parent_or_the_supervisor_being_killed(ws, pids, whom):
    body = stubborn(pids, f"psutil.Process().{whom}.kill(); time.sleep(600)", environment="None")
    validation = ws.validate(body, ranks=1, prelude="import psutil, toy").validation
    assert validation["verdict"] == "inconclusive"
    assert "SIGKILL" in validation["reason"]
    assert survivors(pids) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_every_process_and_records_nothing(ws, pids, how):
    ws.add_validation(stubborn(pids, "time.sleep(600)"))
    command = ws.spawn("validate")
    wait_for(lambda: len(os.listdir(pids)) == 5)
    os.killpg(command.pid, how)
    outcome = finish(command)
    assert survivors(pids) == []
    assert (outcome.code, outcome.error["kind"]) == (128 + how, "interrupted")
    assert "Traceback" not in outcome.err
    assert list(ws.root.glob(".upstreamer/evidence/toy/fix/*")) == cache_entries("scratch") == []


@pytest.mark.parametrize(("launcher", "count"), [("fork", 5), ("torchrun", 6)])
def test_after_sigkill_the_ranks_end_and_clean_removes_the_leftovers(ws, pids, launcher, count):
    ws.add_validation(stubborn(pids, "time.sleep(600)"), launcher=launcher)
    command = ws.spawn("validate")
    wait_for(lambda: len(os.listdir(pids)) == count)
    command.kill()
    finish(command)
    wait_for(lambda: not survivors(pids))
    assert ws.ok("status").validation["verdict"] is None
    ws.ok("clean", "--cache")
    assert list(ws.root.glob(".upstreamer/evidence/toy/fix/*")) == cache_entries() == []


def test_runs_at_once_on_a_cold_cache_all_succeed(ws, index):
    index.wheel("helper", "1.0", {"helper.py": ""})
    ws.set(requirements=["helper"])
    ws.add_validation(prelude="import helper, toy")
    ws.ok("clean", "--cache")
    outcomes = [finish(each) for each in [ws.spawn("run") for _ in range(3)]]
    assert [each.code for each in outcomes] == [0, 0, 0], outcomes
    assert sum("installing" in each.err for each in outcomes) == 1
    assert len(ws.ok("status").validation["runs"]) == 3
    assert len(cache_entries()) == 2


def test_imports_at_once_lose_no_patch(started, upstream):
    patches = [upstream.patch(({f"file{each}": "x\n"}, f"Add {each}")) for each in range(4)]
    commands = [started.spawn("import", "toy/fix", patch) for patch in patches]
    assert [finish(each).code for each in commands] == [0] * 4
    started.ok("apply", "toy/fix")
    assert git(started.checkout, "rev-list", "--count", "pin..") == "4"


def test_clean_waits_for_a_run(ws, pids, tmp_path):
    go = tmp_path / "go"
    body = f"""
        open(os.path.join({str(pids)!r}, str(os.getpid())), "w").close()
        while not os.path.exists({str(go)!r}):
            time.sleep(0.05)
        assert toy.FIXED
    """
    ws.add_validation(body)
    running = ws.spawn("run")
    wait_for(lambda: os.listdir(pids))
    cleaning = ws.spawn("clean", "--cache")
    assert "waiting" in cleaning.stderr.readline()
    go.touch()
    assert finish(running).row["result"] == "proven"
    assert finish(cleaning).code == 0


def test_pip_and_what_it_started_end_when_the_command_is_killed(empty, index, pids):
    slow = f"""
import os, time
for pid in (os.getpid(), os.getppid()):
    open(os.path.join({str(pids)!r}, str(pid)), "w").close()
time.sleep(600)
"""
    index.sdist("toy", "1.0", {"backend.py": slow})
    empty.ok("add", "toy", "--pypi", "toy")
    command = empty.spawn("new", "toy/fix", "--pin", "1.0")
    wait_for(lambda: len(survivors(pids)) == 2)
    command.kill()
    finish(command)
    wait_for(lambda: not survivors(pids))
    assert cache_entries("downloads") == []
