"""Which function or class a line of source code is in, as far as indentation shows it.

Python is read by its `def` and `class` lines. Any other file is read like C, where a function
starts in the first column. Nothing is parsed or decoded, so broken code has an outline too.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property, lru_cache

from upstreamer.patches.diff import split_lines

_PYTHON = re.compile(rb"[ \t]*(?:async\s+)?(?:def|class)\s+(\w+)")
_C_LIKE = re.compile(rb"(?=[A-Za-z_])(?:class\s+(\w+)|[^(=;]*?(\w+)\s*\()[^;]*$")
_SHORTEST_DISTINCTIVE_LINE = 16  # a shorter one, such as `return None`, is in many functions


def defined_name(path: str, line: bytes) -> str | None:
    """The function or class that a line of the file `path` starts, if any."""
    match = _definition(path).match(line)
    return (match[1] or match[2]).decode() if match else None


def _definition(path: str) -> re.Pattern[bytes]:
    return _PYTHON if path.endswith((".py", ".pyi")) else _C_LIKE


@lru_cache(maxsize=512)
def outline_of(path: str, content: bytes) -> "Outline":
    """A rebase looks at the same version of a file for many series."""
    return Outline(path, content)


class Outline:
    """The definitions of one file. They go by dotted names, such as `Router.forward`."""

    def __init__(self, path: str, content: bytes) -> None:
        self.starts: dict[str, int] = {}  # each definition's line number, in the file's order
        self._lines = split_lines(content)
        self._owners: list[str | None] = []
        self._defining: list[int] = []  # the index of each line that starts a definition
        around: list[tuple[int, str]] = []  # the indent and name of each open definition
        defines = _definition(path).match
        for index, line in enumerate(self._lines):
            text = line.lstrip()
            # A comment ends nothing, and a bracket or brace may be the end of a signature.
            if text and text[:1] not in b"#){":
                indent = len(line) - len(text)
                while around and around[-1][0] >= indent:
                    around.pop()
                if defines(line) and (name := defined_name(path, line)):
                    name = f"{around[-1][1]}.{name}" if around else name
                    around.append((indent, name))
                    self.starts.setdefault(name, index + 1)
                    self._defining.append(index)
            self._owners.append(around[-1][1] if around else None)

    @cached_property
    def bodies(self) -> defaultdict[str, set[bytes]]:
        """Each definition's distinctive lines, without those of the definitions inside it."""
        bodies: defaultdict[str, set[bytes]] = defaultdict(set)
        for owner, text in zip(self._owners, map(bytes.strip, self._lines), strict=True):
            if owner and len(text) >= _SHORTEST_DISTINCTIVE_LINE:
                bodies[owner].add(text)
        return bodies

    def enclosing(self, index: int) -> str | None:
        """The innermost definition that holds a line. Lines count from 0."""
        return self._owners[index] if 0 <= index < len(self._owners) else None

    def defines(self, index: int) -> bool:
        """Whether a line is the first of a definition."""
        return bisect_left(self._defining, index) != bisect_left(self._defining, index + 1)

    def last_started(self, index: int) -> str | None:
        """The definition that starts nearest above a line, even if it has ended since."""
        count = bisect_left(self._defining, index)
        return self._owners[self._defining[count - 1]] if count else None

    def has_passed_another(self, earlier: "Outline", name: str) -> bool:
        """Whether a definition lies on the other side of some other one than it did earlier."""
        return name in earlier.starts and any(
            (line < self.starts[name]) != (earlier.starts[other] < earlier.starts[name])
            for other, line in self.starts.items()
            if other in earlier.starts
        )
