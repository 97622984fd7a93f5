"""Nightly torch, and GPU builds for validations on GPUs."""

from importlib.metadata import version
from pathlib import Path

import pytest

from support import cache_entries, stand_in
from support.gpus import GPUS
from support.torches import add_proof, add_torch
from upstreamer.base.errors import NoEnvironmentError
from upstreamer.validate.environments import interpreters, layers, torch_choice
from upstreamer.workspace.cache import Cache
from upstreamer.workspace.needs import Needs

pytestmark = pytest.mark.slow

OURS = version("torch").partition("+")[0]


def prepared(torch, gpu):
    chosen = interpreters.inspect(None)
    return layers.prepare(Cache(print), chosen, Needs(torch=torch), gpu=gpu).python


def test_each_run_takes_the_newest_nightly_and_is_judged_apart_from_earlier_ones(ws, index):
    add_torch(index, "9.0")
    add_torch(index, "0.2.dev1+cpu", "BUG = True")
    ws.set(torch="nightly")
    add_proof(ws, "assert toy.FIXED or not torch.BUG")
    first = ws.ok("validate").validation
    assert (first["torch"], first["deviations"]) == ("0.2.dev1+cpu", [])
    assert "pip install -q torch==0.2.dev1\n" in ws.description()

    add_torch(index, "0.2.dev2+cpu", "BUG = False")
    second = ws.run("validate").validation
    assert (second["torch"], second["verdict"]) == ("0.2.dev2+cpu", "not-reproduced")
    assert second["notes"] == [
        "the nightly was torch 0.2.dev2+cpu",
        "with torch 0.2.dev1, the verdict is fixed",
    ]
    assert "pip install -q torch==0.2.dev2\n" in ws.description()


def test_the_command_line_takes_the_nightly_from_the_extra_index(ws, index, monkeypatch, tmp_path):
    (project := tmp_path / "simple/torch").mkdir(parents=True)
    wheel = add_torch(index, "0.2.dev1")
    wheel.rename(project / wheel.name)
    (project / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    add_proof(ws, "assert toy.FIXED")
    nightly = ("validate", "--with", "torch==nightly")
    assert "no pre-release of torch" in ws.fails(4, *nightly)
    assert "twice" in ws.fails(2, *nightly, "--with", "torch==1")

    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", index.path.as_uri())
    ws.set(extra_index=project.parent.as_uri())
    assert ws.ok(*nightly).validation["torch"] == "0.2.dev1"
    assert " torch==0.2.dev1\n" in ws.description()


def test_a_cuda_validation_takes_neither_our_cpu_build_nor_pips(ws, index, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    add_torch(index, f"{OURS}+cpu")
    ws.add_validation(device="cuda", torch=OURS)
    assert f"needs a GPU build of torch=={OURS}, and pip finds only" in ws.fails(4, "validate")

    add_torch(index, OURS, build="rocm")  # to pip, a build with no label is the lesser one
    assert ws.ok("validate", "--preflight").validation["torch"] == OURS
    assert [Path(wheel).name for wheel in ws.ok("fetch").row["wheels"]] == [
        f"torch-{OURS}-py3-none-any.whl"
    ]


def test_a_gpu_build_is_installed_once_and_an_unlabelled_cpu_build_is_found_out(index):
    add_torch(index, "0.1", build="cuda")
    assert prepared("0.1", gpu=False) == prepared("0.1", gpu=True)
    add_torch(index, "0.2")
    with pytest.raises(NoEnvironmentError, match=r"pip's 0\.2 is none"):
        prepared("0.2", gpu=True)
    assert len(cache_entries("environments")) == 1


def test_the_nightly_for_gpus_is_the_newest_that_has_a_gpu_build(index):
    add_torch(index, "0.2.dev1+cu130", build="cuda")
    add_torch(index, "0.2.dev2+cpu")
    arguments = Cache(print), Needs(torch="nightly"), interpreters.inspect(None)
    assert torch_choice.with_nightly_resolved(*arguments, gpu=True).torch == "0.2.dev1"
    assert torch_choice.with_nightly_resolved(*arguments, gpu=False).torch == "0.2.dev2"


def test_a_fetched_nightly_serves_where_the_index_has_none(ws, index):
    wheel = add_torch(index, "0.2.dev1")
    ws.add_validation(torch="nightly")
    ws.ok("fetch")
    wheel.unlink()
    outcome = ws.ok("validate", "--preflight")
    assert outcome.validation["torch"] == "0.2.dev1"
    assert "taking the fetched torch 0.2.dev1 for the nightly" in outcome.err
