"""More faults, beside the self-test's: those that end at a limit, or that have two readings."""

import ctypes
import signal
import time
from datetime import timedelta

import known_faults
import torch
import torch.distributed as dist
import toy
from known_faults import GUILTY, RANK, SEED, WORLD, exchange, skipped, total


def longer_message():
    if RANK == SEED % WORLD:
        dist.send(torch.ones(8 if GUILTY else 4), (RANK + 1) % WORLD)
    elif RANK == (SEED + 1) % WORLD:
        dist.recv(torch.ones(4), SEED % WORLD)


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


known_faults.main({**vars(known_faults), **globals()})
