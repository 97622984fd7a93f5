"""Stand-ins for nvidia-smi's output and for torch's CUDA functions."""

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
