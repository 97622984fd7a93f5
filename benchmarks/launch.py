"""Times `upstreamer validate` against two torchrun launches for each red and green pair."""

import argparse
import json
import os
import pstats
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

RANKS = 4
TARGETS = {1: 5, 10: 20}  # by the number of pairs
SCRIPT = """\
import torch
import torch.distributed as dist

import toy

dist.init_process_group("gloo")
total = torch.tensor([2.0])
dist.all_reduce(total)
mean = toy.mean(total.item(), dist.get_world_size())
dist.destroy_process_group()
assert mean == 2, "wrong mean"
"""
SOURCES = {
    "before": "def mean(total, size):\n    return total\n",
    "after": "def mean(total, size):\n    return total / size\n",
}
VALIDATION = f"""
[[validation]]
name = "cpu"
script = "validation/mean.py"
ranks = {RANKS}
fails_with = "wrong mean"
"""


def run(*command: object, **more: str) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, **more}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env)


def upstreamer(root: Path, *arguments: object, start: tuple[str, ...] = ()) -> dict:
    done = run(sys.executable, *start, "-m", "upstreamer", "-C", root / "ws", "--json", *arguments)
    if done.returncode:
        sys.exit(done.stderr + done.stdout)
    return json.loads(done.stdout)


def set_up(root: Path, cache: Path) -> None:
    os.environ.update(UPSTREAMER_CACHE=str(cache), GLOO_SOCKET_IFNAME="lo")
    git = ("git", "-C", root / "toy", "-c", "user.name=Benchmark", "-c", "user.email=b@example.org")
    run("git", "init", root / "toy")
    for side, source in SOURCES.items():
        for folder in (root / side, root / "toy"):
            folder.mkdir(exist_ok=True)
            (folder / "toy.py").write_text(source)
        for step in (("add", "."), ("commit", "-m", side), ("tag", side)):
            run(*git, *step).check_returncode()
    upstreamer(root, "init")
    upstreamer(root, "add", "toy", "--git", root / "toy")
    upstreamer(root, "new", "toy/mean", "--pin", "before")
    upstreamer(root, "import", "toy/mean", "--from", root / "toy", "--range", "before..after")
    (root / "ws/validation/mean.py").write_text(SCRIPT)
    with (root / "ws/patches/toy/mean/series.toml").open("a") as file:
        file.write(VALIDATION)


def with_torchrun(root: Path, pairs: int) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    for side in list(SOURCES) * pairs:
        done = run(*torchrun, root / "ws/validation/mean.py", PYTHONPATH=str(root / side))
        red = done.returncode != 0 and "AssertionError: wrong mean" in done.stderr
        if not (red if side == "before" else done.returncode == 0):
            sys.exit(f"the {side} side ended wrongly under torchrun:\n{done.stderr}")


def with_upstreamer(root: Path, pairs: int) -> None:
    upstreamer(root, "validate", "--repeat", pairs)  # exits with 0 only if the fix is proven


def timed(work: Callable[[Path, int], None], root: Path, pairs: int) -> float:
    started = time.perf_counter()
    work(root, pairs)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="also profile ten pairs")
    profile = parser.parse_args().profile
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        set_up(root, root / "cache")
        with_upstreamer(root, 1)  # so that neither way is the first to read torch from disk
        print(f"{RANKS} ranks on {len(os.sched_getaffinity(0))} cores, whole commands")
        for pairs, target in TARGETS.items():
            rounds = [
                [timed(way, root, pairs) for way in (with_torchrun, with_upstreamer)]
                for _ in range(3 if pairs == 1 else 1)
            ]
            plain, ours = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{pairs:2} x red and green: torchrun {plain:6.1f} s, upstreamer {ours:4.1f} s: "
                f"{plain / ours:.1f} times faster (target {target})"
            )
        if profile:
            start = ("-m", "cProfile", "-o", str(root / "profile"))
            upstreamer(root, "validate", "--repeat", 10, start=start)
            pstats.Stats(str(root / "profile")).sort_stats("cumulative").print_stats(30)


if __name__ == "__main__":
    main()
