"""Does length_per_key() wait for the current CUDA stream on every rank? Needs a GPU per rank.

A rank with samples waits, because it copies its sums to the host. The last rank has none.
"""

import os

import torch
import torch.distributed as dist
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

KEYS = ["f0", "f1"]
BUSY_CYCLES = 2_000_000_000  # about a second of GPU time


def waits(built_from: str, samples: int, device: torch.device) -> bool:
    count = samples * len(KEYS)
    shape = {
        "lengths": torch.ones(count, dtype=torch.int64, device=device),
        "offsets": torch.arange(count + 1, device=device),
    }
    values = torch.arange(count, device=device)
    batch = KeyedJaggedTensor(keys=KEYS, values=values, **{built_from: shape[built_from]})

    stream = torch.cuda.current_stream(device)
    stream.synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    assert not stream.query(), "the stream was not kept busy, so this run shows nothing"
    assert batch.length_per_key() == [samples] * len(KEYS)
    return stream.query()


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    rank = dist.get_rank()
    samples = 0 if rank == dist.get_world_size() - 1 else 3

    for built_from in ("lengths", "offsets"):
        waited = [None] * dist.get_world_size()
        dist.all_gather_object(waited, waits(built_from, samples, device))
        print(f"built from {built_from}: waited for the stream, by rank: {waited}")
        assert all(waited), f"rank {waited.index(False)} ran ahead of its stream ({built_from})"

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
