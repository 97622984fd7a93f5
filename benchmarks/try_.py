"""Times one turn of `upstreamer try` against plain pytest or torchrun, on the same edited files.

With no arguments it measures a small library. With --clone, it measures real tests of that clone's
HEAD, in the environment that upstreamer builds for it.
"""

import argparse
import contextlib
import ctypes
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomlkit

RANKS = 4
PR_SET_CHILD_SUBREAPER = 36
TOY = {
    "toy/__init__.py": "import torch\n\n\ndef mean(total, size):\n    return total / size\n",
    "tests/test_mean.py": """\
import torch

import toy


def test_mean():
    assert toy.mean(torch.tensor(4.0), 2) == 2
""",
    "tests/ranks.py": """\
import torch
import torch.distributed as dist

import toy

dist.init_process_group("gloo")
total = torch.tensor(2.0)
dist.all_reduce(total)
assert toy.mean(total, dist.get_world_size()) == 2
dist.destroy_process_group()
""",
}


def run(folder: Path, *command: object, **more: str) -> str:
    words, env = list(map(str, command)), {**os.environ, **more}
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def upstreamer(root: Path, *arguments: object) -> str:
    return run(root, sys.executable, "-m", "upstreamer", "-C", "workspace", *arguments)


def make_toy(clone: Path) -> None:
    for name, text in TOY.items():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text(text)
    git = ("git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.org")
    for step in (("init",), ("add", "."), ("commit", "-m", "Start")):
        run(clone, *git, *step)


def set_up(root: Path, validations: list[dict], requirements: list[str]) -> str:
    """Returns the ranks' interpreter, which the plain tools get too."""
    upstreamer(root, "init")
    upstreamer(root, "add", "lib", "--git", root / "clone")
    upstreamer(root, "new", "lib/fix", "--pin", "HEAD")
    which = {"name": "which", "ranks": 1, "command": ["sh", "-c", "echo $PATH"]}
    series = root / "workspace/patches/lib/fix/series.toml"
    settings = tomlkit.parse(series.read_text())
    settings.update(requirements=requirements, validation=[*validations, which])
    series.write_text(tomlkit.dumps(settings))
    return upstreamer(root, "try", "--validation", "which").partition(os.pathsep)[0] + "/python"


def compare(root: Path, name: str, plain: list[object], edited: str, rounds: int) -> None:
    """The two ways take turns at going first, and each runs after an edit. Round 0 warms up."""
    clone = root / "clone"
    ways = {
        "plain": lambda: run(clone, *plain, PYTHONPATH=str(clone), GLOO_SOCKET_IFNAME="lo"),
        "try": lambda: upstreamer(root, "try", "--from", clone, "--validation", name),
    }
    wall: dict[str, list[float]] = {way: [] for way in ways}
    cpu: dict[str, list[float]] = {way: [] for way in ways}
    for number in range(rounds + 1):
        for way in sorted(ways, reverse=number % 2 == 1):
            with (clone / edited).open("a") as file:
                file.write("# an edit\n")
            started, used = time.perf_counter(), cpu_seconds()
            ways[way]()
            wall[way].append(time.perf_counter() - started)
            cpu[way].append(cpu_seconds() - used)
    for clock, times in (("wall", wall), ("CPU", cpu)):
        theirs, ours = (statistics.median(times[way][1:]) for way in ways)
        print(
            f"{name:8} {clock:4}: plain {theirs:5.2f} s, try {ours:5.2f} s: {ours / theirs:.2f} "
            "of the time (target: at most 1)"
        )


def cpu_seconds() -> float:
    """A process counts once it is waited for, so this waits for those that were left to us."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clone", type=Path, help="a library's clone, which is only read")
    parser.add_argument("--test", action="append", default=[], help="a file or a node id in it")
    parser.add_argument("--edit", help="the source file to edit before each turn")
    parser.add_argument("--requirement", action="append", default=[], help="default: the tree's")
    parser.add_argument("--rounds", type=int, default=7)
    options, _ = parser.parse_known_args()  # `make benchmark` gives every one the same options
    if options.clone and not (options.test and options.edit):
        parser.error("--clone needs --test and --edit")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        os.environ.setdefault("UPSTREAMER_CACHE", str(root / "cache"))
        tests = options.test or ["tests/test_mean.py"]
        names = [
            "pytest" if number == 0 else f"pytest-{number + 1}" for number in range(len(tests))
        ]
        validations = [
            {"name": name, "ranks": 1, "once": True, "pytest": [test]}
            for name, test in zip(names, tests, strict=True)
        ]
        script = root / "workspace/validation/ranks.py"
        if options.clone:
            run(root, "git", "clone", options.clone.resolve(), "clone")
            python = set_up(root, validations, options.requirement or ["."])
        else:
            make_toy(root / "clone")
            # Our own pytest plugins would slow both ways, and so hide what `try` adds.
            os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
            validations.append(
                {"name": "torchrun", "ranks": RANKS, "script": "validation/ranks.py"}
            )
            python = set_up(root, validations, [])
            script.write_text(TOY["tests/ranks.py"])
        edited = options.edit or "toy/__init__.py"
        print(f"{len(os.sched_getaffinity(0))} cores; whole commands; medians of {options.rounds}")
        for name, test in zip(names, tests, strict=True):
            compare(root, name, [python, "-m", "pytest", test], edited, options.rounds)
        if not options.clone:
            torchrun = [python, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
            torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
            plain = [*torchrun, "--local-addr=127.0.0.1", script]
            compare(root, "torchrun", plain, edited, options.rounds)


if __name__ == "__main__":
    main()
