"""Gradients of a tensor-parallel MoE layer, against the same layer in one process.

Runs on CPU, with gloo. The argument says whether the router's scores are applied `after` the
experts (the default) or `before` them.
"""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torchtitan.models.llama4.infra.parallelize import apply_moe_ep_tp
from torchtitan.models.moe import MoE, MoEArgs

DIM = 16
TOLERANCE = 1e-5


def model_around(moe: MoE) -> nn.Module:
    """As much of a transformer as apply_moe_ep_tp looks at."""
    block, model = nn.Module(), nn.Module()
    block.moe, block.moe_enabled = moe, True
    model.layers = nn.ModuleDict({"0": block})
    return model


def gathered(shard: torch.Tensor) -> torch.Tensor:
    shards = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
    dist.all_gather(shards, shard.detach().contiguous())
    return torch.cat(shards, dim=1)


def main(scored: str = "after") -> None:
    assert scored in ("before", "after"), scored
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    assert size > 1, "one rank has nothing to reduce"

    torch.manual_seed(0)
    args = MoEArgs(
        num_experts=4, top_k=2, score_before_experts=scored == "before", use_grouped_mm=False
    )
    whole = MoE(args, dim=DIM, hidden_dim=16 * size)
    for parameter in whole.parameters():
        nn.init.normal_(parameter, std=0.3)
    split = copy.deepcopy(whole)
    mesh = init_device_mesh("cpu", (size,), mesh_dim_names=("tp",))
    apply_moe_ep_tp(model_around(split), mesh, ep_mesh=None, etp_mesh=None, ep_etp_mesh=None)

    # The parallel layer takes and gives a shard of the sequence.
    tokens, upstream = torch.randn(2, 2, 8 * size, DIM)
    my_tokens = tokens.chunk(size, dim=1)[rank].clone().requires_grad_()
    my_output = split(my_tokens)
    my_output.backward(upstream.chunk(size, dim=1)[rank])
    output = whole(tokens.requires_grad_())
    output.backward(upstream)

    pairs = {
        "output": (gathered(my_output), output.detach()),
        "input gradient": (gathered(my_tokens.grad), tokens.grad),
    }
    for name, parameter in whole.named_parameters():
        pairs[f"{name} gradient"] = (split.get_parameter(name).grad.full_tensor(), parameter.grad)

    wrong = []
    for name, (got, expected) in pairs.items():
        error = ((got - expected).norm() / expected.norm()).item()
        print(f"rank {rank} {name}: relative error {error:.2g}")
        if not error < TOLERANCE:
            wrong.append(f"{name} by {error:.2g}")

    dist.barrier()
    dist.destroy_process_group()
    assert not wrong, f"differs from one process: {', '.join(wrong)}"


if __name__ == "__main__":
    main(*sys.argv[1:])
