"""Time `rebase --check` beside a loop of git commands, night after night. Run `make benchmark`."""

import argparse
import json
import os
import pstats
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import history
from history import COMMITS, git
from upstreamer.cli.main import main as upstreamer

FEW, MANY, NIGHTS = 40, 400, 5
LEAST_SPEED_UP, MOST_GROWTH = 5, 10


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Workspace:
    def __init__(self, root: Path, source: Path, series: list[history.Series]) -> None:
        self.root, self.outcomes = root, Counter[str]()
        self.cache = str(root.with_name(f"{root.name}-cache"))
        os.environ["UPSTREAMER_CACHE"] = self.cache
        self._set_up("init")
        self._set_up("add", "lib", "--git", str(source))
        for fix in series:
            name, commits = f"lib/{fix.name}", f"pin/{fix.name}..work/{fix.name}"
            self._set_up("new", name, "--pin", git(source, "rev-parse", f"pin/{fix.name}"))
            self._set_up("import", name, "--from", str(source), "--range", commits)

    def check(self, *python_options: str) -> None:
        command = [sys.executable, *python_options, "-m", "upstreamer", "-C", self.root]
        env = {**os.environ, "UPSTREAMER_CACHE": self.cache}
        done = subprocess.run(
            [*command, "rebase", "--check", "--json"], capture_output=True, env=env
        )
        self.outcomes = Counter(row["outcome"] for row in json.loads(done.stdout)["series"])

    def _set_up(self, *args: str) -> None:
        with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):
            if upstreamer(["-C", str(self.root), *args]) != 0:
                raise SystemExit(f"upstreamer {' '.join(args)} failed")


def git_loop(clone: Path, workspace: Workspace, series: list[history.Series]) -> None:
    """What a shell script would do. It finds a landed series only if that was not squashed."""
    git(clone, "fetch", "--quiet", "origin", "main")
    for fix in series:
        patches = sorted((workspace.root / "patches/lib" / fix.name).glob("*.patch"))
        git(clone, "checkout", "--quiet", "--detach", f"c{fix.pin}")
        git(clone, "am", "--quiet", *patches)
        git(clone, "rebase", "--quiet", "origin/main", check=False)
        if (clone / ".git/rebase-merge").exists():
            git(clone, "rebase", "--abort")


def run(folder: Path, profile: bool) -> None:
    source, clone = folder / "source.git", folder / "clone"
    series = history.build(source, MANY, NIGHTS + 1)
    few = Workspace(folder / "few", source, series[:FEW])
    many = Workspace(folder / "many", source, series)
    git(folder, "clone", "--quiet", source, clone)
    first = timed(few.check), timed(many.check)
    nights = []
    for night in range(1, NIGHTS + 1):
        git(source, "branch", "--force", "main", f"c{COMMITS + night}")
        loop = timed(lambda: git_loop(clone, few, series[:FEW]))
        nights.append((loop, timed(few.check), timed(many.check)))
    loop, small, large = (statistics.median(column) for column in zip(*nights, strict=True))

    print(f"{git(folder, '--version')}, {COMMITS} commits, medians of {NIGHTS} nights")
    print(f"git checkout, am and rebase, {FEW} series: {loop:.2f} s")
    for count, seconds, cold, done in ((FEW, small, first[0], few), (MANY, large, first[1], many)):
        outcomes = ", ".join(f"{n} {outcome}" for outcome, n in sorted(done.outcomes.items()))
        print(f"rebase --check, {count} series: {seconds:.2f} s; first {cold:.2f} s; {outcomes}")
    print(f"speed-up: {loop / small:.1f} times (target: at least {LEAST_SPEED_UP})")
    print(f"{MANY} series against {FEW}: {large / small:.1f} times (target: at most {MOST_GROWTH})")
    if profile:
        git(source, "branch", "--force", "main", f"c{COMMITS + NIGHTS + 1}")
        few.check("-m", "cProfile", "-o", str(folder / "profile"))
        stats = pstats.Stats(str(folder / "profile"))
        stats.sort_stats("cumulative").print_stats("upstreamer", 30)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="also profile one more night")
    wanted = parser.parse_args()
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    os.environ.update(GIT_COMMITTER_NAME="Benchmark", GIT_COMMITTER_EMAIL="benchmark@invalid")
    with tempfile.TemporaryDirectory(prefix="upstreamer-benchmark-") as scratch:
        run(Path(scratch), wanted.profile)
