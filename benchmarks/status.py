"""Time `--help` and `status` on 100 series, beside an empty Python. Run `make benchmark`."""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIXTURE = Path(__file__).parents[1] / "tests/fixtures/format-1"
SERIES, ROUNDS, TARGET = 100, 7, 0.3
MORE = """
[[validation]]
name = "{name}"
script = "validation/toy/cpu.py"
ranks = 2
timeout = {timeout}
fails_with = "the bug"
stall = 30
setup = ["setup/0001-get-ready.patch"]
"""


def build(root: Path, runs: int) -> None:
    """Copies of a recorded run, for three validations of each series. A quarter are stale."""
    shutil.copytree(FIXTURE / "validation", root / "validation")
    (root / "patches/toy").mkdir(parents=True)
    shutil.copy(FIXTURE / "patches/toy/upstream.toml", root / "patches/toy")
    real, skipped = (json.loads(p.read_text()) for p in sorted(FIXTURE.rglob("run.json")))
    timeouts = {"cpu": 100.0, "second": 200.0, "third": 300.0}
    for name in (f"toy/fix-{number}" for number in range(SERIES)):
        folder = shutil.copytree(FIXTURE / "patches/toy/fix", root / "patches" / name)
        with (folder / "series.toml").open("a") as file:
            file.writelines(MORE.format(name=n, timeout=t) for n, t in list(timeouts.items())[1:])
        records = [skipped]
        for number in range(1, runs):
            validation = list(timeouts)[number % 3]
            timeout = timeouts[validation] + (number % 4 == 0)
            settings = {**real["inputs"]["settings"], "timeout": timeout}
            inputs = {**real["inputs"], "settings": settings}
            run_id = f"{real['id'][:-8]}{number:08x}"
            records.append({**real, "id": run_id, "validation": validation, "inputs": inputs})
        for record in records:
            path = root / ".upstreamer/evidence" / name / record["id"] / "run.json"
            path.parent.mkdir(parents=True)
            path.write_text(json.dumps({**record, "series": name}, indent=2))


def timed(*args: object) -> tuple[float, float, bytes]:
    """Wall-clock seconds, CPU seconds and the output."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, used = time.perf_counter(), cpu()
    done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, check=True)
    return time.perf_counter() - start, cpu() - used, done.stdout


def measure(folder: Path, runs: int) -> None:
    root, cache = folder / f"workspace-{runs}", folder / "cache"
    build(root, runs)
    status = ("-m", "upstreamer", "-C", root, "status")

    def first() -> tuple[float, float, bytes]:
        shutil.rmtree(cache, ignore_errors=True)
        return timed(*status)

    def after_an_edit() -> tuple[float, float, bytes]:
        with (root / "patches/toy/fix-0/series.toml").open("a") as file:
            file.write("# edited\n")
        return timed(*status)

    ways = {
        "an empty Python": lambda: timed("-c", "pass"),
        "--help": lambda: timed("-m", "upstreamer", "--help"),
        "status, empty cache": first,
        "status": lambda: timed(*status),
        "status --json": lambda: timed(*status, "--json"),
        "status, one series edited": after_an_edit,
    }
    rounds = [{name: way() for name, way in ways.items()} for _ in range(ROUNDS + 1)][1:]
    for each in rounds:
        if each["status"][2] != each["status, empty cache"][2]:
            raise SystemExit("status printed something else from the cache")
        if each["status"][2].count(b": proven") != SERIES:
            raise SystemExit("the benchmark's evidence is not current")
    wall, cpu = (
        {name: statistics.median(each[name][column] for each in rounds) for name in ways}
        for column in (0, 1)
    )
    print(f"{SERIES} series with {runs} runs each, medians of {ROUNDS} (target: {TARGET} s)")
    for name in ways:
        ratio = cpu[name] / cpu["an empty Python"]
        print(f"  {name:26} {wall[name]:.3f} s, CPU {cpu[name]:.3f} s: {ratio:.1f} empty Pythons")
    print(f"  the cache makes it {cpu['status, empty cache'] / cpu['status']:.1f} times faster")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[30, 100], help="of each series")
    parser.add_argument("--profile", action="store_true", help="also profile an empty cache")
    wanted = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="upstreamer-benchmark-") as scratch:
        # With bytecode, as pip installs it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        os.environ["UPSTREAMER_CACHE"] = f"{scratch}/cache"
        for count in wanted.runs:
            measure(Path(scratch), count)
        if wanted.profile:
            shutil.rmtree(f"{scratch}/cache")
            command = ("-m", "upstreamer", "-C", f"{scratch}/workspace-{count}", "status")
            lines = timed("-m", "cProfile", "-s", "cumulative", *command)[2].decode().splitlines()
            start = next(at for at, line in enumerate(lines) if "function calls" in line)
            print("\n".join(lines[start : start + 60]))
