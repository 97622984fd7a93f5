"""Keeps pytest ranks in the same test, or one failure would garble the later collectives.

The ranks count in files, and the supervisor copies each node's counts to the other nodes:
`tests-RANK` is how many tests a rank has ended, `done-RANK` says that it has no more, and `stop-N`
says that some rank stops after N tests.
"""

import time

from .job import Launch, count_of, count_up


def end_test(launch: Launch, rank: int, count: int, stops: bool) -> bool:
    """Wait until every rank has ended `count` tests. Returns whether any of them stops there."""
    if stops:
        count_up(launch.file("stop", count))
    count_up(launch.file("tests", rank))
    pause = 0.001
    for other in launch.job.processes:
        ended, done = launch.file("tests", other), launch.file("done", other)
        while count_of(ended) < count and not count_of(done):
            time.sleep(pause := min(0.05, pause * 1.5))
    return count_of(launch.file("stop", count)) > 0


def end_suite(launch: Launch, rank: int) -> None:
    """A rank that collected more tests than this one must not wait for it."""
    count_up(launch.file("done", rank))


def read_counts(launch: Launch) -> dict[str, int]:
    """What this node's ranks have counted, read in the opposite order to their writing it."""
    ranks = launch.job.own_processes
    done = {f"done-{rank}": count_of(launch.file("done", rank)) for rank in ranks}
    tests = {f"tests-{rank}": count_of(launch.file("tests", rank)) for rank in ranks}
    stops = {f"stop-{n}": 1 for n in tests.values() if count_of(launch.file("stop", n))}
    return {**stops, **tests, **done}


def write_counts(launch: Launch, counts: dict[str, int]) -> None:
    for name in sorted(counts, key=lambda name: not name.startswith("stop")):
        if (missing := counts[name] - count_of(launch.file(name))) > 0:
            count_up(launch.file(name), missing)
