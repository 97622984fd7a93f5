"""Times `validate torchrec/empty-batch` against its four torchrun launches.

upstreamer also runs the control. Each round starts with no evidence, so that it reuses no side.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from launch import run, upstreamer
from upstreamer.workspace.cache import Cache

SERIES, TARGET, ROUNDS = "torchrec/empty-batch", 3, 3
SCRIPT = "validation/torchrec/empty_batch.py"
FAILURE = "cannot reshape tensor of 0 elements"


def new_workspace(root: Path) -> None:
    shutil.rmtree(root / "ws", ignore_errors=True)
    upstreamer(root, "init", "--examples")


def set_up(root: Path) -> str:
    """Copy each side's tree to `root`. Returns an interpreter with the series' requirements."""
    new_workspace(root)
    for side, options in (("before", ["--before"]), ("after", [])):
        copy = f'cp -r . "{root / side}" && cp -r "$VIRTUAL_ENV" "{root}/environment-{side}"'
        upstreamer(root, "shell", SERIES, *options, "--", "sh", "-c", copy)
    return str(root / "environment-after/bin/python")


def with_torchrun(root: Path, python: str) -> None:
    torchrun = [python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    for argument in ("offsets", "lengths"):
        for side in ("before", "after"):
            variables = {"PYTHONPATH": str(root / side), "GLOO_SOCKET_IFNAME": "lo"}
            done = run(*torchrun, root / "ws" / SCRIPT, argument, **variables)
            is_red = (side, argument) == ("before", "offsets")
            if not (FAILURE in done.stderr if is_red else done.returncode == 0):
                sys.exit(f"the {side} side ended wrongly under torchrun:\n{done.stderr}")


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        python = set_up(root)
        with_torchrun(root, python)  # so that its bytecode is compiled
        shutil.rmtree(Cache(print).imports, ignore_errors=True)
        rounds = []
        for _ in range(ROUNDS + 1):
            new_workspace(root)
            plain = timed(lambda: with_torchrun(root, python))
            rounds.append((plain, timed(lambda: upstreamer(root, "validate", SERIES))))
    print(f"2 ranks on {len(os.sched_getaffinity(0))} cores, whole commands (target {TARGET})")
    later = tuple(map(statistics.median, zip(*rounds[1:], strict=True)))
    for name, (plain, ours) in (("the first run on a pin", rounds[0]), ("later runs", later)):
        print(f"{name}: torchrun {plain:.1f} s, upstreamer {ours:.1f} s: {plain / ours:.1f} times")


if __name__ == "__main__":
    main()
