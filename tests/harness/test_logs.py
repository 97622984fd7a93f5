"""Live progress, endless output, and tokens."""

import os
import pty
import random
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import GLOO, finish
from upstreamer.harness.supervisor.output import END_BYTES, Log, Search

pytestmark = pytest.mark.slow


def test_a_gigabyte_on_one_line_takes_little_memory_and_keeps_the_failure(ws):
    body = """
        print("the head")
        for step in range(1024 * (not toy.FIXED)):
            os.write(1, b"\\xff\\xfe" * 2**19)
            if step == 500:
                print("\\nloss: 7\\nTraceback (most recent call last):\\nthe middle")
        print("\\nthe tail")
        assert toy.FIXED, "the bug"
    """
    ws.add_validation(body, ranks=1, figure=[{"name": "loss", "expect": "any"}])
    command, peak = ws.spawn("run"), 0
    while command.poll() is None:
        try:  # the command and the supervisor; below them is torch
            ours = [psutil.Process(command.pid), *psutil.Process(command.pid).children()]
            peak = max(peak, sum(each.memory_info().rss for each in ours))
            command.wait(0.05)
        except (psutil.NoSuchProcess, subprocess.TimeoutExpired):
            continue
    validation = finish(command).validation
    assert (validation["verdict"], validation["figures"][0]["before"]) == ("fixed", "7")
    assert 0 < peak < 200e6
    log = Path(validation["before"]["logs"][0]).read_bytes()
    assert len(log) < 2.2 * END_BYTES
    kept = re.findall(rb"the head|the middle|the tail|upstreamer cut|AssertionError: the bug", log)
    assert b" ".join(kept) == (
        b"the head upstreamer cut the middle upstreamer cut the tail AssertionError: the bug"
    )


@pytest.mark.parametrize("size", [0, END_BYTES, 2 * END_BYTES, 2 * END_BYTES + 1, 5 * END_BYTES])
def test_a_log_accounts_for_every_byte_however_it_arrives(tmp_path, size):
    chance = random.Random(1)
    data = bytearray(chance.randbytes(size))
    if size > 3 * END_BYTES:
        data[2 * END_BYTES : 2 * END_BYTES + 18] = b"Fatal Python error"
    log, at = Log(str(tmp_path / "log")), 0
    while at < size:
        log.add(bytes(data[at : (at := at + chance.choice([7, 5000, 300_000]))]))
    log.close()
    parts = re.split(rb"\n\[upstreamer cut (\d+) bytes here]\n", (tmp_path / "log").read_bytes())
    at = 0
    for kept, cut in zip(parts[::2], [*parts[1::2], 0], strict=True):
        assert data[at : at + len(kept)] == kept
        at += len(kept) + int(cut)
    assert (at, len(parts) // 2) == (size, (size > 2 * END_BYTES) + (size > 3 * END_BYTES))


def test_a_search_finds_what_is_split_between_reads():
    search = Search({"loss": r"loss: (\S+)"}, "first\nsecond", most=2)
    for byte in b"loss: 1.25\rfirst\r\nsecond line\nloss: 2\nloss: 3":
        search.add(bytes([byte]))
    search.close()
    assert (search.values, search.overflowed) == ({"loss": ["1.25", "2"]}, {"loss"})
    assert search.matched == "first\nsecond line"


WAITS = """
    dist.barrier()
    print(f"step \\x1b[2J{RANK}")
    time.sleep(7 * RANK * toy.FIXED)  # until the second report, in case the first came early
    dist.barrier()
"""


def test_progress_shows_each_rank_while_it_runs(ws):
    lines = ws.validate(WAITS, prelude=GLOO).err.splitlines()
    assert "  rank 0: waiting, 1 operation | step 0" in lines
    assert "  rank 1: running, 1 operation | step 1" in lines


def test_on_a_terminal_progress_is_redrawn_in_place(ws):
    ws.add_validation(WAITS.replace("7 *", "3 *"), prelude=GLOO)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "upstreamer", "-C", ws.root, "validate"]
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env)
    shown = os.read(ours, 65536).decode()
    assert shown.count("rank 0: waiting") > 1
    assert "\x1b[2K" in shown
    assert "\x1b[2J" not in shown


def test_no_forge_token_reaches_a_rank_under_any_name(ws, monkeypatch):
    secrets = {
        "GH_TOKEN": "first-secret",
        "GITEA_TOKEN": "second-secret",
        "REMOTE": "https://first-secret@example.org",
        "MINE": "ghp_" + "secret" * 6,
    }
    for name, value in {**secrets, "HF_TOKEN": "kept"}.items():
        monkeypatch.setenv(name, value)
    body = "print(dict(os.environ), open('/proc/self/environ').read())"
    validation = ws.validate(body, ranks=1, env={"GITHUB_TOKEN": "third-secret"}).validation
    log = Path(validation["after"]["logs"][0]).read_text()
    assert "'HF_TOKEN': 'kept'" in log
    assert not re.search("-secret|secretsecret", log + ws.description())
    assert "GITHUB_TOKEN was withheld" in validation["notes"][0]
