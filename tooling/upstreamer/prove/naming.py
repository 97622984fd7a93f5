"""Chooses a set of tests with as few arguments to pytest as it can."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from upstreamer.prove.sorting import SortedTest


@dataclass(frozen=True)
class Choice:
    names: list[str]
    without: list[str]  # test functions among those, which `-k` takes out again

    @property
    def args(self) -> tuple[str, ...]:
        return ("-k", f"not ({' or '.join(self.without)})") if self.without else ()


def choose(
    chosen: Sequence[SortedTest], every: Sequence[SortedTest], whole_files: Collection[str]
) -> Choice:
    """Only in `whole_files` are all tests known, so only there can a class or a file be named."""
    names = {test.name for test in chosen}
    files = {test.file for test in chosen}
    # One that is skipped does no harm.
    others = [t for t in every if t.file in files and t.name not in names and not t.is_skipped]
    plain = Choice(_shortest(chosen, others, whole_files), [])

    # `--deselect` would be exact, but its names start at a folder that differs between the sides.
    # `-k` matches any part of a name, in any case.
    text = " ".join(names).lower()
    functions = dict.fromkeys(_function(test) for test in others if test.has_run)
    without = [name for name in functions if name.isidentifier() and name.lower() not in text]
    rest = [test for test in others if _function(test) not in without]
    shorter = Choice(_shortest(chosen, rest, whole_files), without)
    return min(plain, shorter, key=lambda choice: len(choice.names) + len(choice.without))


def _shortest(
    chosen: Sequence[SortedTest], others: Sequence[SortedTest], whole_files: Collection[str]
) -> list[str]:
    """A function's, class's or file's name in place of its tests', if it takes in no other."""
    taken = {holder for test in others for holder in _holders(test.name)}
    shortest = []
    for test in chosen:
        holders = _holders(test.name) if test.file in whole_files else _holders(test.name)[-2:]
        shortest.append(next((holder for holder in holders if holder not in taken), test.name))
    return list(dict.fromkeys(shortest))


def _holders(name: str) -> list[str]:
    """The file, the classes, the function, and the test with its parameters."""
    parts = name.partition("[")[0].split("::")
    return [*("::".join(parts[: count + 1]) for count in range(len(parts))), name]


def _function(test: SortedTest) -> str:
    return test.name.partition("[")[0].rpartition("::")[2]
