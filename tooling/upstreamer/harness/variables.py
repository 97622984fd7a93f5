"""The environment variables that ranks get."""

import os

from . import seeds
from .protocol import LOOPBACK, Job, Launch

CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")


def caches(job: Job) -> str:
    """One folder, since torch may read its name when it is imported. Each side finds it empty."""
    return os.path.join(job["folder"], "caches")


def before_torch(job: Job) -> dict[str, str]:
    """What is the same for every rank and side, and so can be set before torch is imported."""
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if len(job["rank_env"]) > 1:
        defaults["OMP_NUM_THREADS"] = "1"
    return {
        **defaults,
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "PYTHONUNBUFFERED": "1",
        **job["env"],
        **{name: os.path.join(caches(job), name.lower()) for name in CACHES},
    }


def as_torchrun(launch: Launch, rank: int, port: int) -> dict[str, str]:
    size = str(launch["job"]["ranks"])
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), size),
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": run_id(launch),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        "TORCHELASTIC_ERROR_FILE": os.path.join(launch["folder"], f"error-{rank}.json"),
    }


def run_id(launch: Launch) -> str:
    return f"{seeds.derive(launch['folder']):08x}"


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
