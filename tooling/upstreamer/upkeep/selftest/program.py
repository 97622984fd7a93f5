"""One rank goes wrong without the fix. The pair's seed picks the fault, and the culprit.

The ranks run a copy of this file, in the user's interpreter. `toy` is the library under test.
"""

import contextlib
import os
import queue
import signal
import sys
import threading
import time
import traceback
import unittest
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.distributed as dist
import toy  # type: ignore[import-not-found]

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
SEED = int(os.environ["UPSTREAMER_SEED"])
ON_GPU = os.environ.get("FAULTS_DEVICE") == "cuda"
GUILTY = SEED % WORLD == RANK and not toy.FIXED
NEXT, PREVIOUS = (RANK + 1) % WORLD, (RANK - 1) % WORLD
SLOW_SECONDS = 3  # twice what it takes to prove a deadlock


def ones(size: int = 1) -> Any:
    return torch.ones(size).cuda() if ON_GPU else torch.ones(size)


def total(group: Any = None, size: int = 64) -> None:
    tensor = ones(size)
    dist.all_reduce(tensor, group=group)
    assert tensor.tolist()[0] == WORLD, "wrong sum"


def connected_group() -> Any:
    total(group := dist.new_group())
    return group


def exception() -> None:
    if GUILTY:
        raise ValueError("the bug")
    total()


def segfault() -> None:
    if GUILTY:
        os.kill(os.getpid(), signal.SIGSEGV)
    total()


def early_exit() -> None:
    if GUILTY:
        sys.exit(0)
    total()


def peers_exit() -> None:
    try:
        early_exit()
    except RuntimeError:
        os._exit(1)


def peers_assert() -> None:
    summed = False
    with contextlib.suppress(RuntimeError):
        segfault()
        summed = True
    assert summed


def caught() -> None:
    class Tests(unittest.TestCase):
        def test_first(self) -> None:
            exception()

    result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(Tests))
    if not result.wasSuccessful():
        sys.exit(1)


def swallowed() -> None:
    try:
        exception()
    except Exception:
        traceback.print_exc()
    else:
        return
    sys.exit(1)


def cleanup() -> None:
    try:
        exception()
    finally:
        dist.barrier()


def skipped() -> None:
    if not GUILTY:
        total()


def extra() -> None:
    dist.barrier()
    if GUILTY:
        total()
    sys.exit(0)


def skipped_group() -> None:
    if not GUILTY:
        dist.new_group()


def order() -> None:
    """With NCCL, the ranks wait to be connected."""
    groups = [dist.new_group(), dist.new_group()]
    for group in reversed(groups) if GUILTY else groups:
        total(group)


def device_wait() -> None:
    """The culprit goes on to the barrier. The others each wait for their GPU in another way."""
    group, tensor = connected_group(), ones()
    if GUILTY:
        return
    dist.all_reduce(tensor, group=group)
    if SEED % WORLD == PREVIOUS:
        tensor.cpu()
    elif SEED % WORLD == NEXT:
        torch.cuda.synchronize()
    tensor.item()


def backward() -> None:
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    if not GUILTY:
        loss.backward()


def smaller() -> None:
    total(size=32 if GUILTY else 64)


def larger() -> None:
    total(size=128 if GUILTY else 64)


def dtype() -> None:
    tensor = torch.full((64,), 2**30 if GUILTY else 1, dtype=torch.int32 if GUILTY else torch.float)
    dist.all_reduce(tensor)
    assert tensor[0] == WORLD, "wrong sum"


def exchange(sends: list[int]) -> None:
    received = torch.zeros(2 * WORLD, 4)
    dist.all_to_all_single(received, torch.ones(sum(sends), 4), [2] * WORLD, sends)


def splits() -> None:
    exchange([3 if GUILTY and peer != RANK else 2 for peer in range(WORLD)])


def ring(sends: bool = True) -> None:
    received = ones()
    batch = [dist.P2POp(dist.isend, ones(), NEXT), dist.P2POp(dist.irecv, received, PREVIOUS)]
    for work in dist.batch_isend_irecv(batch if sends else batch[1:]):
        work.wait()
    received.item()


def missing_send() -> None:
    ring()  # NCCL's first batch needs every rank
    ring(sends=not GUILTY)


def went_past() -> None:
    skipped()
    ring()


def idle_pool() -> None:
    with ThreadPoolExecutor() as pool:
        pool.submit(int).result()
        skipped()


def future() -> None:
    if GUILTY:
        ThreadPoolExecutor().submit(total).result()


def dead_thread() -> None:
    batches: queue.Queue[float] = queue.Queue()
    threading.Thread(target=lambda: batches.put(1 / (not GUILTY))).start()
    batches.get()


def sleep() -> None:
    if GUILTY:
        time.sleep(600)
    total()


def slow_before_the_bug(work_alone: Callable[[], object]) -> None:
    """The ranks wait for each other, but for the culprit, which goes on when its work is done."""
    later = connected_group()
    if GUILTY:
        dist.all_reduce(ones(), group=later, async_op=True)
        work_alone()
    exception()


def slow_host() -> None:
    def compute() -> None:
        end = time.monotonic() + SLOW_SECONDS
        while time.monotonic() < end:
            torch.ones(1).item()

    slow_before_the_bug(compute)


def slow_kernel() -> None:
    def run_kernel(cycles: int) -> None:
        torch.cuda._sleep(cycles)
        tensor.item()

    tensor = ones()
    run_kernel(1)  # to load a kernel may wait for all that run, so do that first
    slow_before_the_bug(lambda: run_kernel(SLOW_SECONDS * 2 * 10**9))


def main(faults: Mapping[str, Any]) -> None:
    names = os.environ["FAULTS"].split()
    if ON_GPU:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    total()
    faults[names[SEED % len(names)]]()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(globals())
