"""Compile an expert-parallel MoE layer, and look for a non-blocking host copy in its graph.

Runs on CPU, with gloo. No copy is asynchronous there, so this sees the graph and not the race.
"""

import copy

import torch
import torch.distributed as dist
from torch._dynamo.backends.debugging import aot_eager
from torch.distributed.device_mesh import init_device_mesh
from torchtitan.distributed.spmd_types import set_spmd_meshes
from torchtitan.models.common import config_utils
from torchtitan.models.common.moe import MoE

# 0.4.0 moved the dispatcher, and changed how a layer is configured and given its mesh.
try:
    from torchtitan.distributed.utils import set_spmd_backend
    from torchtitan.models.common.token_dispatcher import AllToAllTokenDispatcher

    MOVED = False
except ImportError:
    from torchtitan.models.common.activation import Sigmoid
    from torchtitan.models.common.moe.token_dispatcher import AllToAllTokenDispatcher

    MOVED = True

DIM = 16
TOKENS = 16


def build(experts: int) -> MoE:
    shape = {"dim": DIM, "num_experts": experts, "top_k": 2}
    scoring = Sigmoid.Config() if MOVED else "sigmoid"
    dispatch = {"enable_ep": True} if MOVED else {"comm_backend": "standard"}
    moe = MoE.Config(
        num_experts=experts,
        router=config_utils.make_router_config(**shape, gate_param_init={}, score_func=scoring),
        routed_experts=config_utils.make_routed_experts_config(
            **shape, hidden_dim=2 * DIM, param_init={}, **dispatch
        ),
    ).build()
    assert type(moe.routed_experts.token_dispatcher) is AllToAllTokenDispatcher
    for parameter in moe.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    # In training mode, 0.4.0 keeps routing statistics in a way that cannot be traced.
    return moe.eval()


def expert_parallel(whole: MoE) -> MoE:
    """A copy that holds this rank's experts, and exchanges tokens for the rest."""
    rank, size = dist.get_rank(), dist.get_world_size()
    moe = copy.deepcopy(whole)
    for parameter in moe.routed_experts.parameters():
        parameter.data = parameter.data.chunk(size)[rank].clone()
    sparse = init_device_mesh("cpu", (size,), mesh_dim_names=("ep",))
    if MOVED:
        dense = init_device_mesh("cpu", (size,), mesh_dim_names=("dp",))
        for module in moe.modules():
            if hasattr(module, "inplace_wgrad_accum"):
                module.inplace_wgrad_accum = False  # it cannot be traced
        set_spmd_meshes(dense_mesh=dense, sparse_mesh=sparse, dense_sp_enabled=False)
    else:
        # torch 2.13 cannot trace how the default backend, spmd_types, enters its mesh.
        set_spmd_backend("partial_dtensor")
        moe.routed_experts.token_dispatcher.wire_meshes(ep_mesh=sparse)
    return moe


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    assert size > 1, "one rank exchanges no tokens"
    torch.manual_seed(0)
    whole = build(experts=2 * size)
    tokens = torch.randn(size, TOKENS, DIM)
    mine = tokens[rank] if MOVED else tokens[rank : rank + 1]
    expected = whole(mine)

    nodes = []

    def recording(graph: torch.fx.GraphModule, inputs: list):
        nodes.extend(graph.graph.nodes)
        return aot_eager(graph, inputs)

    torch._dynamo.config.capture_scalar_outputs = True
    got = torch.compile(expert_parallel(whole), backend=recording, fullgraph=True)(mine)
    # The experts compute in bfloat16.
    torch.testing.assert_close(got, expected, rtol=2e-2, atol=2e-2)
    print(f"rank {rank}: the output is within {(got - expected).abs().max():.2g} of one process")

    exchanges = [node for node in nodes if "all_to_all_single" in str(node.target)]
    copies = [node for node in nodes if node.target == "to" and torch.device("cpu") in node.args]
    unawaited = [node.name for node in copies if node.kwargs.get("non_blocking")]
    print(
        f"rank {rank}: the graph has {len(exchanges)} all-to-alls and {len(copies)} copies to the"
        f" host, {len(unawaited)} of them non-blocking"
    )

    dist.barrier()
    dist.destroy_process_group()
    assert exchanges, "no tokens are exchanged in the graph, so this run shows nothing"
    assert copies, "no split sizes are copied in the graph, so this run shows nothing"
    assert not unawaited, f"non-blocking copy to the host in the graph: {', '.join(unawaited)}"


if __name__ == "__main__":
    main()
