import re

import pytest


@pytest.mark.parametrize("arguments", ["--verbose apply toy/fix", "apply toy/fix -v"])
def test_every_program_is_logged_when_it_starts_and_when_it_ends(ws, arguments):
    log = ws.ok(*arguments.split()).err
    started = re.findall(r"^\[ *[\d.]+] process (\d+): (?:env .*)?git ", log, re.M)
    ended = re.findall(r"process (\d+): exit code \d+ after [\d.]+ s$", log, re.M)
    assert started
    assert sorted(started) == sorted(ended)
    assert "process" not in ws.ok("apply", "toy/fix").err


def test_a_secret_in_a_command_line_is_left_out(empty, upstream, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "s3cr3t-in-a-path")
    moved = upstream.path.rename(upstream.path.with_name(secret))
    empty.ok("add", "toy", "--git", moved)
    outcome = empty.ok("--verbose", "new", "toy/fix", "--pin", "main")
    log = "\n".join(line for line in outcome.err.splitlines() if line.startswith("["))
    assert "/<withheld>" in log
    assert secret not in log
