"""Gradients through reconstruct_tensor_cp, against one process. Runs on CPU, with gloo.

Each rank gathers the sequence and runs a causal convolution over it. The argument says what its
loss covers: its own tokens (`sharded`, the default) or all of them (`replicated`).
"""

import importlib
import importlib.util
import sys

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from torch.nn import functional

TOKENS_PER_CHUNK, BATCH, CHANNELS, TAPS = 4, 2, 3, 3
TOLERANCE = 1e-12


def load_utilities():
    """Skip mcore_bridge/__init__.py, which needs Transformer Engine and so a GPU build."""
    spec = importlib.util.find_spec("mcore_bridge")
    sys.modules["mcore_bridge"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("mcore_bridge.utils.megatron_utils")


def own_tokens(rank: int, size: int) -> torch.Tensor:
    """The zigzag layout: of 2 * size chunks, a rank has one from each end."""
    chunks = torch.arange(2 * size * TOKENS_PER_CHUNK).chunk(2 * size)
    return torch.cat([chunks[rank], chunks[-1 - rank]])


def token_losses(sequence: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    """One loss for each token of a [tokens, batch, channels] sequence, which sees earlier ones."""
    padded = functional.pad(sequence.permute(1, 2, 0), (TAPS - 1, 0))
    return functional.conv1d(padded, taps).tanh().square().sum(dim=(0, 1))


def main(loss: str = "sharded") -> None:
    assert loss in ("sharded", "replicated"), loss
    utilities = load_utilities()
    dist.init_process_group("gloo")
    size = dist.get_world_size()
    assert size > 1, "needs tokens on another rank"
    parallel_state.initialize_model_parallel(context_parallel_size=size)
    rank = parallel_state.get_context_parallel_rank()
    own = own_tokens(rank, size)

    torch.manual_seed(0)  # Every rank needs the same data.
    sequence = torch.randn(size * len(own), BATCH, CHANNELS, dtype=torch.float64)
    taps = torch.randn(CHANNELS, CHANNELS, TAPS, dtype=torch.float64) / TAPS

    whole = sequence.clone().requires_grad_()
    token_losses(whole, taps).sum().backward()
    expected = whole.grad[own]

    shard = sequence[own].requires_grad_()
    gathered = utilities.reconstruct_tensor_cp(shard, None, dim=0)
    assert torch.equal(gathered, sequence), "the gathered sequence is not the original"
    losses = token_losses(gathered, taps)
    (losses[own] if loss == "sharded" else losses).sum().backward()

    error = (shard.grad - expected).abs().max().item()
    scale = (shard.grad.norm() / expected.norm()).item()
    found = f"largest error {error:.2g}, norm {scale:.2f} times that of one process"
    print(f"rank {rank}, {loss} loss: {found}")

    dist.barrier()
    parallel_state.destroy_model_parallel()
    dist.destroy_process_group()
    assert error < TOLERANCE, f"wrong input gradient with a {loss} loss: {found}"


if __name__ == "__main__":
    main(*sys.argv[1:])
