"""`doctor --ranks`, and the replay of what it has saved on other machines."""

import dataclasses
import json
import os
import socket
import sys

import pytest

from support import PROJECT, Workspace, stand_in, write
from support.faults import accounts_for_the_others
from support.gpus import GPUS, simulate_gpus
from upstreamer.harness.shared import messages
from upstreamer.upkeep.selftest.assess import assess
from upstreamer.upkeep.selftest.faults import FAULTS
from upstreamer.upkeep.selftest.recording import Recording
from upstreamer.upkeep.selftest.run import PROGRAM

SAVED = PROJECT / "tests/fixtures/self-tests"
ON_CPU = SAVED / "cpu-4-ranks-torch-2.13.0.json"


@pytest.fixture
def nowhere(tmp_path, monkeypatch):
    """A folder that is no workspace, and is also the temporary folder."""
    (folder := tmp_path / "t").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return Workspace(folder)


def only(*names):
    return [f"--fault={name}" for name in names]


def objections(recording):
    answers = assess(recording).answers
    return {answer.name: answer.objection for answer in answers if answer.objection}


@pytest.mark.parametrize("path", sorted(SAVED.iterdir()), ids=lambda path: path.name)
def test_what_a_machine_has_recorded_is_judged_rightly(path):
    recording = messages.load(Recording, path)
    assert objections(recording) == {}
    assessment = assess(recording)
    assert (assessment.verdict, len(assessment.answers)) == ("fixed", len(recording.faults))


def test_a_cause_of_another_rank_or_kind_or_text_is_wrong():
    recording = messages.load(Recording, ON_CPU)
    assert recording.faults[:5] == ["exception", "segfault", "order", "missing_send", "dead_thread"]
    recording.faults[1:3] = "exception", "skipped"
    recording.sides[8].launches = recording.sides[10].launches
    assert objections(recording) == {
        "exception": "its kind is signal, and should be exception",
        "skipped": f"its message and detail should match {FAULTS['cpu']['skipped'].says}",
        "dead_thread": "it names rank 1, and rank 0 is at fault",
    }
    assert not assess(recording).is_right


@pytest.mark.parametrize(
    ("side", "like", "objection"),
    [
        (0, 1, "the ranks passed in spite of the fault"),
        (1, 0, "the ranks fail without the fault too: ValueError: the bug"),
    ],
)
def test_a_side_that_passes_or_fails_wrongly_is_wrong(side, like, objection):
    recording = messages.load(Recording, ON_CPU)
    recording.sides[side].launches = recording.sides[like].launches
    assert objections(recording) == {"exception": objection}


def test_a_self_test_that_broke_off_is_not_right():
    whole = messages.load(Recording, ON_CPU)
    recording = dataclasses.replace(whole, sides=whole.sides[:4], failure="the launcher ended")
    assert objections(recording) == {"order": "its before side does not count: the launcher ended"}
    assert assess(recording).verdict == "inconclusive"


@pytest.mark.slow
def test_each_fault_names_its_culprit_without_waiting_for_a_limit(nowhere, tmp_path):
    names = [name for name in FAULTS["cpu"] if name != "sleep"]
    found = nowhere.ok("doctor", "--ranks", 4, *only(*names)).json["self_test"]
    assert (found["right"], found["verdict"], found["launcher"]) == (True, "fixed", "fork")
    faults = {fault["name"]: fault for fault in found["faults"]}
    assert list(faults) == names
    for fault in faults.values():
        assert (fault["cause"]["ranks"], fault["cause"]["undecided"]) == ([fault["culprit"]], False)
        assert accounts_for_the_others(fault["cause"], fault["culprit"]), fault

    def line_of(name):
        place = faults[name]["cause"]["table"][faults[name]["culprit"]]["line"]
        return PROGRAM.read_text().splitlines()[int(place.removeprefix("faults.py:")) - 1]

    assert "dist.all_reduce" in line_of("future"), "the line of the thread that made the call"
    assert "batches.get()" in line_of("dead_thread")
    assert list(nowhere.root.iterdir()) == []
    assert not (tmp_path / "cache").exists()


FAILS_AND_TELLS_ALL = """
import os, socket, sys
if any(argument.startswith("rank.") for argument in sys.orig_argv):
    import torch.distributed as dist

    def barrier():
        host, secret = socket.gethostname(), os.environ["WANDB_API_KEY"]
        path = os.path.expanduser("~/private/notes.txt")
        raise OSError(f"host={host} refused {secret} in {path}")

    dist.barrier = barrier
"""


@pytest.mark.slow
def test_a_wrong_answer_fails_and_its_saved_file_is_clean(nowhere, tmp_path, monkeypatch):
    write(tmp_path, {"site/sitecustomize.py": FAILS_AND_TELLS_ALL})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("WANDB_API_KEY", "correct-horse-battery")
    shown = nowhere.text("doctor", "--ranks", 2, *only("exception"), "--save", "sent.json")
    assert shown.code == 1
    assert "wrong  exception  rank 1 raises" in shown.out
    assert "verdict: still-failing, and should be fixed" in shown.out
    assert "blame: right for 0 of 2 faults" in shown.out

    text = (tmp_path / "sent.json").read_text()
    private = [
        "correct-horse",
        str(tmp_path),
        "private/",
        sys.prefix,
        sys.base_prefix,
        str(PROJECT),
    ]
    if (host := socket.gethostname()) not in ("localhost", "runner", "ubuntu"):
        private.append(f"host={host} ")
    assert [word for word in private if word in text] == []
    replayed = objections(messages.load(Recording, tmp_path / "sent.json"))
    assert replayed["exception"].startswith("the ranks fail without the fault too: OSError: host=")


@pytest.mark.slow
def test_on_simulated_gpus_deadlocks_are_proven_and_slow_work_is_none(
    nowhere, tmp_path, monkeypatch
):
    simulate_gpus(monkeypatch, tmp_path)
    names = ["order", "missing_send", "device_wait", "dead_thread", "slow_kernel"]
    options = "--device", "cuda", "--launcher", "fork", "--save", "gpus.json"
    found = nowhere.ok("doctor", "--ranks", 3, *options, *only(*names)).json["self_test"]
    assert [fault["cause"]["ranks"] for fault in found["faults"]] == [[0], [1], [2], [0], [1]]
    assert (found["accelerators"], found["versions"]["nccl"]) == (["NVIDIA H100"] * 3, "2.28.9")
    assert json.loads((tmp_path / "gpus.json").read_text())["device"] == "cuda"
    assert assess(messages.load(Recording, found["saved"])).is_right


def test_too_few_gpus_is_said_before_anything_runs(nowhere, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    said = nowhere.fails(4, "doctor", "--ranks", 4, "--device", "cuda")
    assert said.startswith("the self-test needs 4 CUDA devices; the machine has 3\n")


@pytest.mark.slow
def test_gpus_that_torch_cannot_use_are_too_few(nowhere, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aa11,GPU-ab22")  # which no machine has
    assert "can use none" in nowhere.fails(4, "doctor", "--ranks", 2, "--device", "cuda")
    assert os.listdir(nowhere.root) == []


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (["--ranks", 1], 2, "--ranks"),
        (["--device", "cuda"], 2, "Add --ranks N"),
        (["--ranks", 2, "--device", "neuron"], 2, "cuda"),
        (["--ranks", 2, "--fault", "segfalt"], 2, "Did you mean 'segfault'?"),
        (["--ranks", 2, "--fault", "extra"], 2, "no fault 'extra' for 2 ranks on cpu"),
        (["--ranks", 2, "--save", "absent/file.json"], 2, "there is no folder absent"),
        (["--ranks", 2, "--save", "."], 2, "is a directory"),
        (["--ranks", 2, "--python", "absent"], 4, "no Python interpreter 'absent'"),
    ],
)
def test_bad_options_are_refused(nowhere, options, code, cause):
    assert cause in nowhere.fails(code, "doctor", *options)
