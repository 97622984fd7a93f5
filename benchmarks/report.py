"""Times `upstreamer report` on 100 series of 100 runs, against only parsing those runs' records."""

import argparse
import json
import os
import pstats
import shutil
import statistics
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from launch import run, set_up, upstreamer

SERIES = RUNS = 100
ROUNDS = 3
# Without the fix, the last rank leaves out a collective. So each series has a hang and a plot.
SCRIPT = """\
import torch
import torch.distributed as dist

import toy

dist.init_process_group("gloo")
for step in range(10):
    print(f"step {step} of {__file__}, loss: {8 / (step + 1):.4f}")
    dist.all_reduce(torch.ones(4))
if toy.mean(4, 2) == 2 or dist.get_rank() + 1 < dist.get_world_size():
    dist.all_reduce(torch.ones(4))
dist.barrier()
dist.destroy_process_group()
"""
PARSE = """\
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*/*/*/run.json"):
    json.loads(path.read_bytes())
"""


def record(root: Path) -> Path:
    """One real run."""
    set_up(root, root / "cache")
    (root / "ws/validation/mean.py").write_text(SCRIPT)
    settings = root / "ws/patches/toy/mean/series.toml"
    text = settings.read_text().replace("wrong mean", "hang")
    settings.write_text(text + 'figure = [{ name = "loss" }]\n')
    (row,) = upstreamer(root, "validate")["series"]
    return Path(row["validations"][0]["evidence"])


def multiply(workspace: Path, real: Path) -> None:
    """All copies are current, so that each verdict pools all of its series' runs."""
    found = json.loads((real / "run.json").read_text())
    times = {key: datetime.fromisoformat(found[key]) for key in ("started", "finished")}
    for number in range(SERIES):
        name = f"toy/copy-{number:03}"
        shutil.copytree(workspace / "patches/toy/mean", workspace / "patches" / name)
        for age in range(RUNS):
            then = {key: moment - timedelta(days=age) for key, moment in times.items()}
            run_id = f"{then['started']:%Y%m%dT%H%M%SZ}-{number:08x}"
            folder = workspace / ".upstreamer/evidence" / name / run_id
            ignore = shutil.ignore_patterns("run.json")
            shutil.copytree(real, folder, ignore=ignore, copy_function=os.link)
            own = {key: moment.isoformat() for key, moment in then.items()}
            copy = {**found, **own, "id": run_id, "series": name}
            (folder / "run.json").write_text(json.dumps(copy, indent=2))
    for original in (workspace / "patches/toy/mean", real.parent):
        shutil.rmtree(original)


def timed_round(root: Path) -> tuple[float, float]:
    started = time.perf_counter()
    run(sys.executable, "-c", PARSE, root / "ws/.upstreamer/evidence").check_returncode()
    parsed = time.perf_counter()
    rows = upstreamer(root, "report")["series"]
    if [row["result"] for row in rows] != ["proven"] * SERIES:
        sys.exit("the report is wrong")
    return parsed - started, time.perf_counter() - parsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="also profile one report")
    profile = parser.parse_args().profile
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        multiply(root / "ws", record(root))
        records = (root / "ws/.upstreamer/evidence").glob("*/*/*/run.json")
        size = sum(record.stat().st_size for record in records) / 1e6
        print(f"{SERIES} series of {RUNS} runs: {size:.0f} MB of records; median of {ROUNDS}")
        rounds = [timed_round(root) for _ in range(ROUNDS)]
        plain, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"json.loads {plain:.1f} s, report {ours:.1f} s: {ours / plain:.1f} times as long")
        for path in sorted((root / "ws/.upstreamer/rendered").glob("report.*")):
            print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB")
        if profile:
            upstreamer(root, "report", start=("-m", "cProfile", "-o", str(root / "profile")))
            pstats.Stats(str(root / "profile")).sort_stats("cumulative").print_stats(45)


if __name__ == "__main__":
    main()
