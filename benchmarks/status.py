"""Time `--help` and `status` on many series, beside an empty Python. Run `make benchmark`."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIXTURE = Path(__file__).parents[1] / "tests/fixtures/format-1"
ROUNDS = 7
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


def build(root: Path, series: int, runs: int) -> None:
    """Copies of a recorded run, for three validations of each series. A quarter are stale."""
    shutil.copytree(FIXTURE / "validation", root / "validation")
    (root / "patches/toy").mkdir(parents=True)
    shutil.copy(FIXTURE / "patches/toy/upstream.toml", root / "patches/toy")
    real, skipped = (json.loads(p.read_text()) for p in sorted(FIXTURE.rglob("run.json")))
    timeouts = {"cpu": 100.0, "second": 200.0, "third": 300.0}
    for name in (f"toy/fix-{number}" for number in range(series)):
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


def timed(*args: object) -> tuple[float, bytes]:
    """Wall-clock seconds, and the output."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, check=True)
    return time.perf_counter() - start, done.stdout


def measure(root: Path, series: int, runs: int) -> None:
    build(root, series, runs)
    commands = {
        "an empty Python": ("-c", "pass"),
        "--help": ("-m", "upstreamer", "--help"),
        "status": ("-m", "upstreamer", "-C", root, "status"),
    }
    if timed(*commands["status"])[1].count(b": proven") != series:
        raise SystemExit("the benchmark's evidence is not current")
    rounds = [{name: timed(*args)[0] for name, args in commands.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in commands}
    print(f"{series} series with {runs} runs each, medians of {ROUNDS}")
    for name, seconds in medians.items():
        print(
            f"  {name:16} {seconds:.3f} s: {seconds / medians['an empty Python']:.1f} empty Pythons"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, nargs="+", default=[20, 100])
    parser.add_argument("--runs", type=int, default=30, help="of each series")
    parser.add_argument("--profile", action="store_true", help="also profile the last `status`")
    wanted = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="upstreamer-benchmark-") as scratch:
        # With bytecode, as pip installs it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        os.environ["UPSTREAMER_CACHE"] = f"{scratch}/cache"
        for count in wanted.series:
            measure(workspace := Path(scratch, f"workspace-{count}"), count, wanted.runs)
        if wanted.profile:
            command = ("-m", "upstreamer", "-C", workspace, "status")
            lines = timed("-m", "cProfile", "-s", "cumulative", *command)[1].decode().splitlines()
            start = next(at for at, line in enumerate(lines) if "function calls" in line)
            print("\n".join(lines[start : start + 60]))
