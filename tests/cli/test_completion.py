"""Completion, through a real bash."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import write
from support.recorded import bare
from upstreamer.cli.main import main

ASK = """
eval "$(upstreamer completion bash)"
[[ $(complete -p upstreamer) =~ -F\\ ([^ ]+) ]] && completer=${BASH_REMATCH[1]}
ask() {
    COMP_WORDS=(upstreamer "$@") COMP_CWORD=$# COMPREPLY=()
    $completer upstreamer
    echo "${COMPREPLY[*]}"
}
"""


def test_bash_completes_commands_options_and_series(tmp_path):
    root = bare(tmp_path / "home/my work").root
    write(root, {"patches/toy/other/series.toml": "not even TOML"})
    typed = {
        ("ev",): "evidence",
        ("evidence", "prune", "--ol"): "--older-than",
        ("status", ""): "",  # outside a workspace
        ("-C", r"~/my\ work", "describe", ""): "toy/fix toy/other",
        ("evidence", "export", "-C", f"'{root}'", "toy/fix", "t"): "toy toy/other",
        ("-C", f"'{root}'", "new", "toy/new", "--depends-on", "toy/f"): "toy/fix",
    }
    script = ASK + "".join(f"ask {shlex.join(words)}\n" for words in typed)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert (done.stdout.splitlines(), done.stderr) == (list(typed.values()), "")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("evidence export toy/", ["plain", "toy/fix"]),
        ("evidence export -o x", ["file", "x"]),
        ("import toy/fix --from x", ["dir", "x"]),
        ("try toy/f", ["plain", "toy/fix"]),
        ("try toy/fix --validation c", ["plain", "cpu"]),
        ("validate --validation c", ["plain", "cpu"]),
        ("-C x", ["dir", "x"]),
    ],
)
def test_a_parameter_is_completed_by_its_name_or_metavar(
    tmp_path, monkeypatch, capsys, words, expected
):
    monkeypatch.chdir(bare(tmp_path / "work").series)
    monkeypatch.setenv("_UPSTREAMER_COMPLETE", "zsh_complete")
    monkeypatch.setenv("COMP_WORDS", f"upstreamer {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    with pytest.raises(SystemExit):
        main([])
    assert capsys.readouterr().out.split() == [*expected, "_"]
