"""Import thunder, and run a DTensor product through thunder.jit, forward and backward.

Runs on CPU, with gloo. The gathered results must equal those of plain tensors in one process.
"""

import thunder
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return torch.mul(left, right)


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh("cpu", (size,))
    torch.manual_seed(0)
    left, right, upstream = (torch.randn(4 * size, 8) for _ in range(3))

    inputs = [distribute_tensor(each, mesh, [Shard(0)]).requires_grad_() for each in (left, right)]
    jitted = thunder.jit(product)
    output = jitted(*inputs)
    output.backward(distribute_tensor(upstream, mesh, [Shard(0)]))
    assert thunder.last_backward_traces(jitted), "thunder did not trace the backward pass"

    for name, got, expected in [
        ("output", output, left * right),
        ("left gradient", inputs[0].grad, upstream * right),
        ("right gradient", inputs[1].grad, upstream * left),
    ]:
        torch.testing.assert_close(got.full_tensor(), expected)
        print(f"rank {rank}: the {name} matches one process")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
