"""Time `rebase --check` beside a loop of git commands, night after night. Run `make benchmark`.

Without --clone, the history is a seeded one, and 400 series are timed too.
"""

import argparse
import json
import os
import pstats
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import history
from history import git, timed
from upstreamer.cli.main import main as upstreamer

FEW, MANY, NIGHTS = 40, 400, 5
LEAST_SPEED_UP, MOST_GROWTH = 15, 10
TORCHTITAN_PULLS = (
    "2628,2652,2699,2751,2865,2925,2955,2967,2971,2977,2979,3016,3056,3170,3186,3206,3281,3356,"
    "3410,3418,3461,3510,3515,3543,3565,3657,3687,3689,3692,3696,3701,3728,3733,3759,3766,3767,"
    "3805,3847,3886,3888"
)


class Workspace:
    def __init__(self, root: Path, source: Path, series: list[str]) -> None:
        self.root, self.series, self.outcomes = root, series, Counter[str]()
        self.cache = str(root.with_name(f"{root.name}-cache"))
        os.environ["UPSTREAMER_CACHE"] = self.cache
        self._set_up("init")
        self._set_up("add", "lib", "--git", str(source))
        for fix in series:
            self._set_up("new", f"lib/{fix}", "--pin", git(source, "rev-parse", f"pin/{fix}"))
            commits = f"pin/{fix}..work/{fix}"
            self._set_up("import", f"lib/{fix}", "--from", str(source), "--range", commits)

    def check(self, *python_options: str) -> None:
        command = [sys.executable, *python_options, "-m", "upstreamer", "-C", self.root]
        env = {**os.environ, "UPSTREAMER_CACHE": self.cache}
        done = subprocess.run(
            [*command, "rebase", "--check", "--json"], capture_output=True, env=env
        )
        self.outcomes = Counter(row["outcome"] for row in json.loads(done.stdout)["series"])
        if self.outcomes.total() != len(self.series):
            raise SystemExit(f"not every series was checked:\n{done.stderr.decode()}")

    def _set_up(self, *args: str) -> None:
        with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):
            if upstreamer(["-C", str(self.root), *args]) != 0:
                raise SystemExit(f"upstreamer {' '.join(args)} failed")


def git_loop(clone: Path, workspace: Workspace) -> None:
    """What a shell script would do. It finds a landed series only if that was not squashed."""
    git(clone, "fetch", "--quiet", "origin", "main")
    for fix in workspace.series:
        patches = sorted((workspace.root / "patches/lib" / fix).glob("*.patch"))
        git(clone, "checkout", "--quiet", "--detach", f"origin/pin/{fix}")
        git(clone, "am", "--quiet", *patches)
        git(clone, "rebase", "--quiet", "origin/main", check=False)
        if (clone / ".git/rebase-merge").exists():
            git(clone, "rebase", "--abort")


def run(folder: Path, options: argparse.Namespace) -> None:
    source, clone = folder / "source.git", folder / "clone"
    states = 1 + NIGHTS + options.profile
    if options.clone:
        pulls = [int(number) for number in options.pulls.split(",")]
        upstream = history.real(source, options.clone.resolve(), pulls, states, options.days)
        sizes = [len(pulls)]
    else:
        upstream, sizes = history.seeded(source, MANY, states), [FEW, MANY]
    nightlies = iter(upstream.nightlies)
    git(source, "branch", "main", next(nightlies))
    workspaces = [Workspace(folder / f"of-{n}", source, upstream.series[:n]) for n in sizes]
    git(folder, "clone", "--quiet", source, clone)

    def night() -> list[float]:
        loop = timed(lambda: git_loop(clone, workspaces[0]))
        return [loop, *(timed(workspace.check) for workspace in workspaces)]

    first, nights = night(), []
    for _ in range(NIGHTS):
        git(source, "branch", "--force", "main", next(nightlies))
        nights.append(night())
    loop, *checks = (statistics.median(column) for column in zip(*nights, strict=True))

    print(f"{git(folder, '--version')}, medians of {NIGHTS} nights")
    print(f"git checkout, am and rebase, {sizes[0]} series: {loop:.2f} s; first {first[0]:.2f} s")
    for count, seconds, cold, done in zip(sizes, checks, first[1:], workspaces, strict=True):
        outcomes = ", ".join(f"{n} {outcome}" for outcome, n in sorted(done.outcomes.items()))
        print(f"rebase --check, {count} series: {seconds:.2f} s; first {cold:.2f} s; {outcomes}")
    each = ", ".join(f"{times[0] / times[1]:.1f}" for times in nights)
    print(f"speed-up by night: {each}; the first time {first[0] / first[1]:.1f}")
    print(f"speed-up: {loop / checks[0]:.1f} times (target: at least {LEAST_SPEED_UP})")
    if len(checks) > 1:
        growth = checks[1] / checks[0]
        print(f"{MANY} series against {FEW}: {growth:.1f} times (target: at most {MOST_GROWTH})")
    if options.profile:
        git(source, "branch", "--force", "main", next(nightlies))
        workspaces[0].check("-m", "cProfile", "-o", str(folder / "profile"))
        stats = pstats.Stats(str(folder / "profile"))
        stats.sort_stats("cumulative").print_stats("upstreamer", 30)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clone", type=Path, help="a clone with refs/pull/*, for real series")
    parser.add_argument(
        "--pulls",
        default=TORCHTITAN_PULLS,
        metavar="N,N",
        help="the pull requests of that clone; by default, 40 of torchtitan's",
    )
    parser.add_argument(
        "--days", action="store_true", help="move the clone on by a day each night, not a commit"
    )
    parser.add_argument("--profile", action="store_true", help="also profile one more night")
    with tempfile.TemporaryDirectory(prefix="upstreamer-benchmark-") as scratch:
        history.use_plain_settings(Path(scratch))
        run(Path(scratch), parser.parse_args())
