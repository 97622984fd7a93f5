"""Upstreams to rebase on: a real one, or a seeded one of the size and pace of torchtitan.

Either is a bare repository with the branches `pin/NAME` and `work/NAME` for each series.
"""

import os
import random
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FILES, FUNCTIONS, COMMITS = 800, 30, 2000
PIN_AGES = (300, 900)  # in commits; at five a day, two to six months
DAY = 86_400


@dataclass
class Upstream:
    series: list[str]
    nightlies: list[str]  # the commits for `main` to move through, oldest first


@dataclass
class Series:
    name: str
    pin: int
    commits: list[dict[tuple[int, int], str]]  # the new body of each (file, function)
    landed_at: int | None


def use_plain_settings(scratch: Path) -> None:
    """Leave out the user's git settings, and let Python keep bytecode as an installation does."""
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    for role in ("AUTHOR", "COMMITTER"):
        os.environ.update({f"GIT_{role}_NAME": "Benchmark", f"GIT_{role}_EMAIL": "b@invalid"})
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def git(folder: Path, *args: str | Path, stdin: bytes | None = None, check: bool = True) -> str:
    done = subprocess.run(["git", "-C", folder, *args], input=stdin, capture_output=True)
    if check and done.returncode:
        raise SystemExit(done.stderr.decode())
    return done.stdout.decode().strip()


def real(folder: Path, clone: Path, pulls: list[int], nights: int, whole_days: bool) -> Upstream:
    """Pull requests of a clone that has `refs/pull/*`. A night brings one commit, or a day's."""
    git(folder.parent, "init", "--quiet", "--bare", "--initial-branch=main", folder)
    heads = [f"refs/pull/{number}/head:refs/heads/work/pr-{number}" for number in pulls]
    git(folder, "fetch", "--quiet", "--tags", clone, "HEAD:refs/heads/all", *heads)
    names = [f"pr-{number}" for number in pulls]
    for name in names:
        git(folder, "branch", f"pin/{name}", git(folder, "merge-base", "all", f"work/{name}"))
    log = git(folder, "log", "--first-parent", "--reverse", "--format=%ct %H", "all")
    rows = map(str.split, log.splitlines())
    last_of_night = {int(date) // DAY if whole_days else commit: commit for date, commit in rows}
    return Upstream(names, list(last_of_night.values())[-nights:])


def seeded(folder: Path, count: int, nights: int) -> Upstream:
    """A few files get most of the edits, as in real history, and the series patch those same files.

    Upstream squashes one series in five. Each night brings one commit.
    """
    chance = random.Random(0)
    weights = [1 / (rank + 8) for rank in range(FILES)]

    def edit(label: str) -> dict[tuple[int, int], str]:
        files = chance.choices(range(FILES), weights, k=chance.randint(1, 5))
        return {(file, chance.randrange(FUNCTIONS)): label for file in files}

    series = []
    for number in range(count):
        pin = COMMITS - chance.randint(*PIN_AGES)
        commits = [edit(f"fix_{number}_{step}") for step in range(chance.choice([1, 1, 1, 2, 3]))]
        landed_at = pin + chance.randint(5, 60) if number % 5 == 0 else None
        series.append(Series(f"fix-{number:03d}", pin, commits, landed_at))

    bodies = {(file, function): "first" for file in range(FILES) for function in range(FUNCTIONS)}
    stream = []
    for number in range(COMMITS + nights):
        change = edit(f"step_{number}") if number else dict(bodies)
        for fix in series:
            for commit in fix.commits if fix.landed_at == number else ():
                change.update(commit)
        bodies.update(change)
        stream.append(_commit("refs/heads/all", f"Step {number}", number, change, bodies))
        for fix in (fix for fix in series if fix.pin == number):
            own = dict(bodies)
            for branch in ("pin", "work"):
                stream.append(f"reset refs/heads/{branch}/{fix.name}\n".encode())
                stream.append(b"from refs/heads/all\n\n")
            for at, commit in enumerate(fix.commits, 1):
                own.update(commit)
                subject = f"Mend part {at} of {fix.name}"
                stream.append(_commit(f"refs/heads/work/{fix.name}", subject, number, commit, own))
    folder.mkdir()
    git(folder, "init", "--quiet", "--bare", "--initial-branch=main")
    git(folder, "fast-import", "--quiet", stdin=b"".join(stream))
    git(folder, "gc", "--quiet")
    nightlies = git(folder, "rev-list", "--reverse", f"--max-count={nights}", "all").split()
    return Upstream([fix.name for fix in series], nightlies)


def _commit(
    ref: str,
    subject: str,
    number: int,
    change: dict[tuple[int, int], str],
    bodies: dict[tuple[int, int], str],
) -> bytes:
    date = 1_700_000_000 + number * DAY // 5
    text = f"commit {ref}\ncommitter Benchmark <benchmark@invalid> {date} +0000\n"
    text += f"data {len(subject)}\n{subject}\n"
    for file in sorted({file for file, _ in change}):
        content = "".join(
            _function(file, function, bodies[file, function]) for function in range(FUNCTIONS)
        )
        path = f"lib/part_{file % 12}/unit_{file % 7}/module_{file}.py"
        text += f"M 100644 inline {path}\ndata {len(content)}\n{content}\n"
    return text.encode()


def _function(file: int, number: int, body: str) -> str:
    steps = "".join(f"    value = stage_{n}(value, {file}, {number})\n" for n in range(8))
    return f"def function_{file}_{number}(value):\n{steps}    return {body}(value)\n\n\n"
