"""Cross entropy of a RowwiseParallel layer's output, through the plugin's real loss.py.

It runs on CPU, with gloo and a simulated device, and is compared with one process.
"""

import copy

import simulated_device
import torch
import torch.distributed as dist
from simulated_device import DEVICE
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module
from torch.nn import functional

SAMPLES, FEATURES_PER_RANK, CLASSES = 6, 4, 10
FUSED_KERNEL = "aten::cross_entropy_loss"


def check(logits: torch.Tensor, labels: torch.Tensor, expected: torch.Tensor, **options):
    """The loss, if it is as expected, and whether the fused kernel computed it."""
    simulated_device.launched.clear()
    loss = functional.cross_entropy(logits, labels, **options)
    local = loss.to_local() if isinstance(loss, DTensor) else loss
    torch.testing.assert_close(local.cpu(), expected)
    kernels = ", ".join(simulated_device.launched)
    print(f"{type(logits).__name__} logits, {type(labels).__name__} labels: right, by {kernels}")
    return loss, FUSED_KERNEL in simulated_device.launched


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    assert size > 1, "needs an all-reduce"
    # Autograd counts the devices at its first backward, so this comes before the reference.
    simulated_device.start()
    simulated_device.load_loss_module()

    torch.manual_seed(0)  # Every rank needs the same data.
    whole = torch.nn.Linear(FEATURES_PER_RANK * size, CLASSES, bias=False)
    features = torch.randn(SAMPLES, FEATURES_PER_RANK * size)
    labels = torch.tensor([3, 0, -100, 9, 3, 7])
    layer = copy.deepcopy(whole)
    plain = whole(features)
    unsmoothed = functional.cross_entropy(plain, labels)
    smoothed = functional.cross_entropy(plain, labels, label_smoothing=0.1)
    smoothed.backward()

    mesh = DeviceMesh.from_group(dist.group.WORLD, DEVICE)
    plain, labels = plain.detach().to(DEVICE), labels.to(DEVICE)

    # These two work unpatched, which shows that the simulation itself is not what fails.
    _, fused = check(plain, labels, unsmoothed)
    assert fused, "plain logits no longer use the fused kernel"
    check(DTensor.from_local(plain, mesh, [Replicate()]), labels, unsmoothed)

    layer = parallelize_module(layer.to(DEVICE), mesh, RowwiseParallel(), src_data_rank=None)
    logits = layer(features.chunk(size, dim=1)[rank].to(DEVICE))
    assert isinstance(logits, AsyncCollectiveTensor), "the output is not wrapped: nothing to show"
    loss, _ = check(logits, labels, smoothed, label_smoothing=0.1)
    loss.backward()
    expected = whole.weight.grad.chunk(size, dim=1)[rank]
    torch.testing.assert_close(layer.weight.grad.to_local().cpu(), expected)
    print(f"rank {rank}: its shard of the weight's gradient is right")

    check(plain, AsyncCollectiveTensor(labels), unsmoothed)

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
