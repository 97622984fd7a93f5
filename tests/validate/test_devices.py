"""Finding and binding devices, with stand-in programs; and overrides."""

import json
from pathlib import Path

import pytest

from support import stand_in, write
from support.gpus import GPUS, STARTS_CUDA, TORCH_WITH_GPUS, give_amd_gpus
from upstreamer.harness.shared.devices import DEVICES

CORES = json.dumps([{"nc_count": 2, "instance_type": "trn2.48xlarge"}] * 2)


@pytest.mark.parametrize(
    ("visible", "models"),
    [
        (None, "L4 H100 H100"),
        ("", ""),
        ("2,0", "H100 L4"),
        ("0,7,1", "L4"),
        ("-1", ""),
        ("1,1", ""),
        ("GPU-ab, GPU-aa11", "H100 L4"),
        ("GPU-a", ""),
        ("GPU-dd", ""),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(monkeypatch, tmp_path, visible, models):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    found = DEVICES["cuda"].find({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert [each.model for each in found] == [f"NVIDIA {each}" for each in models.split()]
    assert {each.driver for each in found} <= {"580.1"}


def test_the_search_for_devices_is_logged_and_gets_no_forge_token(ws, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"env > '{tmp_path}/seen'")
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_made_up")
    ws.add_validation(device="cuda")
    assert "process: nvidia-smi" in ws.run("--verbose", "validate").err
    seen = (tmp_path / "seen").read_text()
    assert "PATH=" in seen
    assert "ghp_made_up" not in seen


def test_too_few_visible_devices_is_skipped_and_says_what_hid_them(ws, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    validation = ws.validate(device="cuda").validation
    assert (validation["verdict"], validation["reason"]) == (
        "skipped",
        "needs 2 CUDA devices; of the machine's 3, CUDA_VISIBLE_DEVICES leaves 1",
    )


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"0": "gfx90a", "1": "gfx942", "2": "gfx942"}),
        ({"CUDA": "2,0"}, {"2": "gfx942", "0": "gfx90a"}),
        ({"HIP": "1", "CUDA": "0"}, {"1": "gfx942"}),
        ({"ROCR": "2,0", "HIP": "1"}, {"1": "gfx90a"}),
        ({"ROCR": "GPU-AA11,7,1"}, {"0": "gfx90a"}),
        ({"ROCR": ""}, {}),
        ({"HIP": "-1"}, {}),
    ],
)
def test_amd_gpus_are_found_as_rocm_finds_them(monkeypatch, tmp_path, variables, expected):
    give_amd_gpus(monkeypatch, tmp_path)
    found = DEVICES["cuda"].find({f"{key}_VISIBLE_DEVICES": v for key, v in variables.items()})
    assert {gpu.id: gpu.model for gpu in found} == {
        n: f"AMD GPU ({t})" for n, t in expected.items()
    }


def test_too_few_amd_gpus_says_what_hid_them(ws, monkeypatch, tmp_path):
    give_amd_gpus(monkeypatch, tmp_path)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    assert ws.validate(device="cuda").validation["reason"] == (
        "needs 2 CUDA devices; of the machine's 3, ROCR_VISIBLE_DEVICES leaves 1"
    )


@pytest.mark.slow
def test_a_rocm_run_names_rocm_and_a_cpu_run_sees_no_amd_gpu(ws, monkeypatch, tmp_path):
    give_amd_gpus(monkeypatch, tmp_path)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,1,0")
    rocm_build = TORCH_WITH_GPUS.replace('cuda = "13.0"', 'hip = "7.1.25424"')
    write(tmp_path, {"site/sitecustomize.py": rocm_build.replace("NVIDIA H100", "AMD MI300X")})
    body = """
        print([os.environ.get(f"{name}_VISIBLE_DEVICES") for name in ("ROCR", "HIP", "CUDA")])
        torch.cuda.is_initialized = lambda: True
        assert toy.FIXED
    """
    keys = {"prelude": "import toy, torch", "launcher": "fork"}
    ws.add_validation(body, **keys)
    ws.add_validation(
        body, "gpu", device="cuda", env={"PYTHONPATH": str(tmp_path / "site")}, **keys
    )
    seen = [Path(v["after"]["logs"][0]).read_text() for v in ws.ok("validate").row["validations"]]
    assert seen == ["['', '', '']\n", "[None, '2,1', '2,1']\n"]
    assert "cuda" not in ws.records()[-1]["versions"]
    description = ws.description()
    assert "ROCm 7.1.25424, RCCL 2.28.9" in description
    assert "2 ranks on ROCm" in description


def test_a_broken_driver_has_no_devices(monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", "echo 'Failed to initialize NVML'; exit 9")
    assert DEVICES["cuda"].find({"CUDA_VISIBLE_DEVICES": "0"}) == []


@pytest.mark.slow
def test_each_rank_gets_one_visible_neuron_core_and_is_not_forked(ws, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "neuron-ls", f"echo '{CORES}'")
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "1-3")
    body = "print(os.environ['NEURON_RT_VISIBLE_CORES'], 'torch' in sys.modules)"
    validation = ws.validate(body, device="neuron").validation
    logs = [Path(each).read_text() for each in validation["after"]["logs"]]
    assert logs == ["1 False\n", "2 False\n"]
    assert ws.records()[0]["hardware"]["accelerators"] == ["Neuron core (trn2.48xlarge)"] * 2


@pytest.mark.slow
def test_overrides_take_effect_and_show_wherever_the_evidence_does(ws):
    body = "assert toy.FIXED and (os.environ['WORLD_SIZE'], os.environ['MODE']) == ('3', 'a=b')"
    ws.add_validation(body)
    options = ("--ranks", 3, "--env", "MODE=a=b", "--env", "HF_TOKEN=hunter2", "--timeout", 50)
    shown = ws.text("run", *options)
    assert shown.code == 0
    places = [shown.out, ws.text("status").out, ws.ok("status").out, ws.description()]
    for text in [*places, json.dumps(ws.records())]:
        assert "ran with --ranks 3, where the series has 2" in text
        assert "--env MODE=a=b" in text
        assert "--timeout 50" in text
        assert "hunter2" not in text
    assert "| 3 ranks on CPU |" in ws.description()


@pytest.mark.slow
def test_an_override_cannot_hide_a_failure_with_the_series_own_settings(ws):
    assert ws.validate("assert toy.FIXED and 'EASY' in os.environ", ranks=1).code == 1
    eased = ws.run("validate", "--env", "EASY=1").validation
    assert eased["verdict"] == "fixed"
    assert eased["notes"] == ["with no override, the verdict is still-failing"]
    assert ws.ok("status").row["result"] == "failed"
    description = ws.description()
    assert "Validation failed" in description
    assert "with --env EASY=1, the verdict is fixed" in description


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--env", "NAME"], "NAME=VALUE"),
        (["--env", "1X=1"], "not the name"),
        (["--env", "GH_TOKEN=abc"], "forge token"),
        (["--ranks", "0"], "--ranks"),
        (["--repeat", "0"], "--repeat"),
        (["--stall", "nan"], "--stall"),
        (["--launcher", "ssh"], "torchrun"),
    ],
)
def test_a_bad_override_is_refused(empty, options, cause):
    assert cause in empty.fails(2, "validate", *options)


# What torch says of two GPUs. It shows our part only: that we ask, record and bind.


@pytest.mark.slow
def test_a_cuda_run_shows_each_rank_its_nodes_gpus_and_records_the_versions(
    ws, monkeypatch, tmp_path
):
    stand_in(monkeypatch, tmp_path, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1,0")
    write(tmp_path, {"site/sitecustomize.py": TORCH_WITH_GPUS})
    keys = {"device": "cuda", "launcher": "fork", "env": {"PYTHONPATH": str(tmp_path / "site")}}
    validation = ws.validate(STARTS_CUDA, prelude="import toy, torch", **keys).validation
    logs = [Path(each).read_text() for each in validation["after"]["logs"]]
    assert logs == ["sees 2,1 as 0\n", "sees 2,1 as 1\n"]
    description = ws.description()
    assert "1 x NVIDIA H100 #0, 1 x NVIDIA H100 #1;" in description
    assert "CUDA 13.0, NCCL 2.28.9, driver 580.1" in description


@pytest.mark.slow
def test_a_failure_with_an_override_heads_the_description_of_a_proven_series(ws):
    assert ws.validate("assert toy.FIXED and RANK == 0", ranks=1).code == 0
    assert ws.run("validate", "--ranks", 2).code == 1
    assert "It fails with other settings" in ws.description().partition("## Validation")[0]
