"""The environment variables that ranks get, in the order in which they are added."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .credentials import without_forge_tokens
from .devices import DEVICES
from .job import Job, Launch, derive_seed

# Set when upstreamer runs from a git hook or alias; they would point git at another repository.
GIT_LOCATION = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
}
_NOT_INHERITED = (
    *GIT_LOCATION,
    "PYTHONOPTIMIZE",  # it would remove the script's assertions
    "PYTHONINSPECT",
    "PYTEST_ADDOPTS",  # it could leave tests out, and the evidence would not say so
    "PYTEST_CURRENT_TEST",
    "UPSTREAMER_WATCH",
)
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
# How the variables begin that torch, its collectives and the libraries below them read.
_SETTINGS = (
    *("TORCH", "PYTORCH", "ATEN_", "TRITON_", "XLA_", "NEURON_", "FBGEMM_"),
    *("NCCL_", "RCCL_", "GLOO_", "UCX_", "FI_", "NVSHMEM_"),
    *("CUDA_", "CUBLAS", "CUDNN_", "NVIDIA_TF32", "HIP_", "ROCR_", "HSA_"),
    *("OMP_", "MKL_", "KMP_", "GOMP_", "OPENBLAS_", "ONEDNN_", "DNNL_"),
    *("PYTHONHASHSEED", "PYTHONWARNINGS", "LD_PRELOAD"),
)


def inheritable() -> dict[str, str]:
    """Our environment, as a validation may see it. That runs other people's code."""
    kept = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    return without_forge_tokens(kept)


def from_command() -> dict[str, str]:
    """What the command passes on to a harness, which works in another folder."""
    env = inheritable()
    if paths := env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return env


@contextmanager
def noting_reads() -> Iterator[set[str]]:
    """The names of the variables that Python code looks up during the block."""
    environ: Any = type(os.environ)
    get, names = environ.__getitem__, set()

    def noting(variables: object, name: str | bytes) -> object:
        names.add(os.fsdecode(name))
        return get(variables, name)

    environ.__getitem__ = noting
    try:
        yield names
    finally:
        environ.__getitem__ = get


def git_confined_to(tree: str) -> dict[str, str]:
    """The cache may lie inside a repository, which git in a side's tree must not find."""
    return {"GIT_CEILING_DIRECTORIES": os.path.dirname(tree)}


def before_torch(job: Job, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """What is the same for every rank and side, and so can be set before torch is imported."""
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if len(job.processes) > 1:
        defaults["OMP_NUM_THREADS"] = "1"
    caches = job.interactive.caches if job.interactive else os.path.join(job.scratch, "caches")
    return {
        **defaults,
        **inherited,
        **dict.fromkeys(() if job.layout[1:] else _INTERFACES, "lo"),
        "PYTHONUNBUFFERED": "1",
        **job.env,
        # torch may read these when it is imported, so all sides share them, and find them empty.
        **{name: os.path.join(caches, name.lower()) for name in _CACHES},
    }


def inherited_settings(job: Job) -> dict[str, str]:
    """The variables that may change what torch does, and reach the ranks from the user's shell."""
    given = before_torch(job)
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(_SETTINGS) and name not in job.env and given[name] == value
    }


def as_torchrun(launch: Launch, rank: int, port: int) -> dict[str, str]:
    job = launch.job
    return {
        **dict.fromkeys(("RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(sum(job.layout))),
        "LOCAL_RANK": str(job.own_processes.index(rank)),
        "LOCAL_WORLD_SIZE": str(len(job.own_processes)),
        "GROUP_RANK": str(job.node),
        "GROUP_WORLD_SIZE": str(len(job.layout)),
        "ROLE_NAME": "default",
        "MASTER_ADDR": job.master,
        "MASTER_PORT": str(port),
        **dict.fromkeys(("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"),
        "TORCHELASTIC_RUN_ID": launch.id,
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        "TORCHELASTIC_ERROR_FILE": launch.file(f"error-{rank}.json"),
    }


def of_rank(launch: Launch, rank: int) -> dict[str, str]:
    """What a rank gets last, with either launcher."""
    job, device = launch.job, DEVICES[launch.job.device]
    path = [*launch.side.import_path, os.environ.get("PYTHONPATH")]
    env = {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTHONDONTWRITEBYTECODE": "1",
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), launch.temporary),
        "UPSTREAMER_SEED": str(launch.seed),
        **git_confined_to(launch.side.tree),
    }
    if device.one_for_each_rank and not job.once:
        env[device.variable] = job.env[device.variable].split(",")[job.own_processes.index(rank)]
    if not job.own_hash_seed:  # a forked rank keeps its parent's, whatever this says
        env["PYTHONHASHSEED"] = str(derive_seed("hash", launch.seed, rank))
    return env
