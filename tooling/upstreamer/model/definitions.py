"""The functions and classes of a source file, as far as its indentation shows them."""

import re
from collections import defaultdict

from upstreamer.model.diff import split_lines

_PYTHON = re.compile(rb"[ \t]*(?:async\s+)?(?:def|class)\s+(\w+)")
_C_LIKE = re.compile(rb"(?=[A-Za-z_])[^(=;]*?(\w+)\s*\([^;]*$")
TELLING = 16  # a shorter line, such as `return None`, is found everywhere


class Outline:
    """Definitions go by dotted names, such as `Router.forward`."""

    def __init__(self, path: str, content: bytes) -> None:
        pattern = _PYTHON if path.endswith((".py", ".pyi")) else _C_LIKE
        self.starts: dict[str, int] = {}  # each definition's line number, in the file's order
        # The telling lines of each, without those of the definitions inside it.
        self.bodies: defaultdict[str, set[bytes]] = defaultdict(set)
        self._owners: list[str | None] = []
        around: list[tuple[int, str]] = []
        for number, line in enumerate(split_lines(content), 1):
            text = line.lstrip()
            # A closing bracket or an opening brace may be the end of a signature.
            if text and text[:1] not in b"#){":
                indent = len(line) - len(text)
                while around and around[-1][0] >= indent:
                    around.pop()
                if match := pattern.match(line):
                    outer = f"{around[-1][1]}." if around else ""
                    around.append((indent, outer + match[1].decode()))
                    self.starts.setdefault(around[-1][1], number)
            self._owners.append(around[-1][1] if around else None)
            if around and len(text.rstrip()) >= TELLING:
                self.bodies[around[-1][1]].add(text.rstrip())

    def enclosing(self, index: int) -> str | None:
        return self._owners[index] if index < len(self._owners) else None

    def has_passed_another(self, earlier: "Outline", name: str) -> bool:
        """Whether a definition lies on the other side of some other one than it did earlier."""
        return name in earlier.starts and any(
            (line < self.starts[name]) != (earlier.starts[other] < earlier.starts[name])
            for other, line in self.starts.items()
            if other in earlier.starts
        )
