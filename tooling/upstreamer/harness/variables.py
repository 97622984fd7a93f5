"""The environment variables that ranks get."""

import os

from . import seeds
from .protocol import Job, Launch, own_processes

CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


def caches(job: Job) -> str:
    """One folder, since torch may read its name when it is imported. Each side finds it empty."""
    return os.path.join(job["scratch"], "caches")


def before_torch(job: Job) -> dict[str, str]:
    """What is the same for every rank and side, and so can be set before torch is imported."""
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if len(job["rank_env"]) > 1:
        defaults["OMP_NUM_THREADS"] = "1"
    return {
        **defaults,
        **os.environ,
        **dict.fromkeys(() if job["layout"][1:] else _INTERFACES, "lo"),
        "PYTHONUNBUFFERED": "1",
        **job["env"],
        **{name: os.path.join(caches(job), name.lower()) for name in CACHES},
    }


def as_torchrun(launch: Launch, rank: int, port: int) -> dict[str, str]:
    job = launch["job"]
    own = own_processes(job)
    return {
        **dict.fromkeys(("RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(job["ranks"])),
        "LOCAL_RANK": str(own.index(rank)),
        "LOCAL_WORLD_SIZE": str(len(own)),
        "GROUP_RANK": str(job["node"]),
        "GROUP_WORLD_SIZE": str(len(job["layout"])),
        "ROLE_NAME": "default",
        "MASTER_ADDR": job["master"],
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": launch["id"],
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        "TORCHELASTIC_ERROR_FILE": os.path.join(launch["folder"], f"error-{rank}.json"),
    }


def of_rank(launch: Launch, rank: int) -> dict[str, str]:
    """What comes on top of those, with either launcher."""
    path = [*launch["side"]["import_path"], os.environ.get("PYTHONPATH")]
    return {
        **launch["job"]["rank_env"][rank],
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTHONDONTWRITEBYTECODE": "1",
        seeds.VARIABLE: str(launch["seed"]),
    }


def hash_seed(launch: Launch, rank: int) -> dict[str, str]:
    """For a rank that is an interpreter of its own."""
    own = str(seeds.hash_seed_of_rank(launch["seed"], rank))
    return {} if launch["job"]["own_hash_seed"] else {"PYTHONHASHSEED": own}
