"""Time `import`, `apply` and `export` of a patch of 500 files against a patch of one."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from history import git, timed, use_plain_settings

FEW, MANY, ROUNDS, TARGET = 1, 500, 7, 2.5
FUNCTION = "def step_{0}(value):\n    value = stage(value, {0}, {1})\n    return value\n\n\n"


def upstreamer(root: Path, *args: str | Path) -> dict:
    command = [sys.executable, "-m", "upstreamer", "-C", root, "--json", *args]
    done = subprocess.run(command, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout)


def make_source(source: Path, count: int) -> None:
    for number in range(count):
        file = source / f"lib/part_{number % 12}/unit_{number % 7}/module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(FUNCTION.format(step, number) for step in range(40)))
    git(source, "init", "--quiet")
    git(source, "add", ".")
    git(source, "commit", "--quiet", "--message=Start")


def make_patch(source: Path, count: int, label: str) -> Path:
    """Changes a line in the middle of each file. With a new label, git has none of the results."""
    for path in git(source, "ls-files", "*.py").splitlines()[:count]:
        lines = (source / path).read_bytes().splitlines(keepends=True)
        lines.insert(len(lines) // 2, f"    # {label}\n".encode())
        (source / path).write_bytes(b"".join(lines))
    git(source, "commit", "--quiet", "--all", f"--message=Change {label}")
    patch = git(source, "format-patch", "-1", "--output-directory", source.parent)
    git(source, "reset", "--quiet", "--hard", "HEAD^")
    return Path(patch)


def run(folder: Path, clone: Path | None) -> None:
    source, root = folder / "source", folder / "workspace"
    if clone:
        git(folder, "clone", "--quiet", clone.resolve(), source)
    else:
        make_source(source, MANY)
    if len(git(source, "ls-files", "*.py").splitlines()) < MANY:
        raise SystemExit(f"{clone} has fewer than {MANY} Python files")
    os.environ["UPSTREAMER_CACHE"] = str(folder / "cache")
    upstreamer(root, "init")
    upstreamer(root, "add", "lib", "--git", source)
    seconds = defaultdict(list)

    def measure(count: int, *args: str | Path) -> None:
        seconds[args[0], count].append(timed(lambda: upstreamer(root, *args)))

    for number in range(ROUNDS):
        for count in (FEW, MANY):
            name = f"lib/round-{number}-of-{count}"
            patch = make_patch(source, count, name)
            upstreamer(root, "new", name, "--pin", "HEAD")
            measure(count, "import", name, patch)
            measure(count, "apply", name)
            checkout = Path(upstreamer(root, "apply", name)["series"][0]["checkout"])
            git(checkout, "commit", "--quiet", "--amend", "--message=Say it another way")
            measure(count, "export", name)
    print(f"{git(folder, '--version')}, medians of {ROUNDS}")
    for command in ("import", "apply", "export"):
        few, many = (statistics.median(seconds[command, count]) for count in (FEW, MANY))
        print(
            f"{command}: {FEW} file {few:.2f} s, {MANY} files {many:.2f} s: {many / few:.2f} times"
        )
    print(f"target for import: {TARGET} times at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clone", type=Path, help="patch this clone's files, not made-up ones")
    with tempfile.TemporaryDirectory(prefix="upstreamer-benchmark-") as scratch:
        use_plain_settings(Path(scratch))
        run(Path(scratch), parser.parse_args().clone)
