"""The files by which pytest ranks keep in step. A node's are copied to the others' folders."""

import os

from .protocol import size_of

ENDED, DONE, STOP = "tests", "done", "stop-after"


def file(folder: str, kind: str, number: int) -> str:
    """Its size counts. `number` is a rank, or for STOP a count of tests."""
    return os.path.join(folder, f"{kind}-{number}")


def read(folder: str, ranks: range) -> dict[str, int]:
    """What these ranks have written. It is read in the opposite order, so there is no gap."""
    done = [file("", DONE, rank) for rank in ranks if size_of(file(folder, DONE, rank))]
    counts = {file("", ENDED, rank): size_of(file(folder, ENDED, rank)) for rank in ranks}
    stops = [file("", STOP, n) for n in counts.values() if size_of(file(folder, STOP, n))]
    return {**counts, **dict.fromkeys([*done, *stops], 1)}


def write(folder: str, sizes: dict[str, int]) -> None:
    for name in sorted(sizes, key=lambda name: not name.startswith(STOP)):
        if (missing := sizes[name] - size_of(path := os.path.join(folder, name))) > 0:
            with open(path, "ab", buffering=0) as written:
                written.write(b"." * missing)
