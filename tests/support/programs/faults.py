"""One rank goes wrong without the fix. The pair's seed picks the fault, and the culprit."""

import contextlib
import ctypes
import os
import queue
import signal
import sys
import threading
import time
import traceback
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist
import toy

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
SEED = int(os.environ["UPSTREAMER_SEED"])
NAMES = os.environ["FAULTS"].split()
GUILTY = SEED % WORLD == RANK and not toy.FIXED


def total(group=None, size=64, dtype=torch.float32):
    tensor = torch.ones(size, dtype=dtype)
    dist.all_reduce(tensor, group=group)
    assert tensor[0] == WORLD, "wrong sum"


def exception():
    if GUILTY:
        raise ValueError("the bug")
    total()


def segfault():
    if GUILTY:
        os.kill(os.getpid(), signal.SIGSEGV)
    total()


def early_exit():
    if GUILTY:
        sys.exit(0)
    total()


def peers_exit():
    try:
        early_exit()
    except RuntimeError:
        os._exit(1)


def peers_assert():
    summed = False
    with contextlib.suppress(RuntimeError):
        segfault()
        summed = True
    assert summed


def longer_message():
    if RANK == SEED % WORLD:
        dist.send(torch.ones(8 if GUILTY else 4), (RANK + 1) % WORLD)
    elif RANK == (SEED + 1) % WORLD:
        dist.recv(torch.ones(4), SEED % WORLD)


def sleep():
    if GUILTY:
        time.sleep(600)
    total()


def limited_wait():
    if GUILTY:
        time.sleep(600)
    if RANK == (SEED + 1) % WORLD and not toy.FIXED:
        dist.irecv(torch.ones(1), SEED % WORLD).wait(timedelta(seconds=600))


def late():
    group = dist.new_group()
    if not toy.FIXED:
        group.set_timeout(timedelta(seconds=0.8))
    time.sleep(2 * GUILTY)
    total(group)


def deaf():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while GUILTY:
        pass
    total()


def gil():
    if GUILTY:
        ctypes.PyDLL(None).sleep(600)
    total()


def skipped():
    if not GUILTY:
        total()


def idle_pool():
    with ThreadPoolExecutor() as pool:
        pool.submit(int).result()
        skipped()


def future():
    if GUILTY:
        ThreadPoolExecutor().submit(total).result()


def dead_thread():
    batches = queue.Queue()
    threading.Thread(target=lambda: batches.put(1 / (not GUILTY))).start()
    batches.get()


def order():
    groups = [dist.new_group(), dist.new_group()]
    for group in reversed(groups) if GUILTY else groups:
        total(group)


def smaller():
    total(size=32 if GUILTY else 64)


def larger():
    total(size=128 if GUILTY else 64)


def dtype():
    tensor = torch.full((64,), 2**30 if GUILTY else 1, dtype=torch.int32 if GUILTY else torch.float)
    dist.all_reduce(tensor)
    assert tensor[0] == WORLD, "wrong sum"


def missing_send():
    work = dist.irecv(torch.ones(1), (RANK - 1) % WORLD)
    if not GUILTY:
        dist.send(torch.ones(1), (RANK + 1) % WORLD)
    work.wait()


def ring():
    work = dist.isend(torch.ones(1), (RANK + 1) % WORLD)
    dist.recv(torch.ones(1), (RANK - 1) % WORLD)
    work.wait()


def went_past():
    skipped()
    ring()


def lone_message():
    if RANK == SEED % WORLD and not GUILTY:
        dist.send(torch.ones(1), (RANK + 1) % WORLD)
    elif RANK == (SEED + 1) % WORLD:
        dist.recv(torch.ones(1), SEED % WORLD)


def past_the_root():
    """Every rank reports to a root, which answers after a collective."""
    root = (SEED + 1) % WORLD
    peers = set(range(WORLD)) - {root} if root == RANK else {root}
    for peer in peers:
        (dist.recv if root == RANK else dist.send)(torch.ones(1), peer)
    skipped()
    for peer in peers:
        (dist.send if root == RANK else dist.recv)(torch.ones(1), peer)


def exchange(sends):
    received = torch.zeros(2 * WORLD, 4)
    dist.all_to_all_single(received, torch.ones(sum(sends), 4), [2] * WORLD, sends)


def splits():
    exchange([3 if GUILTY and peer != RANK else 2 for peer in range(WORLD)])


def one_split():
    exchange([5 if GUILTY and peer == (RANK + 1) % WORLD else 2 for peer in range(WORLD)])


def own_groups():
    teams = [[0, 3], [1, 2]]
    groups = [dist.new_group(team) for team in teams if RANK in team or toy.FIXED]
    for group in groups:
        tensor = torch.tensor(10**RANK)
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            dist.all_reduce(tensor, group=group)
            assert tensor.item() in (1001, 110), "wrong sum"


def caught():
    class Tests(unittest.TestCase):
        def test_first(self):
            exception()

    result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(Tests))
    if not result.wasSuccessful():
        sys.exit(1)


def swallowed():
    try:
        exception()
    except Exception:
        traceback.print_exc()
    else:
        return
    sys.exit(1)


def cleanup():
    try:
        exception()
    finally:
        dist.barrier()


def backward():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    if not GUILTY:
        loss.backward()


def skipped_group():
    if not GUILTY:
        dist.new_group()


def extra():
    dist.barrier()
    if GUILTY:
        total()
    sys.exit(0)


dist.init_process_group("gloo")
total()
globals()[NAMES[SEED % len(NAMES)]]()
dist.barrier()
dist.destroy_process_group()
