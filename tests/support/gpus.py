"""Stand-ins for the lists of GPUs that drivers give, and for torch's CUDA functions."""

from support import PROJECT, stand_in, write
from upstreamer.harness.shared import rocm

GPUS = "NVIDIA L4, 580.1, GPU-aa11\nNVIDIA H100, 580.1, GPU-ab22\nNVIDIA H100, 580.1, GPU-cc33"
TORCH_WITH_GPUS = """
import torch, torch.cuda.nccl
torch.version.cuda = "13.0"
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 2
torch.cuda.get_device_name, torch.cuda.nccl.version = "NVIDIA H100 #{}".format, lambda: (2, 28, 9)
"""
STARTS_CUDA = """
print("sees", os.environ["CUDA_VISIBLE_DEVICES"], "as", os.environ["LOCAL_RANK"])
torch.cuda.is_initialized = lambda: True
assert toy.FIXED
"""
# Only the warm parent and the ranks need it, and they take seconds to import torch.
_SIMULATE = """
import sys
if any(argument.startswith("rank.") for argument in sys.orig_argv):
    import simulated_cuda
"""


def simulate_gpus(monkeypatch, folder):
    """Give this machine three GPUs, and its ranks `programs/simulated_cuda.py`."""
    simulation = (PROJECT / "tests/support/programs/simulated_cuda.py").read_text()
    stand_in(monkeypatch, folder, "nvidia-smi", f"echo '{GPUS}'")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    write(folder / "site", {"sitecustomize.py": _SIMULATE, "simulated_cuda.py": simulation})
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"))


def give_amd_gpus(monkeypatch, folder):
    """The driver's list on a machine with one CPU and three GPUs, and no nvidia-smi that works."""
    nodes = {0: "cpu_cores_count 64\nsimd_count 0\n"}
    for node, version, unique in ((2, 90010, 0xAA11), (9, 90402, 0xAB22), (10, 90402, 0xCC33)):
        nodes[node] = f"simd_count 416\ngfx_target_version {version}\nunique_id {unique << 48}\n"
    write(folder / "nodes", {f"{node}/properties": text for node, text in nodes.items()})
    (folder / "nodes/5").mkdir()  # one that may not be read
    monkeypatch.setattr(rocm, "TOPOLOGY", folder / "nodes")
    stand_in(monkeypatch, folder, "nvidia-smi", "exit 9")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
