"""`make test-gpu`: what only real GPUs can show. Without two of them, these fail."""

import json
import os
from pathlib import Path

import pytest

from support import PROJECT, Workspace
from upstreamer.harness.shared.devices import DEVICES

USERS_VARIABLES = dict(os.environ)
PYTHON = os.environ.get("GPU_PYTHON") or None
WITH_PYTHON = ["--python", PYTHON] if PYTHON else []
RECORDING = PROJECT / "dist/self-test-gpu.json"


@pytest.fixture(autouse=True)
def gpus(sealed, monkeypatch):
    """How many the user's shell leaves. Other tests see none."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for name in {"CUDA_VISIBLE_DEVICES", "PYTHONPATH"} & USERS_VARIABLES.keys():
        monkeypatch.setenv(name, USERS_VARIABLES[name])
    if shortage := DEVICES["cuda"].take(2, {})[1]:
        pytest.fail(f"make test-gpu {shortage}", pytrace=False)
    return len(DEVICES["cuda"].find(os.environ))


def validate(ws, body, **keys):
    ws.add_validation(body, prelude="import toy, torch, torch.distributed as dist", **keys)
    return ws.run("validate", "--as-is", *WITH_PYTHON).validation


def test_verdicts_and_blame_are_right(gpus, tmp_path):
    RECORDING.parent.mkdir(exist_ok=True)
    options = "--ranks", min(gpus, 4), "--device", "cuda", "--save", RECORDING, *WITH_PYTHON
    shown = Workspace(tmp_path).text("doctor", *options)
    assert shown.code == 0, shown.out + shown.err


def test_each_rank_has_its_gpu_and_the_run_says_which(ws):
    body = """
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        dist.all_reduce(tensor := torch.ones(1).cuda())
        assert (tensor.item(), tensor.get_device(), torch.cuda.device_count()) == (2, RANK, 2)
        dist.destroy_process_group()
        assert toy.FIXED, "the bug"
    """
    validation = validate(ws, body, device="cuda", fails_with="the bug")
    assert validation["verdict"] == "fixed", json.dumps(validation, indent=2)
    (run,) = ws.records()
    assert (len(run["hardware"]["accelerators"]), run["backends"]) == (2, ["nccl"])
    libraries = {"cuda", "nccl", "rocm", "rccl"} & run["versions"].keys()
    assert libraries in ({"cuda", "nccl"}, {"rocm", "rccl"})


def test_a_cpu_validation_sees_no_gpu(ws):
    validation = validate(ws, "print(torch.cuda.is_available())", role="guard")
    assert Path(validation["after"]["logs"][0]).read_text().endswith("False\n")


def test_a_pass_that_used_no_gpu_does_not_count(ws):
    validation = validate(ws, "assert toy.FIXED", device="cuda")
    assert (validation["verdict"], validation["after"]["cause"]["kind"]) == (
        "inconclusive",
        "device",
    )
