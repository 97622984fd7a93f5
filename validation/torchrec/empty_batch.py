"""KJTAllToAll when the last rank's batch is empty. Runs on CPU, with gloo.

The argument says how that rank builds its KeyedJaggedTensor: from `offsets` (the default) or
from `lengths`.
"""

import sys

import torch
import torch.distributed as dist
from torchrec.distributed.dist_data import KJTAllToAll
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor, _maybe_compute_length_per_key

KEYS_PER_RANK = 2


def bags(rank: int, key: int) -> list[list[int]]:
    """The ids in each sample that `rank` has for `key`."""
    if rank == dist.get_world_size() - 1:
        return []
    first = 1000 * rank + 10 * key
    return [[first, first + 1], [], [first + 2] * (key + 1)]


def batch(keys: list[str], built_from: str) -> KeyedJaggedTensor:
    samples = [bag for key in range(len(keys)) for bag in bags(dist.get_rank(), key)]
    values = torch.tensor([each for bag in samples for each in bag], dtype=torch.int64)
    lengths = torch.tensor([len(bag) for bag in samples], dtype=torch.int64)
    if built_from == "lengths":
        return KeyedJaggedTensor(keys=keys, values=values, lengths=lengths)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    return KeyedJaggedTensor(keys=keys, values=values, offsets=offsets)


def main(built_from: str = "offsets") -> None:
    assert built_from in ("offsets", "lengths"), built_from
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    assert size > 1, "needs a rank with samples and a rank without"
    keys = [f"f{key}" for key in range(KEYS_PER_RANK * size)]
    sent = batch(keys, built_from)
    print(f"rank {rank} sends {sent.stride()} samples, built from {built_from}")

    received = KJTAllToAll(dist.group.WORLD, [KEYS_PER_RANK] * size)(sent).wait().wait()

    for key in range(KEYS_PER_RANK * rank, KEYS_PER_RANK * (rank + 1)):
        expected = [bag for sender in range(size) for bag in bags(sender, key)]
        got = [bag.tolist() for bag in received[keys[key]].to_dense()]
        assert got == expected, f"{keys[key]}: expected {expected}, got {got}"
        print(f"rank {rank} received {keys[key]} = {got}")

    # KeyedJaggedTensor is scriptable, so this function has to stay so.
    eager = [sum(map(len, bags(rank, key))) for key in range(len(keys))]
    fresh = batch(keys, built_from)
    tensors = (fresh.lengths_or_none(), fresh.offsets_or_none(), fresh.values())
    scripted = torch.jit.script(_maybe_compute_length_per_key)
    got = scripted(keys, fresh.stride(), fresh.stride_per_key(), False, None, *tensors)
    assert got == fresh.length_per_key() == eager, f"expected {eager}, got {got}"
    print(f"rank {rank} length_per_key = {got}, in TorchScript too")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
