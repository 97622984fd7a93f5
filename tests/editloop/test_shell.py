"""`shell`: a side's tree and environment, from which nothing is lost and nothing leaks."""

from pathlib import Path

import psutil
import pytest

from support import FIXED, git, wait_for
from support.editloop import IS_FIXED, Terminal, run_in

pytestmark = pytest.mark.slow


def test_a_command_has_the_ranks_tree_and_variables_and_gives_its_exit_code(ws):
    ws.add_table(command=IS_FIXED, env={"MODE": "fast"})
    show = "import os, toy; print(toy.FIXED, *map(os.environ.get, ['MODE', 'GH_TOKEN'])); exit(7)"
    command = ("--", "sh", "-c", f'cd / && python -c "{show}"')
    for side, expected in (((), "True fast None\n"), (("--before",), "False fast None\n")):
        outcome = run_in(ws.root, "shell", *side, *command, GH_TOKEN="secret-value")
        assert (outcome.code, outcome.out) == (7, expected)
    assert "cannot start nothing-here" in ws.fails(4, "shell", "--", "nothing-here")


def test_edits_are_saved_as_a_patch_and_the_next_shell_is_clean(ws):
    edit = "echo '# more' >> toy/__init__.py; echo new > toy/new.py; rm README; echo done"
    outcome = run_in(ws.root, "--json", "shell", "--", "sh", "-c", edit)
    patch = Path(outcome.row["edits"]).with_suffix(".patch")
    assert f"git apply '{patch}'" in outcome.err
    assert ws.applied("README")
    again = run_in(ws.root, "--json", "shell", "--", "sh", "-c", "cat README toy/*")
    assert (again.row["edits"], again.err.endswith(f"toy\n{FIXED}")) == (None, True)
    git(ws.checkout, "apply", patch)
    assert git(ws.checkout, "status", "-s").split("\n") == [
        "D README",
        " M toy/__init__.py",
        "?? toy/new.py",
    ]


def test_what_pip_installs_does_not_reach_the_cached_environment(ws, index):
    index.wheel("needed", "1.0", {"needed.py": ""})
    index.wheel("extra", "1.0", {"extra.py": ""})
    ws.set(requirements=["needed"])
    install = "pip install -q extra && python -c 'import needed, extra' && pytest --version"
    outcome = run_in(ws.root, "shell", "--", "sh", "-c", install)
    assert (outcome.code, "extra-1.0 is gone again" in outcome.err) == (0, True), outcome.err
    later = run_in(ws.root, "shell", "--", "python", "-c", "import needed, extra")
    assert "No module named 'extra'" in later.err


def test_ctrl_c_belongs_to_the_shell_and_a_killed_one_loses_no_edit(ws, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/sh")
    ws.add_table(pytest=["tests"])
    with Terminal(ws.root, "shell") as terminal:
        terminal.expect("torchrun --standalone --nproc-per-node=2 -m pytest tests\n")
        terminal.type("sh -c 'echo asleep$((1 + 1)) $$ now; exec sleep 1000'\n")
        terminal.expect("asleep2 ")
        sleeper = psutil.Process(int(terminal.expect(" now")))
        wait_for(lambda: sleeper.name() == "sleep")  # the shell before it could swallow the signal
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("echo mine > notes; echo written$((1 + 2))\n")
        terminal.expect("written3")
        assert terminal.process.poll() is None
    edits = run_in(ws.root, "--json", "shell", "--", "test", "!", "-e", "notes").row
    assert (edits["exit_code"], Path(edits["edits"], "notes").read_text()) == (0, "mine\n")
