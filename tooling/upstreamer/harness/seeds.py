"""All randomness of a pair follows from its one seed, so that the pair can be replayed."""

import hashlib
import random
from typing import Any

from . import hooks

VARIABLE = "UPSTREAMER_SEED"
# Python's hash seed is fixed when an interpreter starts, so forked ranks have their parent's.
# Two parents let ranks disagree on the order of a set, and a family of seeds shares those two.
FAMILY = 16
PARENTS = 2


def derive(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big")


def hash_seed_of_parent(seed: int, parent: int) -> int:
    return derive("parent", seed // FAMILY, parent)


def hash_seed_of_rank(seed: int, rank: int) -> int:
    return derive("hash", seed, rank)


def parent_of(seed: int, rank: int) -> int:
    return (seed + rank) % PARENTS


def sow(seed: int, rank: int, device: str) -> None:
    """Ranks get different states, as they do when nothing is seeded."""
    own = derive("rank", seed, rank)

    def seed_torch(torch: Any) -> None:
        (torch.default_generator if device == "cpu" else torch).manual_seed(own)

    random.seed(own)
    hooks.when_imported("torch", seed_torch)
    hooks.when_imported("numpy.random", lambda module: module.seed(own))
